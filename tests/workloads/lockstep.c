/* `lockstep MS` has each rank compute on the CPU of its number, with a barrier after each step. Rank 0
 * has that many more milliseconds of work in a step. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdlib.h>

#include "spin.h"

KEPT void work(int ms) { SPIN(ms); }

int main(int argc, char **argv) {
    int rank;
    cpu_set_t own;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CPU_ZERO(&own);
    CPU_SET(rank, &own);
    sched_setaffinity(0, sizeof own, &own);
    for (int step = 0; step < 40; step++) {
        work(10 + (rank == 0 ? atoi(argv[1]) : 0));
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
