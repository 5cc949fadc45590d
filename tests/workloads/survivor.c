/* Meets every kind of probe over and over, until the file `stop` exists.
 *
 * `NAME.pid` holds its id, and `NAME.beats` grows by a byte a round. At the end it prints that all
 * its results were right.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noipa)) long tick(long value) {
    __asm__ volatile("" ::: "rbx");
    return value + 1;
}

/* So many functions that probing them takes a while. */
#define F1(n) void spare_##n(void) { __asm__ volatile("" ::: "rbx"); }
#define F4(n) F1(n##0) F1(n##1) F1(n##2) F1(n##3)
#define F16(n) F4(n##0) F4(n##1) F4(n##2) F4(n##3)
#define F64(n) F16(n##0) F16(n##1) F16(n##2) F16(n##3)
#define F256(n) F64(n##0) F64(n##1) F64(n##2) F64(n##3)
F256(0) F256(1) F256(2) F256(3)

int main(int argc, char **argv) {
    char name[256];
    snprintf(name, sizeof name, "%s.pid", argv[1]);
    dprintf(creat(name, 0600), "%d", getpid());
    snprintf(name, sizeof name, "%s.beats", argv[1]);
    int beats = creat(name, 0600), found;
    MPI_Init(&argc, &argv);
    for (long round = 0, sum; access("stop", F_OK); round++) {
        MPI_Allreduce(&round, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        MPI_Iprobe(0, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        char *volatile block = malloc(64 << 20);
        block[round % 4096] = 1;
        free(block);
        void *library = dlopen("libz.so.1", RTLD_NOW);
        if (!library || dlclose(library) || tick(sum) != round + 1) return 1;
        int status = 0;
        if (round % 8 == 0 && fork() == 0) _exit(tick(0) - 1);
        if (round % 8 == 0) wait(&status);
        if (status) return 128 + (status & 127);
        if (write(beats, ".", 1) != 1) return 1;
        usleep(5000);
    }
    puts("all right");
    return MPI_Finalize();
}
