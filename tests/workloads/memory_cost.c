/* `memory_cost bandwidth|malloc|large|touch COUNT` prints the seconds of one loop:
 *   bandwidth  COUNT passes of a triad over three blocks of 128 MiB
 *   malloc     COUNT pairs of malloc and free, of 16 to 512 bytes
 *   large      COUNT such pairs of 8 KiB
 *   touch      COUNT GiB mapped, written and unmapped in pieces, each at a new address
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include "clock.h"

enum { WORDS = 16 << 20, PIECE = 64 << 20 };

static long bandwidth(long passes) {
    double *blocks[3];
    for (int i = 0; i < 3; i++) {
        blocks[i] = malloc(WORDS * sizeof(double));
        for (long at = 0; at < WORDS; at++) blocks[i][at] = at;
    }
    long start = now_ns();
    while (passes--) {
        for (long at = 0; at < WORDS; at++) blocks[0][at] = blocks[1][at] + 3 * blocks[2][at];
        __asm__ volatile("" : : "r"(blocks[0]) : "memory");
    }
    return now_ns() - start;
}

static long pairs(long count) {
    long start = now_ns();
    while (count--) {
        void *volatile block = malloc(16 + count % 32 * 16);
        free(block);
    }
    return now_ns() - start;
}

static long large_pairs(long count) {
    long start = now_ns();
    while (count--) {
        void *volatile block = malloc(8 << 10);
        free(block);
    }
    return now_ns() - start;
}

static long touch(long gibibytes) {
    long bytes = gibibytes << 30, start = now_ns();
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    char *room = mmap(NULL, bytes, PROT_NONE, flags, -1, 0);
    if (room == MAP_FAILED) perror("mmap"), exit(1);
    for (char *piece = room; piece < room + bytes; piece += PIECE) {
        if (mmap(piece, PIECE, PROT_READ | PROT_WRITE, flags | MAP_FIXED, -1, 0) != piece)
            perror("mmap"), exit(1);
        /* The first pass is all faults. The others give the timer accesses to sample. */
        for (int pass = 0; pass < 4; pass++)
            for (long at = 0; at < PIECE; at += 64) ((volatile char *)piece)[at] = pass;
        munmap(piece, PIECE);
    }
    return now_ns() - start;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    long (*loop)(long) = !strcmp(argv[1], "bandwidth") ? bandwidth
                         : !strcmp(argv[1], "malloc")  ? pairs
                         : !strcmp(argv[1], "large")   ? large_pairs
                         : !strcmp(argv[1], "touch")   ? touch
                                                       : NULL;
    if (!loop) return 2;
    printf("loop %.6f\n", loop(atol(argv[2])) / 1e9);
}
