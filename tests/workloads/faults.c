/* A tree of 3 processes with 2 threads each. Every thread faults 4,001 pages in, and then spins. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include "spin.h"

#ifndef SPIN_MS
#define SPIN_MS 200
#endif

enum { PAGES = 4001, PAGE = 4096 };

KEPT void *touch(void) {
    volatile char *block =
        mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((char *)block, PAGES * PAGE, MADV_NOHUGEPAGE);
    for (int page = 0; page < PAGES; page++) block[page * PAGE] = 1;
    return (char *)block;
}

KEPT void *work(void *unused) {
    void *block = touch();
    SPIN(SPIN_MS);
    /* perf would not count the time that it takes to free the pages at exit. */
    munmap(block, PAGES * PAGE);
    return unused;
}

int main(void) {
    for (int generation = 0; generation < 2 && fork() == 0; generation++) continue;
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    work(NULL);
    pthread_join(thread, NULL);
    while (wait(NULL) > 0) continue;
}
