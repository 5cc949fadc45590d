/* Each of 3 ranks is late for another collective, one after the other. Run it on 3 ranks.
 *
 * A rank prints its number, and how long it was outside MPI.
 */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#include "clock.h"

static int rank;
static long outside;

static void delay(int late, int milliseconds) {
    outside -= now_ns();
    if (rank == late) usleep(1000 * milliseconds);
    outside += now_ns();
}

int main(int argc, char **argv) {
    int one = 1, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    delay(2, 1200);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    delay(0, 300);
    MPI_Barrier(MPI_COMM_WORLD);
    delay(1, 300);
    MPI_Reduce(&one, &sum, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    printf("%d %ld\n", rank, outside);
    return MPI_Finalize();
}
