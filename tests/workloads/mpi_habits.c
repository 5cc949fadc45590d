/* `mpi_habits HABIT bad|good` has a habit that costs time, or has been cured of it. Run it on 2 ranks. */
#include <mpi.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

enum { VALUES = 100003 };

static int rank, bad;
static double values[VALUES], others[VALUES];

/* The work is sleep, so that a busy machine changes no rank's share of it. */
static void imbalance(void) {
    usleep(bad ? 100000 + 600000 * rank : 700000);
    MPI_Barrier(WORLD); /* imbalance */
}

static void polling(void) {
    MPI_Request request;
    if (rank == 0) usleep(800000), MPI_Send(values, 1, MPI_DOUBLE, 1, 0, WORLD);
    if (rank == 0) return;
    MPI_Irecv(values, 1, MPI_DOUBLE, 0, 0, WORLD, &request);
    for (int done = !bad; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE); /* polling */
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void tiny_messages(void) {
    for (int turn = 0; turn < 23; turn++)
        for (int at = 0, each = bad ? 1 : VALUES; at < VALUES; at += each)
            MPI_Sendrecv(values + at, each, MPI_DOUBLE, rank, 0, others + at, /* tiny_messages */
                         each, MPI_DOUBLE, rank, 0, WORLD, MPI_STATUS_IGNORE);
    usleep(100000);
}

static void stuck(void) {
    if (rank == 0) MPI_Recv(values, 1, MPI_DOUBLE, 1, 0, WORLD, MPI_STATUS_IGNORE); /* stuck */
    if (rank == 0) return;
    usleep(800000);
    if (bad) MPI_Abort(WORLD, 1);
    MPI_Send(values, 1, MPI_DOUBLE, 0, 0, WORLD);
}

static void communication(void) {
    for (double start = MPI_Wtime(); MPI_Wtime() < start + 1.5; usleep(bad ? 0 : 100000))
        for (int turn = 0; turn < (bad ? 300 : 1); turn++)
            MPI_Sendrecv(values, VALUES, MPI_DOUBLE, rank, 0, others, VALUES, /* communication */
                         MPI_DOUBLE, rank, 0, WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    bad = !strcmp(argv[2], "bad");
    if (!strcmp(argv[1], "imbalance")) imbalance();
    if (!strcmp(argv[1], "polling")) polling();
    if (!strcmp(argv[1], "tiny_messages")) tiny_messages();
    if (!strcmp(argv[1], "stuck")) stuck();
    if (!strcmp(argv[1], "communication")) communication();
    return MPI_Finalize();
}
