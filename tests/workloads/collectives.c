/* Every collective, blocking and not. Run it on 3 ranks. */
#include "ledger.h"

enum { ROOT = 1 };

/* Calls the blocking form twice and the non-blocking form once. */
#define BOTH(bytes, op, nonblocking, ...)                \
    do {                                                 \
        MPI_Request request;                             \
        REPEAT(2) SENT(bytes, op, __VA_ARGS__);          \
        SENT(bytes, nonblocking, __VA_ARGS__, &request); \
        CALL(Wait, &request, MPI_STATUS_IGNORE);         \
    } while (0)

static int out[256], in[256], rank;
/* The fourth count is past the communicator's size. */
static const int counts[] = {3, 5, 11, 1000}, places[] = {0, 64, 128};

static void uniform(void) {
    BOTH(0, Barrier, Ibarrier, WORLD);
    BOTH(28, Bcast, Ibcast, in, 7, MPI_INT, ROOT, WORLD);
    BOTH(44, Gather, Igather, out, 11, MPI_INT, in, 11, MPI_INT, ROOT, WORLD);
    BOTH(rank == ROOT ? 52 : 0, Scatter, Iscatter, out, 13, MPI_INT, in, 13, MPI_INT, ROOT, WORLD);
    BOTH(68, Allgather, Iallgather, out, 17, MPI_INT, in, 17, MPI_INT, WORLD);
    BOTH(76, Alltoall, Ialltoall, out, 19, MPI_INT, in, 19, MPI_INT, WORLD);
}

static void reductions(void) {
    BOTH(92, Reduce, Ireduce, out, in, 23, MPI_INT, MPI_SUM, ROOT, WORLD);
    BOTH(116, Allreduce, Iallreduce, out, in, 29, MPI_INT, MPI_SUM, WORLD);
    BOTH(124, Scan, Iscan, out, in, 31, MPI_INT, MPI_SUM, WORLD);
    BOTH(148, Exscan, Iexscan, out, in, 37, MPI_INT, MPI_SUM, WORLD);
    BOTH(164, Reduce_scatter_block, Ireduce_scatter_block, out, in, 41, MPI_INT, MPI_SUM, WORLD);
    BOTH(76, Reduce_scatter, Ireduce_scatter, out, in, counts, MPI_INT, MPI_SUM, WORLD);
}

static void varying(void) {
    const int own = counts[rank], owns[] = {own, own, own};
    const MPI_Datatype types[] = {MPI_CHAR, MPI_SHORT, MPI_INT};
    const MPI_Datatype own_types[] = {types[rank], types[rank], types[rank]};
    BOTH(4 * own, Gatherv, Igatherv, out, own, MPI_INT, in, counts, places, MPI_INT, ROOT, WORLD);
    BOTH(4 * own, Allgatherv, Iallgatherv, out, own, MPI_INT, in, counts, places, MPI_INT, WORLD);
    BOTH(rank == ROOT ? 76 : 0, Scatterv, Iscatterv, out, counts, places, MPI_INT, in, own, MPI_INT,
         ROOT, WORLD);
    BOTH(76, Alltoallv, Ialltoallv, out, counts, places, MPI_INT, in, owns, places, MPI_INT, WORLD);
    BOTH(3 + 10 + 44, Alltoallw, Ialltoallw, out, counts, places, types, in, owns, places,
         own_types, WORLD);
}

/* The counts of 999 and the null arrays are arguments that the standard says are ignored.
 * What an Allgather or an Alltoall sends in place is described by its receiving arguments. */
static void in_place(void) {
    const int is_root = rank == ROOT, same[] = {7, 7, 7};
    /* Each rank starts at its own number here, so both ranks of a pair have the same type. */
    const MPI_Datatype types[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_CHAR, MPI_SHORT};
    const void *source = is_root ? MPI_IN_PLACE : out;
    SENT(92, Reduce, source, in, 23, MPI_INT, MPI_SUM, ROOT, WORLD);
    SENT(116, Allreduce, MPI_IN_PLACE, in, 29, MPI_INT, MPI_SUM, WORLD);
    SENT(is_root ? 0 : 44, Gather, source, is_root ? 999 : 11, MPI_INT, in, 11, MPI_INT, ROOT,
         WORLD);
    SENT(68, Allgather, MPI_IN_PLACE, 999, MPI_DATATYPE_NULL, in, 17, MPI_INT, WORLD);
    SENT(4 * counts[rank], Allgatherv, MPI_IN_PLACE, 999, MPI_INT, in, counts, places, MPI_INT,
         WORLD);
    SENT(76, Alltoall, MPI_IN_PLACE, 999, MPI_INT, in, 19, MPI_INT, WORLD);
    SENT(84, Alltoallv, MPI_IN_PLACE, NULL, NULL, MPI_INT, in, same, places, MPI_INT, WORLD);
    SENT(7 + 14 + 28, Alltoallw, MPI_IN_PLACE, NULL, NULL, NULL, in, same, places, types + rank,
         WORLD);
    SENT(is_root ? 76 : 0, Scatterv, out, is_root ? counts : NULL, places, MPI_INT,
         is_root ? MPI_IN_PLACE : in, counts[rank], MPI_INT, ROOT, WORLD);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rank = world_rank();
    uniform();
    reductions();
    varying();
    in_place();
    return MPI_Finalize();
}
