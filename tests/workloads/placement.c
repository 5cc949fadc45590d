/* `placement small|huge CPU CPU...` fills a block of such pages on the first CPU, and reads it on
 * each of the others. Then it prints what the kernel says of the block: its KiB of huge pages, and
 * its line of numa_maps. */
#define _GNU_SOURCE
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include "spin.h"

enum { HUGE_PAGE = 2 << 20, BYTES = 4 * HUGE_PAGE, WORDS = BYTES / sizeof(long) };

static void move_to(const char *cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(atoi(cpu), &set);
    if (sched_setaffinity(0, sizeof set, &set)) perror(cpu), exit(1);
}

KEPT void fill(volatile long *block) {
    for (long i = 0; i < WORDS; i += 512) block[i] = i; /* first touch */
}

/* The load starts the loop, because an emulator's interrupts land on jump targets. */
KEPT void reader(const volatile long *block) {
    for (const volatile long *at = block; at < block + WORDS; at += 8) (void)*at; /* the load */
}

static void print_line(const char *path, const char *start) {
    char line[1024];
    FILE *file = fopen(path, "r");
    while (file && fgets(line, sizeof line, file))
        if (!strncmp(line, start, strlen(start))) fputs(line, stdout);
}

int main(int argc, char **argv) {
    if (argc < 4) return 2;
    /* The default placement, but the kernel's balancing leaves an explicit policy's pages alone. */
    syscall(SYS_set_mempolicy, MPOL_LOCAL, NULL, 0);
    char *room = mmap(NULL, BYTES + 2 * HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long *block = (long *)(((long)room + HUGE_PAGE) & -HUGE_PAGE);
    if (mprotect(block, BYTES, PROT_READ | PROT_WRITE)) return 1;
    madvise(block, BYTES, strcmp(argv[1], "huge") ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);

    move_to(argv[2]);
    fill(block);
    for (int i = 3; i < argc; i++) {
        move_to(argv[i]);
        for (long end = thread_ms() + 500; thread_ms() < end;) reader(block);
    }

    char address[32];
    snprintf(address, sizeof address, "%lx ", (long)block);
    print_line("/proc/self/smaps_rollup", "AnonHugePages:");
    print_line("/proc/self/numa_maps", address);
    /* A profiler asks for a page's node some time after the access. */
    return usleep(500000);
}
