/* Reaches one MPI call from 2,000 places if it has an argument, and otherwise 7 times from one. */
#include <mpi.h>

#define TEN(what) what what what what what what what what what what

static volatile int after;

__attribute__((noipa)) static void meet(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    after++;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    if (argc > 1) {
        TEN(TEN(TEN(meet(); meet();)))
    } else {
        while (after < 7) meet(); /* from one place */
    }
    return MPI_Finalize();
}
