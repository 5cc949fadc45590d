/* Each of 3 ranks ends up in another call that never returns, unless the last is told to abort.
 *
 * Just before it, a rank writes its process id to `ready.RANK`.
 */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static volatile int value;

__attribute__((noipa)) static void stall(int rank, int aborts) {
    char name[32], draft[32];
    snprintf(name, sizeof name, "ready.%d", rank);
    snprintf(draft, sizeof draft, "draft.%d", rank);
    FILE *file = fopen(draft, "w");
    fprintf(file, "%d", getpid());
    fclose(file);
    rename(draft, name);
    if (rank == 0) MPI_Recv((int *)&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Barrier(MPI_COMM_WORLD);
    if (aborts) usleep(500000), MPI_Abort(MPI_COMM_WORLD, 3);
    MPI_Ssend((int *)&value, 1, MPI_INT, 1, 9, MPI_COMM_WORLD);
    value++;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int turn = 0; turn < 5; turn++) MPI_Bcast((int *)&value, 1, MPI_INT, 0, MPI_COMM_WORLD);
    stall(rank, argc > 1);
    return MPI_Finalize();
}
