/* Of two ranks, the first only reads its block and the second only writes its own. */
#include <mpi.h>
#include <stdlib.h>
#include "spin.h"

enum { WORDS = 1 << 20 };

KEPT void reader(volatile long *block) {
    for (long i = 0; i < WORDS; i += 8) (void)block[i];
}

KEPT void writer(volatile long *block) {
    for (long i = 0; i < WORDS; i += 8) block[i] = i;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    long *block = malloc(WORDS * sizeof *block);
    writer(block);
    for (long end = thread_ms() + 400; thread_ms() < end;) (rank ? writer : reader)(block);
    return MPI_Finalize();
}
