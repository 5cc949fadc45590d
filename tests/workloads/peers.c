/* Sends through every kind of communicator. Run it on 4 ranks.
 *
 * For each message a rank prints its own world rank, the one that the library says the peer has, and
 * the bytes. The peer is -1 on an intercommunicator if the first argument is `unasked`. If that is `late`,
 * it makes some communicators, waits for the file `go`, and only uses those.
 */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include "cues.h"

#define WORLD MPI_COMM_WORLD

static int me, is_unasked;
static char out[4096], in[4096];

static void note(MPI_Comm comm, int peer, int bytes) {
    MPI_Group group, world;
    int inter, to = -1;
    MPI_Comm_test_inter(comm, &inter);
    if (inter) MPI_Comm_remote_group(comm, &group);
    else MPI_Comm_group(comm, &group);
    MPI_Comm_group(WORLD, &world);
    if (!inter || !is_unasked) MPI_Group_translate_ranks(group, 1, &peer, world, &to);
    printf("%d %d %d\n", me, to, bytes);
}

/* Each use has sizes of its own, so that no two mistakes cancel out. */
static void ring(MPI_Comm comm) {
    static int uses;
    int rank, size, bytes = 101 * ++uses + me;
    if (comm == MPI_COMM_NULL) return;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    int next = (rank + 1) % size, before = (rank + size - 1) % size;
    MPI_Sendrecv(out, bytes, MPI_CHAR, next, 0, in, sizeof in, MPI_CHAR, before, 0, comm,
                 MPI_STATUS_IGNORE);
    note(comm, next, bytes);

    MPI_Request requests[3];
    MPI_Recv_init(in, sizeof in, MPI_CHAR, next, 1, comm, &requests[0]);
    MPI_Send_init(out, bytes + 7, MPI_CHAR, before, 1, comm, &requests[1]);
    MPI_Send_init(out, 5, MPI_CHAR, MPI_PROC_NULL, 1, comm, &requests[2]);
    for (int turn = 0; turn < 3; turn++) {
        if (turn == 0) MPI_Startall(3, requests);
        else for (int each = 0; each < 3; each++) MPI_Start(&requests[each]);
        for (int each = 0; each < 3; each++) MPI_Wait(&requests[each], MPI_STATUS_IGNORE);
        note(comm, before, bytes + 7);
    }
    for (int each = 0; each < 3; each++) MPI_Request_free(&requests[each]);
}

/* The next constructor gets the same handle. */
static void use_up(MPI_Comm comm) {
    ring(comm);
    if (comm != MPI_COMM_NULL) MPI_Comm_free(&comm);
}

static int use_old_ones(void) {
    MPI_Comm backwards, half, inter, comm;
    MPI_Comm_split(WORLD, 0, -me, &backwards);
    MPI_Comm_split(backwards, me % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, me % 2 ? 2 : 3, 2, &inter);
    announce("ready", me);
    for (int go = 0; !go; usleep(20000)) {
        go = !access("go", F_OK);
        MPI_Bcast(&go, 1, MPI_INT, 0, WORLD);
    }
    ring(backwards), ring(inter), use_up(half);
    MPI_Comm_split(backwards, me / 2, 0, &comm), use_up(comm);
    return MPI_Finalize();
}

int main(int argc, char **argv) {
    MPI_Comm comm, backwards, half, grid, inter;
    MPI_Group world, some;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &me);
    const char *mode = argc > 1 ? argv[1] : "";
    is_unasked = !strcmp(mode, "unasked");
    if (!strcmp(mode, "late")) return use_old_ones();
    ring(WORLD);
    ring(MPI_COMM_SELF);
    MPI_Send(out, 9, MPI_CHAR, MPI_PROC_NULL, 0, WORLD);
    MPI_Comm_dup(WORLD, &comm), use_up(comm);
    MPI_Comm_split(WORLD, 0, -me, &backwards), ring(backwards);
    MPI_Comm_dup(backwards, &comm), use_up(comm);
    MPI_Comm_split(backwards, me % 2, 0, &half), ring(half);
    MPI_Comm_split(backwards, me / 2, 0, &comm), use_up(comm);
    MPI_Comm_split(WORLD, me == 1 ? MPI_UNDEFINED : 3, -me, &comm), use_up(comm);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, me ^ 1, MPI_INFO_NULL, &comm), use_up(comm);

    MPI_Cart_create(backwards, 2, (int[]){2, 2}, (int[]){1, 0}, 1, &grid), ring(grid);
    MPI_Cart_sub(grid, (int[]){1, 0}, &comm), use_up(comm);
    MPI_Cart_sub(grid, (int[]){0, 1}, &comm), use_up(comm);

    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 3, (int[]){3, 0, 2}, &some);
    MPI_Comm_create(WORLD, some, &comm), use_up(comm);
    comm = MPI_COMM_NULL;
    if (me != 1) MPI_Comm_create_group(WORLD, some, 0, &comm);
    use_up(comm);

    MPI_Intercomm_create(half, 0, WORLD, me % 2 ? 2 : 3, 2, &inter), ring(inter);
    MPI_Intercomm_merge(inter, me % 2, &comm), use_up(comm);
    return MPI_Finalize();
}
