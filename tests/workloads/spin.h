/* Uses up CPU time, so that a busy machine changes no function's share of the samples. */
#pragma once
#include <time.h>

/* A function that stays one function, under its own name. */
#define KEPT __attribute__((noipa))

/* A macro, so that the time belongs to the line that uses it. */
#define SPIN(ms) \
    for (long end = thread_ms() + (ms); thread_ms() < end;) \
        for (volatile int turn = 0; turn < 300000; turn = turn + 1) {}

/* After a call, keeps it from becoming a jump. */
#define STAY() __asm__ volatile("")

static inline long thread_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}
