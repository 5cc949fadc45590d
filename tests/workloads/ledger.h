/* Makes an MPI call and writes down what a profiler must say about it.
 *
 * Each call adds a line to a file `ledger.*` in the working directory. The test compares the
 * profile with those lines, so a call that is made without these macros must not show in it.
 */
#pragma once
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CALL(op, ...) NOTED("sent_bytes", 0, op, __VA_ARGS__)
#define SENT(bytes, op, ...) NOTED("sent_bytes", bytes, op, __VA_ARGS__)
#define IO(bytes, op, ...) NOTED("io_bytes", bytes, op, __VA_ARGS__)
#define RMA(bytes, op, ...) NOTED("rma_bytes", bytes, op, __VA_ARGS__)
#define REPEAT(times) for (int turn = 0; turn < (times); turn++)

#define NOTED(column, bytes, op, ...) \
    note(MPI_##op(__VA_ARGS__), #op, __FILE__, __LINE__, __func__, column, bytes)

#define WORLD MPI_COMM_WORLD

static FILE *ledger;

static inline int world_rank(void) {
    int rank;
    MPI_Comm_rank(WORLD, &rank);
    return rank;
}

static void open_ledger(void) {
    char name[] = "ledger.XXXXXX";
    ledger = fdopen(mkstemp(name), "w");
    if (!ledger) abort();
}

__attribute__((noipa)) static void note(int status, const char *op, const char *file, int line,
                                        const char *function, const char *column, long bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (status != MPI_SUCCESS) {
        fprintf(stderr, "%s:%d: MPI_%s failed\n", file, line, op);
        exit(1);
    }
    pthread_once(&once, open_ledger);
    fprintf(ledger, "%d\t%d\t%s\t%s\t%d\t%s\t%s\t%ld\n", world_rank(), getpid(), op, file, line,
            function, column, bytes);
}
