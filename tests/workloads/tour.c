/* A short MPI job that gives every collector something to find. Run it on 2 ranks.
 *
 * Per rank:  main   relax       13 calls
 *            main   Sendrecv    13 calls, 800 bytes each, to the other rank
 *            main   Allreduce   13 calls,   8 bytes each, with a report asked for after the 5th
 *            main   Send         1 call,    4 bytes, from rank 0 only, in a communicator of its own
 *            main   Barrier      1 call, which rank 0 never leaves: rank 1 aborts
 */
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
#include "spin.h"

enum { ROUNDS = 13, HALO = 100, LENGTH = 1 << 20, BUMPS = 30000000 };

static _Alignas(64) volatile long tallies[2];

KEPT static double relax(double *grid) {
    for (int i = 1; i < LENGTH; i++) grid[i] = (grid[i - 1] + grid[i] + i) / 3;
    return grid[LENGTH - 1];
}

KEPT static void *bump(void *which) {
    for (int i = 0; i < BUMPS; i++) __atomic_add_fetch(&tallies[(long)which], 1, __ATOMIC_RELAXED);
    return NULL;
}

int main(int argc, char **argv) {
    int rank, token = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double *grid = calloc(LENGTH, sizeof *grid), halo[HALO], sum;
    for (int round = 1; round <= ROUNDS; round++) {
        double last = relax(grid);
        MPI_Sendrecv(grid, HALO, MPI_DOUBLE, 1 - rank, 0, halo, HALO, MPI_DOUBLE, 1 - rank, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(&last, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        if (round == 5) MPI_Pcontrol(3);
    }

    MPI_Comm reversed;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    if (rank == 0) {
        MPI_Send(&token, 1, MPI_INT, 0, 0, reversed);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Recv(&token, 1, MPI_INT, 1, 0, reversed, MPI_STATUS_IGNORE);
    pthread_t other;
    pthread_create(&other, NULL, bump, (void *)1);
    bump(0);
    pthread_join(other, NULL);
    return MPI_Abort(MPI_COMM_WORLD, 7);
}
