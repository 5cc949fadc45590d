/* As much of MPI as ring.c uses, in one of three shapes:
 *
 * -DSPLIT     Handles are pointers to objects that a second library has, as in Open MPI 6.
 * -DSTANDARD  Handles are the constants of the standard ABI, or else pointers.
 * otherwise   Handles are small integers.
 */
#pragma once

struct object { long name, size, rank, is_inter; };

#if defined SPLIT
typedef struct object *handle;
extern struct object ompi_mpi_comm_world, ompi_mpi_double;
#define MPI_COMM_WORLD (&ompi_mpi_comm_world)
#define MPI_DOUBLE (&ompi_mpi_double)
#elif defined STANDARD
typedef long handle;
#define MPI_COMM_WORLD 0x101
#define MPI_DOUBLE 0x214
#else
typedef int handle;
#define MPI_COMM_WORLD 1
#define MPI_DOUBLE 2
#endif

typedef handle MPI_Comm, MPI_Datatype, MPI_Request;
enum { MPI_SUCCESS, MPI_SUM };
#define MPI_STATUS_IGNORE 0

int MPI_Init(int *, char ***), MPI_Finalize(void), MPI_Barrier(handle), MPI_Wait(handle *, void *);
int MPI_Comm_rank(handle, int *), MPI_Comm_size(handle, int *);
int MPI_Type_vector(int, int, int, handle, handle *), MPI_Type_commit(handle *), MPI_Type_free(handle *);
int MPI_Isend(void *, int, handle, int, int, handle, handle *);
int MPI_Recv(void *, int, handle, int, int, handle, void *);
int MPI_Sendrecv(void *, int, handle, int, int, void *, int, handle, int, int, handle, void *);
int MPI_Allreduce(void *, void *, int, handle, int, handle);
