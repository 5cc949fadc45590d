/* Two sites, of 3 and 5 Barriers on each rank, in a function that stripping leaves nameless.
 *
 * With -rdynamic and -fno-toplevel-reorder, the functions on both sides of it keep their names.
 */
#include <mpi.h>

int neighbour(int value) { return value + 1; }

__attribute__((noipa)) static int hidden(int first, int second) {
    int failed = 0;
    for (int i = 0; i < first; i++) failed |= MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < second; i++) failed |= MPI_Barrier(MPI_COMM_SELF);
    return failed;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int failed = hidden(3, 5);
    return MPI_Finalize() || failed;
}
