/* After 11 Allreduces, rank 0 aborts with the status 7 while the others wait in a Recv.
 * With an argument, it first waits for a file of that name. */
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, value = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < 11; i++)
        MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) {
        do usleep(300000);
        while (argc > 1 && access(argv[1], F_OK) != 0);
        MPI_Abort(MPI_COMM_WORLD, 7);
    }
    MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
