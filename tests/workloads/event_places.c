/* One function faults, one sleeps, and a third takes nearly all of the CPU time. With an
 * argument, a fourth moves from CPU to CPU. */
#define _GNU_SOURCE
#include <sched.h>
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

KEPT void mover(void) {
    cpu_set_t all, others;
    sched_getaffinity(0, sizeof all, &all);
    others = all;
    CPU_CLR(sched_getcpu(), &others);
    sched_setaffinity(0, sizeof others, &others);
    sched_setaffinity(0, sizeof all, &all);
    STAY();
}

int main(int argc, char **argv) {
    for (int step = 0; step < 100; step++) {
        if (argc > 1) mover(), mover();
        else toucher(), sleeper();
        compute();
    }
}
