/* Makes a batch of calls each time that it is asked to. Run it without a launcher.
 *
 * Batch N begins with the file `go-N` and ends with `done-N.0`. It is 101 Sends of 28 bytes to this
 * process itself, each with an Irecv and a Wait. The file `stop` ends the program.
 */
#include <mpi.h>

#include "cues.h"

static int batch(int number) {
    for (int turn = 0; turn < 101; turn++) {
        int out[7] = {number, turn}, in[7] = {0};
        MPI_Request request;
        MPI_Irecv(in, 7, MPI_INT, 0, turn, MPI_COMM_WORLD, &request);
        MPI_Send(out, 7, MPI_INT, 0, turn, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (in[0] != number || in[1] != turn) return 0;
    }
    return 1;
}

int main(int argc, char **argv) {
    char name[32];
    MPI_Init(&argc, &argv);
    announce("ready", 0);
    for (int number = 1; access("stop", F_OK); usleep(2000)) {
        snprintf(name, sizeof name, "go-%d", number);
        if (access(name, F_OK)) continue;
        if (!batch(number)) return 1;
        snprintf(name, sizeof name, "done-%d", number++);
        announce(name, 0);
    }
    return MPI_Finalize();
}
