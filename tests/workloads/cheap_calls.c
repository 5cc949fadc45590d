/* A healthy program: 100,003 cheap calls, with far more computing between them. Run it on 1 rank. */
#include <mpi.h>

int main(int argc, char **argv) {
    double residual = 1, total;
    MPI_Init(&argc, &argv);
    for (int step = 0; step < 100003; step++) {
        for (int sweep = 0; sweep < 3001; sweep++) residual = residual * 0.75 + 0.125;
        MPI_Allreduce(&residual, &total, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
