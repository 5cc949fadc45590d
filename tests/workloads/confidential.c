/* Spends its time in a function whose name others must not learn. */
#include <sys/wait.h>
#include <unistd.h>
#include "spin.h"

KEPT void secret_formula(void) {
    for (volatile int turn = 0; turn < 30000000; turn = turn + 1) {}
}

int main(void) {
    if (fork() > 0) wait(NULL);
    secret_formula();
    return 0;
}
