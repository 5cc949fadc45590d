/* One call, reached along two paths, through frames that are hard to walk. */
#include <alloca.h>
#include <mpi.h>

#define FRAME __attribute__((noipa)) static void

static volatile int after;

FRAME use(void *memory) {
    (void)memory;
}

FRAME meet(void) {
    MPI_Barrier(MPI_COMM_WORLD); /* in meet */
    after++;
}

FRAME of_any_size(int bytes) {
    use(alloca(bytes));
    meet(); /* in of_any_size */
    after++;
}

/* GCC keeps the address of such a frame in memory. */
FRAME realigned(int bytes) {
    _Alignas(64) char wide[64];
    use(wide);
    use(alloca(bytes));
    of_any_size(bytes); /* in realigned */
    after++;
}

FRAME large(void) {
    char table[300000];
    use(table);
    meet(); /* in large */
    after++;
}

FRAME descend(int levels) {
    if (levels > 0) descend(levels - 1); /* in descend */
    else large(); /* at the bottom */
    after++;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    for (after = 0; after < 3 * 5;) realigned(16 + after * 48); /* in main */
    for (after = 0; after < 13 * 7;) descend(10);
    return MPI_Finalize();
}
