/* `stacks WAY MS` spends that long in `burn`, which `enter` reaches in the way named. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "spin.h"

static int ms;

KEPT static void burn(void) { SPIN(ms); }

KEPT static int compare(const void *left, const void *right) {
    static int calls;
    if (calls++ == 0) burn();
    return *(const int *)left - *(const int *)right;
}

KEPT static void handle(int number) {
    burn();
    STAY();
}

KEPT static void descend(int depth) {
    volatile char ballast[1024];
    ballast[0] = 0;
    if (depth > 0) descend(depth - 1);
    else burn();
    (void)ballast[0];
}

KEPT static void read_zeros(void) {
    static char zeros[1 << 20];
    int file = open("/dev/zero", O_RDONLY);
    for (long end = thread_ms() + ms; thread_ms() < end;)
        if (read(file, zeros, sizeof zeros) < 0) abort();
}

/* The handler's stack lies in the heap, or above the frames that the signal interrupts. */
KEPT static void raise_elsewhere(int is_local) {
    char local[1 << 16];
    sigaltstack(&(stack_t){is_local ? local : malloc(sizeof local), 0, sizeof local}, 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_ONSTACK}, 0);
    raise(SIGUSR1);
    STAY();
}

KEPT static void enter(const char *way) {
    int numbers[64] = {0};
    signal(SIGUSR1, handle);
    if (!strcmp(way, "direct")) burn();
    if (!strcmp(way, "qsort")) qsort(numbers, 64, sizeof *numbers, compare);
    if (!strcmp(way, "signal")) raise(SIGUSR1);
    if (!strcmp(way, "heap") || !strcmp(way, "local")) raise_elsewhere(!strcmp(way, "local"));
    if (!strcmp(way, "deep")) descend(30);
    if (!strcmp(way, "kernel")) read_zeros();
    STAY();
}

int main(int argc, char **argv) {
    ms = atoi(argv[2]);
    enter(argv[1]);
    return 0;
}
