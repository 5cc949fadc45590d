/* More live handles than fit MPICH's static tables or one of its blocks. Run it on 2 ranks. */
#include "ledger.h"

enum { TYPES = 2503, COMMS = 307, REQUESTS = 601 };

static char out[4096], in[4096];

static void types(void) {
    static MPI_Datatype types[TYPES];
    REPEAT(TYPES) {
        MPI_Type_contiguous(turn + 1, MPI_CHAR, &types[turn]);
        MPI_Type_commit(&types[turn]);
    }
    REPEAT(TYPES) SENT(turn + 1, Bcast, in, 1, types[turn], 0, MPI_COMM_SELF);
    REPEAT(TYPES) MPI_Type_free(&types[turn]);
}

/* Most have one member, because making those does not wait for the other rank. */
static void communicators(void) {
    static MPI_Comm comms[COMMS];
    const int counts[] = {3, 5}, places[] = {0, 64}, rank = world_rank();
    REPEAT(COMMS) CALL(Comm_dup, turn % 17 == 0 ? WORLD : MPI_COMM_SELF, &comms[turn]);
    REPEAT(COMMS) {
        const int shared = turn % 17 == 0, own = shared ? rank : 0;
        SENT(own != 0 ? 0 : shared ? 8 : 3, Scatterv, out, counts, places, MPI_CHAR, in,
             counts[own], MPI_CHAR, 0, comms[turn]);
    }
    REPEAT(COMMS) CALL(Comm_free, &comms[turn]);
}

static void requests(void) {
    static MPI_Request requests[REQUESTS];
    static MPI_Status statuses[REQUESTS];
    REPEAT(REQUESTS) CALL(Send_init, out, turn + 1, MPI_CHAR, 0, 0, MPI_COMM_SELF, &requests[turn]);
    SENT(REQUESTS * (REQUESTS + 1) / 2, Startall, REQUESTS, requests);
    REPEAT(REQUESTS) CALL(Recv, in, sizeof in, MPI_CHAR, 0, 0, MPI_COMM_SELF, statuses);
    CALL(Waitall, REQUESTS, requests, statuses);
    REPEAT(REQUESTS) CALL(Request_free, &requests[turn]);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    types();
    communicators();
    requests();
    return MPI_Finalize();
}
