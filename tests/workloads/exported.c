/* A little of everything that an export has room for. A comment names each line that a test wants. */
#include <stdlib.h>
#include <sys/prctl.h>
#include "spin.h"

enum { PAGE = 4096, PAGES = 8009 };

static volatile int sink;

static inline __attribute__((always_inline)) void inlined(void) { SPIN(60); }

KEPT void leaf(void) { sink++; }
KEPT void jumped_to(void) { SPIN(60); }
KEPT void forward(void) { jumped_to(); }

KEPT void inner(void) {
    SPIN(60);  /* the own line */
    inlined(); /* the inlined call */
}

KEPT void descend(int levels) {
    levels ? descend(levels - 1) : inner();
    STAY();
}

KEPT void fault(volatile char *block) {
    for (long page = 0; page < PAGES; page++) block[page * PAGE] = 1;
}

int main(void) {
    for (int i = 0; i < 1009; i++) leaf();
    for (int i = 0; i < 3; i++) leaf();
    descend(5);
    forward();
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    fault(malloc(PAGES * PAGE));
    return 0;
}
