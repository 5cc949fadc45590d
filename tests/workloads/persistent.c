/* Persistent requests, whose bytes count each time that they are started. Run it on 2 ranks. */
#include "ledger.h"

static int out[256], in[2][256], peer;
static MPI_Request requests[5];
static MPI_Status statuses[5];

static void one_at_a_time(void) {
    CALL(Recv_init, in[0], 256, MPI_INT, peer, 0, WORLD, &requests[0]);
    CALL(Send_init, out, 13, MPI_INT, peer, 0, WORLD, &requests[1]);
    REPEAT(7) {
        SENT(0, Start, &requests[0]);
        SENT(52, Start, &requests[1]);
        CALL(Waitall, 2, requests, statuses);
    }
    REPEAT(2) CALL(Request_free, &requests[turn]);
}

/* The library hands out the freed handles again, here for requests of the other kind. */
static void together(void) {
    CALL(Recv_init, in[0], 256, MPI_INT, peer, 0, WORLD, &requests[0]);
    CALL(Recv_init, in[1], 256, MPI_INT, peer, 1, WORLD, &requests[1]);
    CALL(Send_init, out, 17, MPI_INT, peer, 0, WORLD, &requests[2]);
    CALL(Ssend_init, out, 19, MPI_INT, peer, 1, WORLD, &requests[3]);
    CALL(Send_init, out, 23, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[4]);
    REPEAT(11) {
        SENT(68 + 76, Startall, 5, requests);
        CALL(Waitall, 5, requests, statuses);
    }
    REPEAT(5) CALL(Request_free, &requests[turn]);
}

static void after_the_type_is_freed(void) {
    MPI_Datatype type;
    MPI_Type_contiguous(29, MPI_INT, &type);
    MPI_Type_commit(&type);
    CALL(Send_init, out, 2, type, peer, 0, WORLD, requests);
    MPI_Type_free(&type);
    REPEAT(3) {
        SENT(232, Start, requests);
        CALL(Recv, in[0], 256, MPI_INT, peer, 0, WORLD, statuses);
        CALL(Wait, requests, statuses);
    }
    CALL(Request_free, requests);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    peer = 1 - world_rank();
    one_at_a_time();
    together();
    after_the_type_is_freed();
    return MPI_Finalize();
}
