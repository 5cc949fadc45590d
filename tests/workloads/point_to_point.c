/* Every way to send, receive and complete a message. Run it on 2 ranks. */
#include "ledger.h"

static int out[1024], in[1024], peer;

static void blocking(void) {
    MPI_Request request;
    REPEAT(11) {
        if (peer == 1) SENT(4 * (turn + 3), Send, out, turn + 3, MPI_INT, peer, 0, WORLD);
        else CALL(Recv, in, 1024, MPI_INT, peer, 0, WORLD, MPI_STATUS_IGNORE);
    }
    REPEAT(3) {
        CALL(Irecv, in, 1024, MPI_INT, peer, 0, WORLD, &request);
        SENT(68, Ssend, out, 17, MPI_INT, peer, 0, WORLD);
        CALL(Wait, &request, MPI_STATUS_IGNORE);
    }
    CALL(Irecv, in, 1024, MPI_INT, peer, 0, WORLD, &request);
    CALL(Barrier, WORLD);
    SENT(76, Rsend, out, 19, MPI_INT, peer, 0, WORLD);
    CALL(Wait, &request, MPI_STATUS_IGNORE);
}

static void buffered(void) {
    static char space[8192];
    MPI_Request request;
    void *detached;
    int size;
    CALL(Buffer_attach, space, sizeof space);
    SENT(92, Bsend, out, 23, MPI_INT, peer, 0, WORLD);
    SENT(116, Ibsend, out, 29, MPI_INT, peer, 0, WORLD, &request);
    REPEAT(2) CALL(Recv, in, 1024, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
    CALL(Wait, &request, MPI_STATUS_IGNORE);
    CALL(Buffer_detach, &detached, &size);
}

static void nonblocking(void) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int done, which[2];
    REPEAT(5) {
        CALL(Irecv, in, 1024, MPI_INT, peer, 0, WORLD, &requests[0]);
        SENT(124, Isend, out, 31, MPI_INT, peer, 0, WORLD, &requests[1]);
        CALL(Waitall, 2, requests, statuses);
    }
    CALL(Irecv, in, 1024, MPI_INT, peer, 0, WORLD, &requests[0]);
    SENT(148, Issend, out, 37, MPI_INT, peer, 0, WORLD, &requests[1]);
    CALL(Waitany, 2, requests, which, statuses);
    CALL(Waitsome, 2, requests, &done, which, statuses);

    CALL(Irecv, in, 1, MPI_INT, peer, 99, WORLD, requests);
    CALL(Cancel, requests);
    CALL(Wait, requests, statuses);
}

/* Open MPI's Sendrecv_replace calls its own Sendrecv, which must not count. */
static void combined(void) {
    MPI_Status status;
    REPEAT(7) {
        SENT(164, Sendrecv, out, 41, MPI_INT, peer, 0, in, 99, MPI_INT, peer, 0, WORLD, &status);
    }
    REPEAT(13) SENT(172, Sendrecv_replace, in, 43, MPI_INT, peer, 0, peer, 0, WORLD, &status);
}

static void nobody(void) {
    const int none = MPI_PROC_NULL;
    MPI_Request request;
    MPI_Status status;
    REPEAT(17) SENT(0, Send, out, 47, MPI_INT, none, 0, WORLD);
    CALL(Recv, in, 47, MPI_INT, none, 0, WORLD, &status);
    SENT(0, Isend, out, 47, MPI_INT, none, 0, WORLD, &request);
    CALL(Wait, &request, &status);
    SENT(0, Sendrecv_replace, in, 47, MPI_INT, none, 0, none, 0, WORLD, &status);

    int to = peer == 1 ? 1 : none, from = peer == 0 ? 0 : none;
    SENT(to == none ? 0 : 188, Sendrecv, out, 47, MPI_INT, to, 0, in, 47, MPI_INT, from, 0, WORLD,
         &status);
    SENT(0, Sendrecv, out, 0, MPI_INT, peer, 0, in, 0, MPI_INT, peer, 0, WORLD, &status);
}

static void probes(void) {
    MPI_Request sends[2], receive;
    MPI_Message message;
    MPI_Status statuses[2];
    REPEAT(2) SENT(212, Isend, out, 53, MPI_INT, peer, 0, WORLD, &sends[turn]);
    REPEAT(3) CALL(Probe, peer, 0, WORLD, statuses);
    CALL(Mprobe, peer, 0, WORLD, &message, statuses);
    CALL(Mrecv, in, 53, MPI_INT, &message, statuses);
    CALL(Mprobe, peer, 0, WORLD, &message, statuses);
    CALL(Imrecv, in, 53, MPI_INT, &message, &receive);
    CALL(Wait, &receive, statuses);
    CALL(Waitall, 2, sends, statuses);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    peer = 1 - world_rank();
    blocking();
    buffered();
    nonblocking();
    combined();
    nobody();
    probes();
    return MPI_Finalize();
}
