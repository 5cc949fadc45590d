/* One function faults, one sleeps, and a third takes nearly all of the CPU time. */
#include <sys/mman.h>
#include <unistd.h>

#include "spin.h"

enum { PAGES = 200, PAGE = 4096 };

KEPT void toucher(void) {
    volatile char *block =
        mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int page = 0; page < PAGES; page++) block[page * PAGE] = 1;
    munmap((char *)block, PAGES * PAGE);
    STAY();
}

KEPT void sleeper(void) {
    for (int nap = 0; nap < 20; nap++) usleep(20);
}

KEPT void compute(void) { SPIN(3); }

int main(void) {
    for (int step = 0; step < 100; step++) toucher(), sleeper(), compute();
}
