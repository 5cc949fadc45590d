/* Spends its time in `burn`, a reduction that MPI calls from inside MPI_Allreduce. */
#include <mpi.h>
#include "spin.h"

KEPT static void burn(void *in, void *out, int *count, MPI_Datatype *type) { SPIN(100); }

KEPT static void enter(MPI_Op op) {
    int value = 0;
    for (int i = 0; i < 3; i++) MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, op, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    MPI_Op op;
    MPI_Init(&argc, &argv);
    MPI_Op_create(burn, 1, &op);
    enter(op);
    MPI_Finalize();
    return 0;
}
