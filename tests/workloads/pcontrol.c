/* Turns profiling off and on, and resets it. Run it on 2 ranks.
 *
 * Each rank prints its number, and the least and the most that its app time can be.
 */
#include "clock.h"
#include "ledger.h"

enum { OFF = 0, ON = 1, RESET = 2, ALSO_ON = 7, PAUSE_US = 100000 };

static long least, most;

#define PROFILED(level, ...) \
    do {                     \
        most -= now_ns();    \
        MPI_Pcontrol(level); \
        least -= now_ns();   \
        usleep(PAUSE_US);    \
        __VA_ARGS__;         \
        least += now_ns();   \
        MPI_Pcontrol(OFF);   \
        most += now_ns();    \
    } while (0)

__attribute__((noipa)) static void unprofiled(void) {
    int found;
    REPEAT(3) MPI_Barrier(WORLD);
    MPI_Iprobe(0, 0, WORLD, &found, MPI_STATUS_IGNORE);
    usleep(PAUSE_US);
}

int main(int argc, char **argv) {
    int value = 0;
    MPI_Init(&argc, &argv);
    unprofiled();
    PROFILED(RESET, REPEAT(5) SENT(4, Bcast, &value, 1, MPI_INT, 0, WORLD));
    unprofiled();
    PROFILED(ON, REPEAT(7) CALL(Barrier, WORLD));
    /* The switch is each rank's own. */
    if (world_rank() == 1) PROFILED(ALSO_ON, REPEAT(11) CALL(Barrier, WORLD));
    else REPEAT(11) MPI_Barrier(WORLD);
    printf("%d %ld %ld\n", world_rank(), least, most);
    return MPI_Finalize();
}
