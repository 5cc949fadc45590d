/* Polls for a message that is sent only afterwards. Run it on 2 ranks. */
#include "ledger.h"

int main(int argc, char **argv) {
    MPI_Request request;
    MPI_Message message;
    MPI_Status status;
    int done, index, value = 0, received;
    MPI_Init(&argc, &argv);
    const int peer = 1 - world_rank();

    CALL(Irecv, &received, 1, MPI_INT, peer, 0, WORLD, &request);
    REPEAT(5003) CALL(Test, &request, &done, &status);
    REPEAT(1009) CALL(Testany, 1, &request, &index, &done, &status);
    REPEAT(101) CALL(Testall, 1, &request, &done, &status);
    REPEAT(11) CALL(Testsome, 1, &request, &done, &index, &status);
    CALL(Improbe, peer, 1, WORLD, &done, &message, &status);
    /* A poll's return goes unseen, which must not make the next call look nested. */
    REPEAT(503) {
        CALL(Iprobe, peer, 1, WORLD, &done, &status);
        CALL(Send, &value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    }
    CALL(Barrier, WORLD);
    SENT(4, Send, &value, 1, MPI_INT, peer, 0, WORLD);
    CALL(Wait, &request, &status);
    return MPI_Finalize();
}
