/* Plain yardsticks for `sonde cache` and `sonde calibrate`.
 *
 * latency BYTES   prints the nanoseconds of a step in a random cycle through that many bytes
 * latency         only faults pages in, and prints its system time for each fault
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>

enum { LINE = 64, STEPS = 1000000, PAGE = 4096, BLOCK = 256 << 20 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static double chase(long bytes) {
    long lines = bytes / LINE;
    struct line { struct line *next; char rest[LINE - sizeof(void *)]; } *all;
    all = aligned_alloc(PAGE, (bytes / PAGE + 1) * PAGE);
    for (long i = 0; i < lines; i++) all[i].next = &all[i];
    /* Sattolo's shuffle gives one cycle. */
    for (long i = lines - 1; i > 0; i--) {
        long j = random() % i;
        struct line *next = all[i].next;
        all[i].next = all[j].next;
        all[j].next = next;
    }
    double best = 1e18;
    struct line *at = all;
    for (int round = 0; round < 9; round++) {
        double start = now();
        for (int step = 0; step < STEPS; step++) at = at->next;
        __asm__ volatile("" : "+r"(at));
        double each = (now() - start) / STEPS;
        if (each < best) best = each;
    }
    return best;
}

static double fault(void) {
    for (int round = 0; round < 4; round++) {
        volatile char *block =
            mmap(NULL, BLOCK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (long at = 0; at < BLOCK; at += PAGE) block[at] = 1;
        munmap((char *)block, BLOCK);
    }
    struct rusage used;
    getrusage(RUSAGE_SELF, &used);
    return (used.ru_stime.tv_sec * 1e9 + used.ru_stime.tv_usec * 1e3) / used.ru_minflt;
}

int main(int argc, char **argv) { printf("%f\n", argc > 1 ? chase(atol(argv[1])) : fault()); }
