// Leaves functions in ways that a return probe does not survive. The argument names the way.
#include <csetjmp>
#include <string>
#include <ucontext.h>
#include "spin.h"

static volatile int sink;
static std::jmp_buf landing;
static ucontext_t scheduler, contexts[2];

extern "C" {
KEPT void landed() { sink = sink + 1; }
KEPT void thrower() { throw 1; }
KEPT void jumper() { std::longjmp(landing, 1); }
KEPT void yield(int self) { swapcontext(&contexts[self], &scheduler); }

KEPT void passed(void (*leave)()) {
    leave();
    STAY();
}

KEPT void exceptions() {
    for (int i = 0; i < 101; i++) {
        try {
            passed(thrower);
        } catch (int) {
            landed();
        }
    }
}

KEPT void long_jumps() {
    for (volatile int i = 0; i < 103; i = i + 1) {
        if (setjmp(landing)) landed();
        else passed(jumper);
    }
}

KEPT void coroutine(int self) {
    for (;;) {
        landed();
        yield(self);
    }
}

KEPT void coroutines() {
    static char stacks[2][1 << 16];
    for (int i = 0; i < 2; i++) {
        getcontext(&contexts[i]);
        contexts[i].uc_stack = {stacks[i], 0, sizeof stacks[i]};
        makecontext(&contexts[i], reinterpret_cast<void (*)()>(coroutine), 1, i);
    }
    for (int i = 0; i < 107; i++) swapcontext(&scheduler, &contexts[i % 2]);
}

KEPT void descend(int depth) {
    if (depth > 0) descend(depth - 1);
    else landed();
    STAY();
}
}

int main(int, char **argv) {
    std::string way = argv[1];
    if (way == "exceptions") exceptions();
    if (way == "long_jumps") long_jumps();
    if (way == "coroutines") coroutines();
    if (way == "recursion") descend(10000);
    return 0;
}
