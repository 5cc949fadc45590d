/* Four threads call MPI and check their results, until the file `stop` exists.
 *
 * `NAME.pid` holds its id, and `NAME.beats` grows by a byte once every thread has done a round. At
 * the end it prints that all its results were right.
 */
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { THREADS = 4, TURNS = 101 };

static MPI_Comm comms[THREADS];
static pthread_barrier_t round_end;
static int beats, stops;

#define EXPECT(condition) \
    if (!(condition)) fprintf(stderr, "line %d: not %s\n", __LINE__, #condition), exit(1)
#define SUCCEED(call) EXPECT((call) == MPI_SUCCESS)

/* Some of these calls have arguments on the stack, and one is a poll. */
static void exchange(MPI_Comm comm, long value) {
    const int tag = value % 1000;
    long sum = -1, echo = -1, late = -1;
    MPI_Status status;
    MPI_Request request;
    SUCCEED(MPI_Allreduce(&value, &sum, 1, MPI_LONG, MPI_SUM, comm));
    SUCCEED(MPI_Sendrecv(&sum, 1, MPI_LONG, 0, tag, &echo, 1, MPI_LONG, 0, tag, comm, &status));
    EXPECT(status.MPI_TAG == tag);
    SUCCEED(MPI_Irecv(&late, 1, MPI_LONG, 0, tag, comm, &request));
    SUCCEED(MPI_Send(&echo, 1, MPI_LONG, 0, tag, comm));
    for (int done = 0; !done;) SUCCEED(MPI_Test(&request, &done, &status));
    EXPECT(late == value);
}

static void *work(void *number) {
    const long own = (long)number;
    for (long value = own; !stops;) {
        for (int turn = 0; turn < TURNS; turn++, value += THREADS) exchange(comms[own], value);
        if (pthread_barrier_wait(&round_end) == PTHREAD_BARRIER_SERIAL_THREAD) {
            EXPECT(write(beats, ".", 1) == 1);
            stops = access("stop", F_OK) == 0;
            /* This leaves a small machine some time for sonde. */
            usleep(500);
        }
        pthread_barrier_wait(&round_end);
    }
    return NULL;
}

int main(int argc, char **argv) {
    char name[256];
    int level;
    pthread_t threads[THREADS];
    snprintf(name, sizeof name, "%s.pid", argv[1]);
    dprintf(creat(name, 0600), "%d", getpid());
    snprintf(name, sizeof name, "%s.beats", argv[1]);
    beats = creat(name, 0600);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    EXPECT(level == MPI_THREAD_MULTIPLE);
    pthread_barrier_init(&round_end, NULL, THREADS);
    for (long i = 0; i < THREADS; i++) SUCCEED(MPI_Comm_dup(MPI_COMM_SELF, &comms[i]));
    for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    for (long i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    puts("all right");
    return MPI_Finalize();
}
