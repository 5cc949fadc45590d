/* Calls through pointers, some of which go on with a tail call. */
#include "spin.h"

static volatile int sink;

KEPT int plain(int value) { return sink += value; }
KEPT int hidden(int value) { return sink -= value; }
KEPT int always(int value) { return hidden(value + 1); }

KEPT int public(int value) { return sink ^= value; }
KEPT int sometimes(int value) { return value % 4 ? value : public(value); }

KEPT int last(int value) { return sink |= value; }
static int (*volatile next)(int) = last;
KEPT int relay(int value) { return next(value + 1); }

KEPT int chooses(int value) {
    switch (value % 7) {
    case 0: sink += 3; break;
    case 1: sink ^= 5; break;
    case 2: sink *= 7; break;
    case 3: sink -= 9; break;
    case 4: sink |= 1; break;
    case 5: sink &= 6; break;
    }
    return 1;
}

#define CALLER(name) \
    KEPT void name(int (*function)(int), int times) { \
        while (times--) function(times); \
        STAY(); \
    }
CALLER(ordinary)
CALLER(certain)
CALLER(mixed)
CALLER(relayed)

int main(void) {
    ordinary(plain, 11), ordinary(chooses, 13);
    certain(always, 17);
    mixed(sometimes, 20), mixed(public, 23);
    relayed(relay, 29);
    return 0;
}
