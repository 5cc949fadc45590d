/* No compiler takes every byte in a name, so the test overwrites these in the binary. */
#include <mpi.h>
#include "spin.h"

enum { WORDS = 1 << 20 };

volatile long object_placeholder_of_forty_letters_0001[WORDS];

#line 1 "/source_placeholder_of_forty_letters_0002"
KEPT void symbol_placeholder_of_forty_letters_0003(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    for (long end = thread_ms() + 70; thread_ms() < end;)
        for (long at = 0; at < WORDS; at += 8) object_placeholder_of_forty_letters_0001[at]++;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    for (int i = 0; i < 3; i++) symbol_placeholder_of_forty_letters_0003();
    return MPI_Finalize();
}
