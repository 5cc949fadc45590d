// Leaves MPI calls by other ways than a return, and looks at what a call may not change.
//
// Run it on 2 ranks. Each makes `ready.RANK` and waits for the file `go`. It then writes a line for
// each detour to `seen.RANK`, makes `done.RANK` and waits for `stop`. Each detour has an operation
// of its own, so that a profile tells them apart.
#include <execinfo.h>
#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <ucontext.h>

#include <algorithm>
#include <cerrno>
#include <csetjmp>

#include "cues.h"
#include "spin.h"

#define WORLD MPI_COMM_WORLD

static FILE *seen;
static int value;

// A finished request. The call that completes it runs `action` inside the library.
static MPI_Request request_that_runs(void (*action)()) {
    auto query = [](void *action, MPI_Status *status) {
        reinterpret_cast<void (*)()>(action)();
        status->MPI_ERROR = MPI_SUCCESS;
        return MPI_Status_set_cancelled(status, 0);
    };
    auto release = [](void *) { return 0; };
    auto cancel = [](void *, int) { return 0; };
    MPI_Request request;
    MPI_Grequest_start(query, release, cancel, reinterpret_cast<void *>(action), &request);
    MPI_Grequest_complete(request);
    return request;
}

// A communicator of this rank alone, whose errors go to `handler`.
static MPI_Comm handled_by(MPI_Comm_errhandler_function *handler) {
    MPI_Errhandler handle;
    MPI_Comm_create_errhandler(handler, &handle);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handle);
    return MPI_COMM_SELF;
}

// This comes first, so that its call is the one that loads the agent of an attached recording.
static void keep_errno() {
    int kept = 0;
    for (int turn = 0; turn < 1009; turn++) {
        errno = 5000 + turn;
        MPI_Recv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
        kept += errno == 5000 + turn;
    }
    MPI_Status status;
    MPI_Request request = request_that_runs([] { errno = EDOM; });
    int count, index;
    MPI_Waitsome(1, &request, &count, &index, &status);
    fprintf(seen, "errno: kept %d times, passed on %d\n", kept, errno == EDOM);
}

static ucontext_t scheduler, fibers[2];
static int current, returns[2], strays;

// Each instance has code of its own to return to.
template <int own> KEPT static void run_fiber() {
    for (int turn = 0; turn < 11; turn++) {
        MPI_Status status;
        MPI_Request request = request_that_runs([] { swapcontext(&fibers[current], &scheduler); });
        MPI_Wait(&request, &status);
        returns[own]++;
        strays += current != own;
    }
}

static void switch_fibers() {
    static char stacks[2][1 << 18];
    for (int each = 0; each < 2; each++) {
        getcontext(&fibers[each]);
        fibers[each].uc_stack = {stacks[each], 0, sizeof stacks[each]};
        fibers[each].uc_link = &scheduler;
        makecontext(&fibers[each], each ? run_fiber<1> : run_fiber<0>, 0);
    }
    for (int turn = 0; turn < 2 * (11 + 1); turn++) {
        current = turn % 2;
        swapcontext(&scheduler, &fibers[current]);
    }
    fprintf(seen, "fibers: %d and %d returns, %d astray\n", returns[0], returns[1], strays);
}

static void throw_the_code(MPI_Comm *, int *code, ...) { throw *code; }

static void throw_from_a_handler() {
    MPI_Comm comm = handled_by(throw_the_code);
    int caught = 0;
    for (int turn = 0; turn < 3; turn++) {
        try {
            MPI_Send(&value, 1, MPI_INT, 99, 0, comm);
        } catch (int) {
            caught++;
        }
    }
    fprintf(seen, "handler: %d caught\n", caught);
}

// Two ranks exchange their values, and then both apply the operator.
static void throw_from_an_operator() {
    MPI_Op op;
    MPI_Op_create([](void *, void *, int *count, MPI_Datatype *) { throw *count; }, 1, &op);
    int caught = 0, sum;
    for (int turn = 0; turn < 5; turn++) {
        try {
            MPI_Allreduce(&value, &sum, 1, MPI_INT, op, WORLD);
        } catch (int) {
            caught++;
        }
    }
    fprintf(seen, "operator: %d caught\n", caught);
}

// These calls lie deeper in the stack than the one that was left, and yet are not inside it.
KEPT static void call_from_below(int levels) {
    volatile char ballast[512];
    ballast[0] = 0;
    if (levels > 0) call_from_below(levels - 1);
    MPI_Bcast(&value, 1, MPI_INT, ballast[0], WORLD);
    STAY();
}

static jmp_buf landing;

static void jump_to_the_landing(MPI_Comm *, int *, ...) { longjmp(landing, 1); }

static void jump_out() {
    static int landed;
    MPI_Comm comm = handled_by(jump_to_the_landing);
    for (volatile int turn = 0; turn < 7; turn = turn + 1) {
        if (setjmp(landing) == 0) MPI_Ssend(&value, 1, MPI_INT, 99, 0, comm);
        else landed++;
        call_from_below(2);
    }
    fprintf(seen, "longjmp: %d landed\n", landed);
}

KEPT static void walk_the_stack() {
    static void *frames[64];
    static int depth;
    MPI_Status status;
    MPI_Request request = request_that_runs([] { depth = backtrace(frames, 64); });
    int index;
    MPI_Waitany(1, &request, &index, &status);
    long found = std::count(frames, frames + depth, __builtin_return_address(0));
    fprintf(seen, "backtrace: main found %ld\n", found);
}

static sem_t is_inside;
static int destructed;

static void *block_in_mpi(void *) {
    struct Guard {
        ~Guard() { destructed++; }
    } guard;
    MPI_Status status;
    MPI_Request request = request_that_runs([] {
        for (sem_post(&is_inside);;) pause();
    });
    MPI_Waitall(1, &request, &status);
    return nullptr;
}

static void cancel_a_thread() {
    pthread_t thread;
    void *result;
    sem_init(&is_inside, 0, 0);
    pthread_create(&thread, nullptr, block_in_mpi, nullptr);
    while (sem_wait(&is_inside)) {}
    pthread_cancel(thread);
    pthread_join(thread, &result);
    fprintf(seen, "cancel: cancelled %d, destructed %d\n", result == PTHREAD_CANCELED, destructed);
}

int main(int argc, char **argv) {
    int level, rank;
    char name[32];
    // At a higher level the library would take locks, which a detour would leave taken.
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);
    MPI_Comm_rank(WORLD, &rank);
    snprintf(name, sizeof name, "seen.%d", rank);
    seen = fopen(name, "w");
    setlinebuf(seen);
    announce("ready", rank);
    await_file("go");
    keep_errno();
    switch_fibers();
    throw_from_a_handler();
    throw_from_an_operator();
    jump_out();
    walk_the_stack();
    cancel_a_thread();
    announce("done", rank);
    await_file("stop");
    return MPI_Finalize();
}
