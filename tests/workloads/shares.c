/* Spends a second of CPU time in known shares. Prints its pid, its child's, and a thread's id. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include "spin.h"

static pid_t helper_id;

static inline __attribute__((always_inline)) void inlined(void) { SPIN(100); }

KEPT void inner(void) {
    SPIN(300); /* the long line */
    inlined(); /* the inlined call */
}

KEPT void outer(void) {
    SPIN(100);
    inner(); /* the outer call */
    STAY();
}

KEPT void *in_thread(void *unused) {
    prctl(PR_SET_NAME, "helper");
    helper_id = gettid();
    SPIN(200);
    return unused;
}

KEPT void in_child(void) {
    prctl(PR_SET_NAME, "offspring");
    SPIN(300);
}

KEPT void asleep(void) {
    usleep(200000);
    STAY();
}

int main(void) {
    pid_t child = fork();
    if (child == 0) {
        in_child();
        return 0;
    }
    waitpid(child, NULL, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    outer();
    asleep();
    printf("%d %d %d\n", getpid(), child, helper_id);
    return 0;
}
