/* `paced STEPS [CHILD_STEPS]` is a balanced job: each step is 100 ms of sleep and a Barrier.
 *
 * With CHILD_STEPS it first spawns two more processes of itself, which take that many.
 */
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    MPI_Comm others;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&others);
    if (argc > 2)
        MPI_Comm_spawn(argv[0], argv + 2, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others,
                       MPI_ERRCODES_IGNORE);
    if (others != MPI_COMM_NULL) MPI_Comm_disconnect(&others);
    for (int step = 0; step < atoi(argv[1]); step++) {
        usleep(100000);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
