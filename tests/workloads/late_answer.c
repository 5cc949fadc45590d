/* Calls MPI from a new place after each of two cues, so that its callers must be looked up. */
#include <mpi.h>

#include "cues.h"

static volatile int after;

__attribute__((noipa)) static void meet(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    after++;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    announce("ready", 0);
    await_file("stopped");
    for (after = 0; after < 20;) meet();
    announce("waited", 0);
    await_file("continued");
    for (after = 0; after < 7;) meet(); /* after the collector has continued */
    return MPI_Finalize();
}
