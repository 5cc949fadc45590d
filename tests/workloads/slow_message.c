/* Rank 0 waits in Recv until there is a file `go`. Run it on 2 ranks.
 *
 * Each rank announces `ready` before the message and `done` after a Barrier that follows it. The
 * job ends once there is a file `stop`.
 */
#include <mpi.h>

#include "cues.h"

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    announce("ready", rank);
    if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        await_file("go");
        MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    announce("done", rank);
    await_file("stop");
    return MPI_Finalize();
}
