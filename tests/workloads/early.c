/* A library or a program whose code runs before `main`: in an ifunc's resolver, and in a constructor. */
#include "spin.h"

static volatile int sink;

KEPT static void note(void) { sink++; }

static void implementation(void) {}

KEPT static void (*resolve(void))(void) {
    note();
    return implementation;
}

static void chosen(void) __attribute__((ifunc("resolve")));

KEPT __attribute__((constructor)) static void construct(void) {
    for (int i = 0; i < 3; i++) note();
    chosen();
    STAY();
}

#ifdef PROGRAM
int main(void) { return 0; }
#endif
