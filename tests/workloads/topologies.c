/* Neighbourhood collectives on each kind of topology. Run it on 3 ranks. */
#include "ledger.h"

static int out[256], in[256], rank;
/* There are more counts than any rank has neighbours. */
static const int sevens[] = {7, 7, 7, 7, 7, 7}, places[] = {0, 32, 64, 96, 128, 160};

#define SPREAD(neighbours, comm)                                                                  \
    SENT(28 * (neighbours), Neighbor_alltoallv, out, sevens, places, MPI_INT, in, sevens, places, \
         MPI_INT, comm)

static void ring(void) {
    const int counts[] = {3, 5, 1000}, mirrored[] = {5, 3};
    const MPI_Aint offsets[] = {0, 128};
    const MPI_Datatype types[] = {MPI_SHORT, MPI_DOUBLE};
    const MPI_Datatype mirrored_types[] = {MPI_DOUBLE, MPI_SHORT};
    MPI_Comm comm;
    MPI_Request request;
    CALL(Cart_create, WORLD, 1, (int[]){3}, (int[]){1}, 0, &comm);
    REPEAT(3) SENT(44, Neighbor_allgather, out, 11, MPI_INT, in, 11, MPI_INT, comm);
    REPEAT(2) SENT(52, Neighbor_alltoall, out, 13, MPI_INT, in, 13, MPI_INT, comm);
    SENT(28, Neighbor_allgatherv, out, 7, MPI_INT, in, sevens, places, MPI_INT, comm);
    SENT(6 + 40, Neighbor_alltoallw, out, counts, offsets, types, in, mirrored, offsets,
         mirrored_types, comm);
    SENT(32, Ineighbor_alltoallv, out, counts, places, MPI_INT, in, mirrored, places, MPI_INT, comm,
         &request);
    CALL(Wait, &request, MPI_STATUS_IGNORE);
    CALL(Comm_free, &comm);
}

/* Past the edge of a grid, the neighbour is MPI_PROC_NULL. */
static void open_grid(void) {
    const int neighbours = rank == 1 ? 2 : 1;
    MPI_Comm grid, copy, line;
    CALL(Cart_create, WORLD, 2, (int[]){1, 3}, (int[]){0, 0}, 0, &grid);
    CALL(Comm_dup, grid, &copy);
    CALL(Cart_sub, grid, (int[]){0, 1}, &line);
    SPREAD(neighbours, grid);
    SPREAD(neighbours, copy);
    SPREAD(neighbours, line);
    CALL(Comm_free, &line);
    CALL(Comm_free, &copy);
    CALL(Comm_free, &grid);
}

static void star(void) {
    MPI_Comm comm;
    CALL(Graph_create, WORLD, 3, (int[]){2, 3, 4}, (int[]){1, 2, 0, 0}, 0, &comm);
    SPREAD(rank == 0 ? 2 : 1, comm);
    CALL(Comm_free, &comm);
}

/* Each rank sends to those above it, so the degrees in and out differ. */
static void directed(void) {
    const int ranks[] = {0, 1, 2}, weights[] = {1, 1, 1}, above = 2 - rank;
    MPI_Comm comm;
    CALL(Dist_graph_create_adjacent, WORLD, rank, ranks, weights, above, ranks + rank + 1, weights,
         MPI_INFO_NULL, 0, &comm);
    SPREAD(above, comm);
    CALL(Comm_free, &comm);

    /* Here each rank sends to those below it, and rank 0 alone describes the graph. */
    int sources, destinations, weighted;
    CALL(Dist_graph_create, WORLD, rank == 0 ? 2 : 0, (int[]){1, 2}, (int[]){1, 2},
         (int[]){0, 0, 1}, weights, MPI_INFO_NULL, 0, &comm);
    MPI_Dist_graph_neighbors_count(comm, &sources, &destinations, &weighted);
    SPREAD(rank, comm);
    CALL(Comm_free, &comm);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rank = world_rank();
    ring();
    open_grid();
    star();
    directed();
    return MPI_Finalize();
}
