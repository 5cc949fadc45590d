/* Looks up a big table at random. The instruction after the load belongs to another line. */
#include <stdlib.h>
#include <string.h>

#include "spin.h"

enum { WORDS = 1 << 24 };

KEPT long look_up(const volatile long *table, unsigned long state) {
    for (int turn = 0; turn < 100000; turn++) {
        long found = table[state >> 40]; /* the stalling load */
        state = (state ^ found) * 6364136223846793005UL + 1;
    }
    return state;
}

int main(void) {
    long *table = memset(malloc(WORDS * sizeof *table), 1, WORDS * sizeof *table), state = 1;
    for (long end = thread_ms() + 400; thread_ms() < end;) state = look_up(table, state);
}
