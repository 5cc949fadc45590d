/* Rank 1 keeps rank 0 waiting: in Init, in the second of two Recvs, and in Finalize.
 *
 * The argument is the wait in Recv, in milliseconds. Rank 0 prints the nanoseconds that it saw
 * pass from Init's end to Finalize's start, and in its Recvs.
 */
#include "clock.h"
#include "ledger.h"

enum { LATE_US = 500000 };

int main(int argc, char **argv) {
    const char *launched_as = getenv("OMPI_COMM_WORLD_RANK") ?: getenv("PMI_RANK");
    const int is_late = atoi(launched_as) == 1;
    if (is_late) usleep(LATE_US);
    MPI_Init(&argc, &argv);

    long start = now_ns(), receiving = 0;
    REPEAT(2) {
        CALL(Barrier, WORLD);
        if (is_late) {
            usleep(turn * 1000 * atoi(argv[1]));
            CALL(Send, NULL, 0, MPI_INT, 0, 0, WORLD);
        } else {
            receiving -= now_ns();
            CALL(Recv, NULL, 0, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
            receiving += now_ns();
        }
    }
    if (is_late) usleep(LATE_US);
    else printf("%ld %ld\n", now_ns() - start, receiving);
    return MPI_Finalize();
}
