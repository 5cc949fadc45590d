/* Gets two arrays through two layers of wrappers, and two more from a function that only has such a name. */
#include <stdlib.h>
#include <string.h>

#include "spin.h"

enum { WORDS = 1 << 20 };

static long *third, *fourth;

KEPT void *xmalloc(size_t bytes) { return malloc(bytes) ?: (abort(), NULL); }

KEPT void *zalloc(size_t words) { return memset(xmalloc(words * sizeof(long)), 0, words * sizeof(long)); }

KEPT void allocate_grids(void) {
    third = zalloc(WORDS);  /* the third array */
    fourth = zalloc(WORDS); /* the fourth array */
}

KEPT void update(volatile long *array) {
    for (long end = thread_ms() + 100; thread_ms() < end;)
        for (int at = 0; at < WORDS; at += 8) array[at] += at;
}

int main(void) {
    long *first = zalloc(WORDS);   /* the first array */
    long *second = xmalloc(8 * WORDS); /* the second array */
    allocate_grids();
    update(first), update(memset(second, 1, 8 * WORDS)), update(third), update(fourth);
    STAY();
}
