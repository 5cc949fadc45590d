/* Calls `hot` as often as the argument says, and `calm` 101 times from start to end.
   With "spread", it calls `hot` 1,000 times from each of 10,000 sites instead. */
#include <stdlib.h>
#include <string.h>
#include "spin.h"

#define TEN(what) what what what what what what what what what what

KEPT void hot(void) { STAY(); }
KEPT void calm(void) { STAY(); }

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "spread"))
        for (int round = 0; round < 1000; round++) { TEN(TEN(TEN(TEN(hot();)))) }
    long calls = atol(argv[1]), made = 0;
    for (int round = 1; round <= 101; round++) {
        for (; made < calls * round / 101; made++) hot();
        calm();
    }
    return 0;
}
