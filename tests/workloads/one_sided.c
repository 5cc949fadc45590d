/* One-sided communication under each kind of synchronisation. Run it on 2 ranks. */
#include "ledger.h"

static int out[64], in[64], peer;
static MPI_Win window;

static void fenced(void) {
    CALL(Win_fence, 0, window);
    REPEAT(5) RMA(28, Put, out, 7, MPI_INT, peer, 7 * turn, 7, MPI_INT, window);
    RMA(0, Put, out, 7, MPI_INT, MPI_PROC_NULL, 0, 7, MPI_INT, window);
    CALL(Win_fence, 0, window);
    REPEAT(3) RMA(44, Get, in + 11 * turn, 11, MPI_INT, peer, 0, 11, MPI_INT, window);
    CALL(Win_fence, 0, window);
    REPEAT(7) RMA(52, Accumulate, out, 13, MPI_INT, peer, 0, 13, MPI_INT, MPI_SUM, window);
    CALL(Win_fence, MPI_MODE_NOSUCCEED, window);
}

static void posted(void) {
    MPI_Group all, other;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &peer, &other);
    CALL(Win_post, other, 0, window);
    CALL(Win_start, other, 0, window);
    RMA(68, Put, out, 17, MPI_INT, peer, 0, 17, MPI_INT, window);
    CALL(Win_complete, window);
    CALL(Win_wait, window);
    CALL(Barrier, WORLD);
}

static void locked(void) {
    CALL(Win_lock, MPI_LOCK_EXCLUSIVE, peer, 0, window);
    RMA(76, Get_accumulate, out, 19, MPI_INT, in, 19, MPI_INT, peer, 0, 19, MPI_INT, MPI_SUM,
        window);
    CALL(Win_flush, peer, window);
    RMA(4, Fetch_and_op, out, in, MPI_INT, peer, 0, MPI_SUM, window);
    CALL(Win_flush_local, peer, window);
    RMA(4, Compare_and_swap, out, out + 1, in, MPI_INT, peer, 0, window);
    CALL(Win_unlock, peer, window);
    CALL(Barrier, WORLD);
}

static void with_requests(void) {
    MPI_Request requests[3];
    MPI_Status statuses[3];
    CALL(Win_lock_all, 0, window);
    RMA(92, Rput, out, 23, MPI_INT, peer, 0, 23, MPI_INT, window, &requests[0]);
    RMA(116, Rget, in, 29, MPI_INT, peer, 64, 29, MPI_INT, window, &requests[1]);
    RMA(124, Raccumulate, out, 31, MPI_INT, peer, 128, 31, MPI_INT, MPI_SUM, window, &requests[2]);
    CALL(Waitall, 3, requests, statuses);
    CALL(Win_flush_all, window);
    CALL(Win_sync, window);
    CALL(Win_unlock_all, window);
}

int main(int argc, char **argv) {
    int *memory;
    MPI_Info hints;
    MPI_Init(&argc, &argv);
    peer = 1 - world_rank();
    CALL(Win_allocate, 1024, sizeof(int), MPI_INFO_NULL, WORLD, &memory, &window);
    MPI_Info_create(&hints);
    CALL(Win_set_info, window, hints);
    fenced();
    posted();
    locked();
    with_requests();
    CALL(Win_free, &window);
    return MPI_Finalize();
}
