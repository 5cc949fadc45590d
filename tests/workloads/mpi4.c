/* What MPI 4 added: large counts, persistent collectives, partitions. Run it on 2 ranks. */
#include "ledger.h"

static int out[256], in[256], rank, peer;
static MPI_Request requests[2];
static MPI_Status statuses[2];

static void large_counts(void) {
    const MPI_Count counts[] = {3, 5, 1000}, owns[] = {counts[rank], counts[rank]};
    const MPI_Aint places[] = {0, 64};
    REPEAT(7) {
        CALL(Irecv_c, in, 256, MPI_INT, peer, 0, WORLD, requests);
        SENT(44, Send_c, out, 11, MPI_INT, peer, 0, WORLD);
        CALL(Wait, requests, statuses);
    }
    SENT(0, Send, out, 11, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    REPEAT(3) SENT(52, Allreduce_c, out, in, 13, MPI_INT, MPI_SUM, WORLD);
    SENT(32, Alltoallv_c, out, counts, places, MPI_INT, in, owns, places, MPI_INT, WORLD);
    SENT(32, Reduce_scatter_c, out, in, counts, MPI_INT, MPI_SUM, WORLD);
    /* Alone in its communicator, a rank broadcasts without touching the buffer. */
    SENT(5000000029, Bcast_c, in, 5000000029, MPI_BYTE, 0, MPI_COMM_SELF);
}

static void large_counts_in_files_and_windows(void) {
    MPI_File file;
    CALL(File_open, WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    IO(68, File_write_at_c, file, 1024 * rank, out, 17, MPI_INT, statuses);
    CALL(File_close, &file);

    MPI_Win window;
    CALL(Win_create_c, in, sizeof in, sizeof(int), MPI_INFO_NULL, WORLD, &window);
    CALL(Win_fence, 0, window);
    RMA(76, Put_c, out, 19, MPI_INT, peer, 0, 19, MPI_INT, window);
    CALL(Win_fence, 0, window);
    CALL(Win_free, &window);
}

static void persistent_collective(void) {
    CALL(Allreduce_init, out, in, 23, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, requests);
    REPEAT(5) {
        SENT(92, Start, requests);
        CALL(Wait, requests, statuses);
    }
    CALL(Request_free, requests);
}

static void partitioned(void) {
    if (rank == 0) CALL(Psend_init, out, 3, 29, MPI_INT, 1, 0, WORLD, MPI_INFO_NULL, requests);
    else CALL(Precv_init, in, 3, 29, MPI_INT, 0, 0, WORLD, MPI_INFO_NULL, requests);
    SENT(rank == 0 ? 3 * 116 : 0, Start, requests);
    if (rank == 0) REPEAT(3) CALL(Pready, turn, requests[0]);
    CALL(Wait, requests, statuses);
    CALL(Request_free, requests);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rank = world_rank();
    peer = 1 - rank;
    large_counts();
    large_counts_in_files_and_windows();
    persistent_collective();
    partitioned();
    return MPI_Finalize();
}
