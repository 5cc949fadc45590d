/* Calls in each of the ways that a compiler makes them, a prime number of times. */
#include <pthread.h>
#include "spin.h"

static volatile int sink;

KEPT void leaf(void) { sink++; }
KEPT void pointed_at(void) { sink++; }
KEPT void contended(void) { sink++; }
KEPT int jumped_to(int value) { return value + sink; }
KEPT int forward(int value) { return jumped_to(value + 1); }
KEPT __attribute__((cold)) void complain(void) { sink++; }

KEPT void branch(void) {
    for (int i = 0; i < 11; i++) leaf();
    STAY();
}

KEPT void dispatch(void (*function)(void)) {
    function();
    STAY();
}

KEPT int split(int value) {
    if (value % 10 == 0) {
        complain();
        sink += value;
        complain();
    }
    return sink + value;
}

/* With -Os, the loop starts at the first instruction. */
KEPT void drain(volatile int *left) {
    while (--*left > 0) {}
}

KEPT void *worker(void *unused) {
    for (int i = 0; i < 1009; i++) contended();
    return unused;
}

int main(void) {
    for (int i = 0; i < 3; i++) leaf(); /* the quiet line */
    for (int i = 0; i < 5; i++) leaf(); /* the busy line */
    for (int i = 0; i < 7; i++) branch();
    for (int i = 0; i < 13; i++) dispatch(pointed_at);
    for (int i = 0; i < 17; i++) forward(i);
    for (int i = 0; i < 19; i++) jumped_to(i);
    for (int i = 0; i < 23; i++) split(i);
    for (int i = 0; i < 29; i++) drain(&(int){5});
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, worker, NULL);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    return 0;
}
