/* `sharing FIRST SECOND`: two threads count in these words of `counters`, 8 to a cache line.
 * ATOMIC makes an increment one instruction, where PLAIN has a load and a store. */
#include <pthread.h>
#include <stdlib.h>
#include "spin.h"

_Alignas(128) volatile long counters[32];

KEPT void *count(void *word) {
    volatile long *counter = &counters[atoi(word)];
    for (long end = thread_ms() + 400; thread_ms() < end;)
        for (int i = 0; i < 100000; i++)
#ifdef ATOMIC
            __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED); /* as ATOMIC */
#else
            ++*counter; /* as PLAIN */
#endif
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, count, argv[i + 1]);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}
