/* Threads that are in MPI at once, at the same site and at others. Run it on 2 ranks. */
#include "ledger.h"

enum { THREADS = 5, WAVES = 2 };

static pthread_barrier_t all_have_worked;

static void *work(void *number) {
    const int tag = (long)number;
    int out[THREADS] = {0}, in[THREADS];
    REPEAT(1009) {
        SENT(4 * (tag + 1), Sendrecv, out, tag + 1, MPI_INT, 0, tag, in, THREADS, MPI_INT, 0, tag,
             MPI_COMM_SELF, MPI_STATUS_IGNORE);
    }
    /* So all of them have called MPI before any ends, however they are scheduled. */
    pthread_barrier_wait(&all_have_worked);
    return NULL;
}

/* Stays in one call for as long as the others work, which must not make theirs look nested. */
static void *wait_for_the_end(void *unused) {
    CALL(Recv, NULL, 0, MPI_INT, 1 - world_rank(), 0, WORLD, MPI_STATUS_IGNORE);
    return unused;
}

int main(int argc, char **argv) {
    pthread_t waiter, workers[THREADS];
    int level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    if (level != MPI_THREAD_MULTIPLE) return 1;

    pthread_barrier_init(&all_have_worked, NULL, THREADS);
    pthread_create(&waiter, NULL, wait_for_the_end, NULL);
    REPEAT(WAVES) {
        for (long i = 0; i < THREADS; i++) pthread_create(&workers[i], NULL, work, (void *)i);
        for (long i = 0; i < THREADS; i++) pthread_join(workers[i], NULL);
    }
    CALL(Send, NULL, 0, MPI_INT, 1 - world_rank(), 0, WORLD);
    pthread_join(waiter, NULL);
    return MPI_Finalize();
}
