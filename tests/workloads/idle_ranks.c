/* Rank 0 measures a send as call_cost.c does, while all other ranks sleep.
 *
 * A rank that waits in MPI polls, even in MPI_Finalize, and would take rank 0's
 * CPU. So they wait in the kernel, for a lock on this program's file.
 */
#include <err.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#define MPI
#define main call_cost_main
#pragma GCC diagnostic ignored "-Wreturn-type" /* Only a real main may omit its return. */
#include "call_cost.c"
#undef main

static void lock(int file, int operation) {
    if (flock(file, operation) != 0) err(1, "flock");
}

int main(void) {
    int rank, file = open("/proc/self/exe", O_RDONLY);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) lock(file, LOCK_EX);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        sleep(1); /* The others have yet to leave the barrier. */
        measure("send", send_to_nobody);
        lock(file, LOCK_UN);
    } else {
        lock(file, LOCK_SH);
    }
    MPI_Finalize();
}
