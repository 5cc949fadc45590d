/* Asks for reports along the way, and starts afresh in between. */
#include <mpi.h>

static void meet(int times) {
    for (int turn = 0; turn < times; turn++) MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    meet(2);
    MPI_Pcontrol(1);
    meet(3);
    MPI_Pcontrol(3);
    meet(7);
    MPI_Pcontrol(4);
    MPI_Pcontrol(2);
    meet(13);
    MPI_Pcontrol(3);
    meet(17);
    return MPI_Finalize();
}
