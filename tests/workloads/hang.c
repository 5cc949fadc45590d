/* Each of 3 ranks ends up in another call that never returns, unless the last is told to abort.
 *
 * Just before it, a rank writes its process id to `ready.RANK`. Under MPICH it writes
 * `loaded.RANK` too, before Init.
 */
#include <mpi.h>

#include "cues.h"

static volatile int value;

__attribute__((noipa)) static void stall(int rank, int aborts) {
    announce("ready", rank);
    if (rank == 0) MPI_Recv((int *)&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Barrier(MPI_COMM_WORLD);
    if (aborts) usleep(500000), MPI_Abort(MPI_COMM_WORLD, 3);
    MPI_Ssend((int *)&value, 1, MPI_INT, 1, 9, MPI_COMM_WORLD);
    value++;
}

int main(int argc, char **argv) {
    int rank;
    if (getenv("PMI_RANK")) announce("loaded", atoi(getenv("PMI_RANK")));
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int turn = 0; turn < 5; turn++) MPI_Bcast((int *)&value, 1, MPI_INT, 0, MPI_COMM_WORLD);
    stall(rank, argc > 1);
    return MPI_Finalize();
}
