/* Prints what MPI calls cost in nanoseconds, and how many it made.
 *
 * mpi_cost calls       a send to nobody, then a message to oneself
 * mpi_cost ping-pong   one way of a message between ranks 0 and 1
 *
 * With the second word `wait`, it makes the file `ready` and measures once there is a file `go`.
 *
 * Ranks 0 and 1 measure side by side. A rank that waits in MPI polls and would take their CPUs, so
 * all others wait in the kernel, for a lock on this program's file.
 */
#include <err.h>
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "clock.h"

/* A batch is long enough to have its share of a profiler's CPU samples. */
enum { BUSY_RANKS = 2, BATCHES = 7, BATCH_NS = 20000000, CALLS_A_READING = 1024 };
enum { ROUND_TRIPS = 20000, PAUSE_US = 10000, MOST_PAUSES = 12000 };

struct result {
    double best_ns;
    long calls;
};

static int rank;
static double sent, received;

static void send_to_nobody(void) {
    MPI_Send(&sent, 1, MPI_DOUBLE, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
}

static void send_to_self(void) {
    MPI_Sendrecv(&sent, 1, MPI_DOUBLE, rank, 0, &received, 1, MPI_DOUBLE, rank, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
}

static void add_batch(struct result *result, long start_ns, long calls) {
    double each_ns = (double)(now_ns() - start_ns) / calls;
    if (result->calls == 0 || each_ns < result->best_ns) result->best_ns = each_ns;
    result->calls += calls;
}

/* Batches have a length in time, since a profiler can make a call a thousand times as slow. */
static struct result measure(void (*call)(void)) {
    struct result result = {0};
    for (int batch = 0; batch < BATCHES; batch++) {
        long start_ns = now_ns(), calls = 0;
        for (; now_ns() - start_ns < BATCH_NS; calls += CALLS_A_READING)
            for (int i = 0; i < CALLS_A_READING; i++) call();
        add_batch(&result, start_ns, calls);
    }
    return result;
}

static struct result ping_pong(void) {
    struct result result = {0};
    for (int batch = 0; batch < BATCHES; batch++) {
        long start_ns = now_ns();
        for (int trip = 0; trip < ROUND_TRIPS; trip++) {
            if (rank == 0) MPI_Send(&sent, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
            MPI_Recv(&received, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (rank == 1) MPI_Send(&sent, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
        }
        add_batch(&result, start_ns, ROUND_TRIPS);
    }
    result.best_ns /= 2;
    return result;
}

/* Prints rank 0's time, and the calls of all ranks. */
static void report(const char *name, struct result result) {
    long calls;
    MPI_Reduce(&result.calls, &calls, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%s ns %.3f\n%s calls %ld\n", name, result.best_ns, name, calls);
}

/* It keeps calling MPI, so that a profiler that attaches can show that it has arrived. */
static void wait_for_go(void) {
    if (close(creat("ready", 0666)) != 0) err(1, "ready");
    for (int pause = 0; access("go", F_OK) != 0; pause++) {
        if (pause == MOST_PAUSES) errx(1, "the file `go` never came");
        MPI_Barrier(MPI_COMM_SELF);
        usleep(PAUSE_US);
    }
}

static void lock(int file, int operation) {
    if (flock(file, operation) != 0) err(1, "flock");
}

static void calls(int size) {
    struct result nobody = {0}, self = {0};
    int file = open("/proc/self/exe", O_RDONLY), has_sleepers = size > BUSY_RANKS;
    if (has_sleepers && rank < BUSY_RANKS) lock(file, LOCK_SH);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank < BUSY_RANKS) {
        if (has_sleepers) sleep(1); /* The others have yet to leave the barrier. */
        nobody = measure(send_to_nobody);
        self = measure(send_to_self);
    } else {
        lock(file, LOCK_EX);
    }
    close(file);
    report("nobody", nobody);
    report("self", self);
}

int main(int argc, char **argv) {
    int size;
    if (argc < 2) errx(2, "usage: mpi_cost calls|ping-pong [wait]");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 2 && strcmp(argv[2], "wait") == 0) wait_for_go();
    if (strcmp(argv[1], "calls") == 0)
        calls(size);
    else if (size == BUSY_RANKS)
        report("ping-pong", ping_pong());
    else
        errx(2, "a ping-pong takes two ranks");
    MPI_Finalize();
}
