/* Both ranks compute the same. Rank 0 is late because it then waits for a slow pipe. */
#include <mpi.h>
#include <stdio.h>

#include "spin.h"

KEPT void checkpoint(void) {
    FILE *device = popen("sleep 0.1", "r");
    fgetc(device); /* the io line */
    pclose(device);
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 8; step++) {
        SPIN(20);
        if (rank == 0) checkpoint();
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
