/* A few sites that are easy to confuse. Run it on 1 or 2 ranks.
 *
 * With -Dmain=run and -shared it is a library for `run_linked.c` and `run_loaded.c`.
 */
#include "inlined.h"
#include "ledger.h"

static int out[64], in[64];

__attribute__((noipa)) static void first_caller(void) { REPEAT(3) share(in, 5); }

__attribute__((noipa)) static void second_caller(void) { REPEAT(2) share(in, 7); }

__attribute__((noipa)) static void close_together(void) {
    CALL(Barrier, WORLD);
    CALL(Barrier, WORLD);
    CALL(Barrier, WORLD), SENT(44, Allreduce, out, in, 11, MPI_INT, MPI_SUM, WORLD);
}

int main(int argc, char **argv) {
    int level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    /* These bytes need the world's rank. Open MPI's world may be copied into the executable. */
    SENT(world_rank() == 0 ? 52 : 0, Scatter, out, 13, MPI_INT, in, 13, MPI_INT, 0, WORLD);
    first_caller();
    second_caller();
    close_together();
    return MPI_Finalize();
}
