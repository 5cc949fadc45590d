/* One thread listens in Recv for a second, while the main thread works. Run it on 1 rank. */
#include <mpi.h>
#include <pthread.h>
#include <unistd.h>

static void *listen_for_the_end(void *unused) {
    MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return unused;
}

int main(int argc, char **argv) {
    pthread_t listener;
    int level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    if (level != MPI_THREAD_MULTIPLE) return 1;
    pthread_create(&listener, NULL, listen_for_the_end, NULL);
    /* The work is sleep, so that a busy machine does not change its length. */
    sleep(1);
    MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
    pthread_join(listener, NULL);
    return MPI_Finalize();
}
