/* `kernel_loops LOOP [SECONDS]` repeats something that is nearly all the kernel's work, and prints the
 * nanoseconds of one round. `kernel_loops libraries COUNT` loads ./0.so and those that follow, and
 * prints when it has ended. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "clock.h"

enum { PAGE = 4096, BATCH = 100 };

static int there[2], back[2], zeroes;
static char *page, byte;

static char *map(void) {
    return mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void *echo(void *unused) {
    for (char own; read(there[0], &own, 1) == 1 && write(back[1], &own, 1) == 1;) {}
    return unused;
}

static void start_echo(void) {
    cpu_set_t one;
    pthread_t thread;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof one, &one) || pipe(there) || pipe(back)) abort();
    pthread_create(&thread, NULL, echo, NULL);
}

static void pipe_round(void) {
    if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) abort();
}

/* This is what a compiler at run time does with its code. */
static void mprotect_round(void) {
    mprotect(page, PAGE, PROT_READ | PROT_WRITE);
    *page += 1;
    mprotect(page, PAGE, PROT_READ | PROT_EXEC);
}

static void mmap_round(void) {
    volatile char *fresh = map();
    *fresh = 1;
    munmap((void *)fresh, PAGE);
}

static void read_round(void) {
    if (read(zeroes, &byte, 1) != 1) abort();
}

static void getppid_round(void) { getppid(); }

static const struct {
    const char *name;
    void (*round)(void);
} LOOPS[] = {
    {"pipe", pipe_round}, {"mprotect", mprotect_round}, {"mmap", mmap_round},
    {"read", read_round}, {"getppid", getppid_round},
};

static void load_libraries(int count) {
    for (int index = 0; index < count; index++) {
        char path[32];
        snprintf(path, sizeof path, "./%d.so", index);
        if (!dlopen(path, RTLD_NOW)) abort();
    }
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    printf("ended %ld.%09ld\n", end.tv_sec, end.tv_nsec);
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "libraries")) load_libraries(atoi(argv[2]));
    if (!strcmp(argv[1], "pipe")) start_echo();
    page = map();
    zeroes = open("/dev/zero", O_RDONLY);
    for (size_t index = 0; index < sizeof LOOPS / sizeof *LOOPS; index++) {
        if (strcmp(argv[1], LOOPS[index].name)) continue;
        long start = now_ns(), rounds = 0;
        for (long end = start + 1e9 * (argc > 2 ? atof(argv[2]) : 1); now_ns() < end;)
            for (int turn = 0; turn < BATCH; turn++, rounds++) LOOPS[index].round();
        printf("round %.1f\n", (double)(now_ns() - start) / rounds);
    }
}
