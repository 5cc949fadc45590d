/* Collectives whose bytes depend on a communicator other than the world. Run it on 3 ranks. */
#include "ledger.h"

static int out[256], in[256], rank;
static const int counts[] = {3, 5, 11}, places[] = {0, 64, 128};

/* Sends counts[i] integers to the i-th rank of `comm`. */
#define SPREAD(bytes, comm)                                                                    \
    do {                                                                                       \
        int own;                                                                               \
        MPI_Comm_rank(comm, &own);                                                             \
        const int owns[] = {counts[own], counts[own], counts[own]};                            \
        SENT(bytes, Alltoallv, out, counts, places, MPI_INT, in, owns, places, MPI_INT, comm); \
    } while (0)

static void copies(void) {
    MPI_Comm comms[4];
    MPI_Request request;
    CALL(Comm_dup, WORLD, &comms[0]);
    CALL(Comm_dup_with_info, WORLD, MPI_INFO_NULL, &comms[1]);
    CALL(Comm_idup, WORLD, &comms[2], &request);
    CALL(Wait, &request, MPI_STATUS_IGNORE);
    CALL(Comm_split_type, WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comms[3]);
    REPEAT(4) {
        SPREAD(76, comms[turn]);
        CALL(Comm_free, &comms[turn]);
    }
    SPREAD(12, MPI_COMM_SELF);
}

static void subsets(void) {
    MPI_Comm comm;
    CALL(Comm_split, WORLD, 0, -rank, &comm);
    SENT(rank == 2 ? 28 : 0, Scatter, out, 7, MPI_INT, in, 7, MPI_INT, 0, comm);
    CALL(Comm_free, &comm);

    MPI_Group all, pair;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 2, (int[]){2, 1}, &pair);
    CALL(Comm_create, WORLD, pair, &comm);
    if (rank == 0) return;
    SPREAD(32, comm);
    CALL(Comm_free, &comm);
    CALL(Comm_create_group, WORLD, pair, 0, &comm);
    SENT(32, Reduce_scatter, out, in, counts, MPI_INT, MPI_SUM, comm);
    CALL(Comm_free, &comm);
}

/* Ranks 0 and 1 face rank 2. Rank 0 is the root, so rank 1 takes no part. */
static void intercommunicator(void) {
    const int alone = rank == 2, root = (int[]){MPI_ROOT, MPI_PROC_NULL, 0}[rank];
    MPI_Comm side, inter, merged;
    CALL(Comm_split, WORLD, alone, rank, &side);
    CALL(Intercomm_create, side, 0, WORLD, alone ? 0 : 2, 0, &inter);

    SPREAD(alone ? 32 : 12, inter);
    SENT(rank == 1 ? 0 : 52, Bcast, in, 13, MPI_INT, root, inter);
    SENT(rank == 0 ? 68 : 0, Scatter, out, 17, MPI_INT, in, 17, MPI_INT, root, inter);
    SENT(rank == 0 ? 12 : 0, Scatterv, out, counts, places, MPI_INT, in, 3, MPI_INT, root, inter);
    SENT(alone ? 76 : 0, Gather, out, 19, MPI_INT, in, 19, MPI_INT, root, inter);
    SENT(alone ? 92 : 0, Reduce, out, in, 23, MPI_INT, MPI_SUM, root, inter);
    /* These counts are for the caller's own group. */
    SENT(32, Reduce_scatter, out, in, alone ? (int[]){8, 1000} : counts, MPI_INT, MPI_SUM, inter);

    CALL(Intercomm_merge, inter, alone, &merged);
    SPREAD(76, merged);
    CALL(Comm_free, &merged);
    CALL(Comm_free, &inter);
    CALL(Comm_free, &side);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rank = world_rank();
    copies();
    subsets();
    intercommunicator();
    return MPI_Finalize();
}
