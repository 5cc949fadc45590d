/* Makes 13 Barriers and the file `ready`, then calls Allreduce until there is a file `stop`. */
#include <fcntl.h>
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    for (int i = 0; i < 13; i++) MPI_Barrier(MPI_COMM_WORLD);
    for (int round = 0, stop = 0; !stop; round++) {
        stop = access("stop", F_OK) == 0;
        MPI_Allreduce(MPI_IN_PLACE, &stop, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
        /* By now every rank has returned from the first round. */
        if (round == 1) close(creat("ready", 0644));
        usleep(2000);
    }
    return MPI_Finalize();
}
