/* A tool to preload, which is a second opinion on a program whose source the tests do not have.
 *
 * Each rank writes a file `tally.RANK`, with a line for each operation: its name, its calls, and
 * the bytes that it sent.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define OPERATIONS(EACH) \
    EACH(Send) EACH(Irecv) EACH(Wait) EACH(Sendrecv) EACH(Allreduce) EACH(Bcast) EACH(Barrier) \
    EACH(Reduce) EACH(Scan)

#define DECLARE(op) static struct tally op;
#define PRINT(op) fprintf(file, #op " %ld %ld\n", op.calls, op.bytes);

struct tally {
    long calls, bytes;
};

OPERATIONS(DECLARE)

static void add(struct tally *tally, int count, MPI_Datatype type) {
    int size;
    PMPI_Type_size(type, &size);
    tally->calls++;
    tally->bytes += (long)count * size;
}

int MPI_Send(const void *out, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
    add(&Send, to == MPI_PROC_NULL ? 0 : count, type);
    return PMPI_Send(out, count, type, to, tag, comm);
}

int MPI_Irecv(void *in, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
              MPI_Request *request) {
    Irecv.calls++;
    return PMPI_Irecv(in, count, type, from, tag, comm, request);
}

int MPI_Wait(MPI_Request *request, MPI_Status *status) {
    Wait.calls++;
    return PMPI_Wait(request, status);
}

int MPI_Sendrecv(const void *out, int count, MPI_Datatype type, int to, int tag, void *in,
                 int in_count, MPI_Datatype in_type, int from, int in_tag, MPI_Comm comm,
                 MPI_Status *status) {
    add(&Sendrecv, to == MPI_PROC_NULL ? 0 : count, type);
    return PMPI_Sendrecv(out, count, type, to, tag, in, in_count, in_type, from, in_tag, comm, status);
}

int MPI_Allreduce(const void *out, void *in, int count, MPI_Datatype type, MPI_Op op,
                  MPI_Comm comm) {
    add(&Allreduce, count, type);
    return PMPI_Allreduce(out, in, count, type, op, comm);
}

int MPI_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm) {
    add(&Bcast, count, type);
    return PMPI_Bcast(buffer, count, type, root, comm);
}

int MPI_Barrier(MPI_Comm comm) {
    Barrier.calls++;
    return PMPI_Barrier(comm);
}

int MPI_Reduce(const void *out, void *in, int count, MPI_Datatype type, MPI_Op op, int root,
               MPI_Comm comm) {
    add(&Reduce, count, type);
    return PMPI_Reduce(out, in, count, type, op, root, comm);
}

int MPI_Scan(const void *out, void *in, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    add(&Scan, count, type);
    return PMPI_Scan(out, in, count, type, op, comm);
}

int MPI_Finalize(void) {
    char name[32];
    int rank;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    snprintf(name, sizeof name, "tally.%d", rank);
    FILE *file = fopen(name, "w");
    if (!file) abort();
    OPERATIONS(PRINT)
    fclose(file);
    return PMPI_Finalize();
}
