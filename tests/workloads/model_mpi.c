/* Stands in for MPI libraries that cannot be installed; model_mpi.h has its shapes. It moves no data, and
 * each call that would takes a millisecond. With -DOBJECTS it is the second library of -DSPLIT.
 */
#include "model_mpi.h"

#include <stdlib.h>
#include <unistd.h>

#ifdef OBJECTS
struct object ompi_mpi_comm_world, ompi_mpi_double = {.size = 8}, ompi_mpi_others[500];
#else

#define DEFINE(name, ...) \
    int MPI_##name(__VA_ARGS__) __attribute__((weak, alias("PMPI_" #name))); \
    int PMPI_##name(__VA_ARGS__)

static struct object vector;
static int has_started, has_ended;

#ifdef SPLIT
#define OBJECT(handle) (handle)
#define VECTOR (&vector)
#else
static struct object world, number = {.size = 8};
#ifdef STANDARD
#define VECTOR ((long)&vector)
#else
#define VECTOR 3
#endif

/* A handle that is not valid ends the job, as it would in a real library. */
static struct object *OBJECT(handle own) {
    if (!has_started || has_ended || (own != MPI_COMM_WORLD && own != MPI_DOUBLE && own != VECTOR)) abort();
    return own == MPI_COMM_WORLD ? &world : own == MPI_DOUBLE ? &number : &vector;
}
#endif

static int take_time(void) { return usleep(1000), MPI_SUCCESS; }

DEFINE(Init, int *argc, char ***argv) {
    has_started = 1;
    OBJECT(MPI_COMM_WORLD)->rank = atoi(getenv("PMI_RANK"));
    OBJECT(MPI_COMM_WORLD)->size = atoi(getenv("PMI_SIZE"));
    return MPI_SUCCESS;
}
DEFINE(Finalize, void) { return has_ended = 1, take_time(); }
DEFINE(Initialized, int *answer) { return *answer = has_started, MPI_SUCCESS; }
DEFINE(Finalized, int *answer) { return *answer = has_ended, MPI_SUCCESS; }
DEFINE(Comm_rank, handle comm, int *answer) { return *answer = OBJECT(comm)->rank, MPI_SUCCESS; }
DEFINE(Comm_size, handle comm, int *answer) { return *answer = OBJECT(comm)->size, MPI_SUCCESS; }
DEFINE(Comm_test_inter, handle comm, int *answer) { return *answer = OBJECT(comm)->is_inter, MPI_SUCCESS; }
DEFINE(Type_size, handle type, int *answer) { return *answer = OBJECT(type)->size, MPI_SUCCESS; }
DEFINE(Type_vector, int count, int length, int stride, handle old, handle *type) {
    vector.size = count * length * OBJECT(old)->size;
    return *type = VECTOR, MPI_SUCCESS;
}
DEFINE(Type_commit, handle *type) { return MPI_SUCCESS; }
DEFINE(Type_free, handle *type) { return MPI_SUCCESS; }
DEFINE(Barrier, handle comm) { return take_time(); }
DEFINE(Wait, handle *request, void *status) { return take_time(); }
DEFINE(Isend, void *out, int count, handle type, int to, int tag, handle comm, handle *request) {
    return take_time();
}
DEFINE(Recv, void *in, int count, handle type, int from, int tag, handle comm, void *status) {
    return take_time();
}
DEFINE(Sendrecv, void *out, int count, handle type, int to, int tag, void *in, int room, handle wanted,
       int from, int wanted_tag, handle comm, void *status) {
    return take_time();
}
DEFINE(Allreduce, void *out, void *in, int count, handle type, int op, handle comm) { return take_time(); }
#endif
