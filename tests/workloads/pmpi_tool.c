/* A tool to preload, which wraps two functions and leaves a file `wrapped` if it was called. */
#include <fcntl.h>
#include <mpi.h>
#include <unistd.h>

static int leave_a_mark(int status) {
    close(creat("wrapped", 0644));
    return status;
}

int MPI_Barrier(MPI_Comm comm) { return leave_a_mark(PMPI_Barrier(comm)); }

int MPI_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm) {
    return leave_a_mark(PMPI_Bcast(buffer, count, type, root, comm));
}
