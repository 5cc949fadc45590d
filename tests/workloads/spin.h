/* Uses up CPU time, so that a busy machine changes no function's share of the samples. */
#pragma once
#include <time.h>

/* A function that stays one function, under its own name. */
#define KEPT __attribute__((noipa))

/* A macro, so that the time belongs to the line that uses it. */
#define SPIN(ms) \
    for (long last = thread_ms(), end = last + (ms), turns = 0; (turns = next_round(turns, &last, end));) \
        for (volatile long turn = 0; turn < turns; turn = turn + 1) {}

/* After a call, keeps it from becoming a jump. */
#define STAY() __asm__ volatile("")

static inline long thread_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

/* Gives the turns that take about an eighth of the time left, or 0 at the end. The clock is read that
 * rarely because it is a system call, whose time is not the spinning function's own. */
static inline long next_round(long turns, long *last, long end) {
    long now = thread_ms(), more = turns * (end - now) / (8 * (now - *last + 1));
    *last = now;
    return now >= end ? 0 : more > 300000 ? more : 300000;
}
