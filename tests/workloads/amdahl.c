/* An MPI job of which one part scales and one does not.
 *
 * Each rank sets up for 200 ms of CPU time. The ranks share 400 ms of solving, or have that much
 * each if the argument is "weak". Rank 0 then works 200 ms longer, and naps, while the others wait.
 */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "spin.h"

static inline __attribute__((always_inline)) void relax(int ms) {
    SPIN(ms); /* the inlined loop */
}

KEPT void setup(void) {
    SPIN(200); /* the serial loop */
}

KEPT void solve(int ms) {
    relax(ms); /* the parallel call */
}

KEPT void finish(int rank) {
    double *block = calloc(1 << 20, sizeof *block); /* the block */
    if (rank == 0) {
        SPIN(200);
        usleep(100000); /* the nap */
    }
    MPI_Allreduce(MPI_IN_PLACE, block, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); /* the wait */
    free(block);
}

int main(int count, char **words) {
    int rank, size;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    setup();
    solve(count > 1 && !strcmp(words[1], "weak") ? 400 : 400 / size);
    finish(rank); /* the last call */
    MPI_Finalize();
    return 0;
}
