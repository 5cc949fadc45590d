/* Starts afresh over and over for eleven seconds. Only the calls after the last time are in its ledger. */
#include "ledger.h"

int main(int argc, char **argv) {
    int value = 0;
    MPI_Init(&argc, &argv);
    for (double end = MPI_Wtime() + 11; MPI_Wtime() < end; usleep(50000)) {
        MPI_Barrier(WORLD);
        MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
        MPI_Pcontrol(2);
    }
    REPEAT(5) CALL(Barrier, WORLD);
    REPEAT(7) SENT(4, Bcast, &value, 1, MPI_INT, 0, WORLD);
    return MPI_Finalize();
}
