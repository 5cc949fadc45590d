/* `counted_calls THREADS CALLS` prints what one call of `counted` takes while all threads make them. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "spin.h"

static long calls;
static pthread_barrier_t start;
static __thread volatile long sink;

KEPT void counted(long value) {
    sink = value;
    sink = sink + 3;
}

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void *work(void *result) {
    pthread_barrier_wait(&start);
    double start_ns = now_ns();
    for (long call = 0; call < calls; call++) counted(call);
    *(double *)result = (now_ns() - start_ns) / calls;
    return NULL;
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]);
    pthread_t threads[count];
    double each_ns[count], sum_ns = 0;
    calls = atol(argv[2]);
    pthread_barrier_init(&start, NULL, count);
    for (int at = 0; at < count; at++) pthread_create(&threads[at], NULL, work, &each_ns[at]);
    for (int at = 0; at < count; at++) pthread_join(threads[at], NULL), sum_ns += each_ns[at];
    printf("ns a call %.3f\n", sum_ns / count);
}
