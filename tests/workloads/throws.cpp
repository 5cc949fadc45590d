// Its error handler throws through an MPI call, which a return probe would turn into an abort.
#include <mpi.h>

#include <cstdio>

static void complain(MPI_Comm *, int *code, ...) { throw *code; }

int main(int argc, char **argv) {
    MPI_Errhandler handler;
    MPI_Init(&argc, &argv);
    MPI_Comm_create_errhandler(complain, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    int caught = 0;
    for (int turn = 0; turn < 3; turn++) {
        try {
            MPI_Send(&turn, 1, MPI_INT, 99, 0, MPI_COMM_WORLD);
        } catch (int) {
            caught++;
        }
    }
    std::printf("caught %d\n", caught);
    return MPI_Finalize();
}
