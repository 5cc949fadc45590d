/* Calls `hot` as often as the argument says, and `calm` 101 times from start to end. */
#include <stdlib.h>
#include "spin.h"

KEPT void hot(void) { STAY(); }
KEPT void calm(void) { STAY(); }

int main(int argc, char **argv) {
    long calls = atol(argv[1]), made = 0;
    for (int round = 1; round <= 101; round++) {
        for (; made < calls * round / 101; made++) hot();
        calm();
    }
    return 0;
}
