/* A library that calls one of its own exports, for parts_user.c. */
#include "spin.h"

static volatile int sink;

KEPT void part_inner(void) { sink++; }

KEPT void part_outer(void) {
    for (int i = 0; i < 3; i++) part_inner();
    STAY();
}
