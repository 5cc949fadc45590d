/* MPI calls from functions that MPI calls back. Only the outer call counts. Run it on 2 ranks. */
#include "ledger.h"

static int callbacks;

static int on_free(MPI_Comm comm, int key, void *value, void *state) {
    int found;
    callbacks++;
    MPI_Iprobe(0, 0, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_SELF);
    return MPI_SUCCESS;
}

int main(int argc, char **argv) {
    MPI_Comm comm;
    int key;
    MPI_Init(&argc, &argv);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_free, &key, NULL);
    REPEAT(7) {
        CALL(Comm_dup, WORLD, &comm);
        MPI_Comm_set_attr(comm, key, NULL);
        CALL(Comm_free, &comm);
        CALL(Barrier, MPI_COMM_SELF);
    }
    return MPI_Finalize() || callbacks != 7;
}
