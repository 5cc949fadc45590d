/* `kernels LOOP KIB` runs one loop over arrays of that size each. */
#include <stdlib.h>
#include <string.h>
#include "spin.h"

KEPT void triad(double *a, const double *b, const double *c, long n) {
    for (long i = 0; i < n; i++) a[i] = b[i] + 3 * c[i]; /* the triad */
}

KEPT unsigned long look_up(const long *table, long n, unsigned long state) {
    for (int i = 0; i < 100000; i++) state = state * 6364136223846793005 + 1 + table[(state >> 30) & (n - 1)]; /* the look-up */
    return state;
}

/* It goes through the same arrays, but waits for its divisions. */
KEPT void divide(double *a, const double *b, long n) {
    double sum = 1;
    for (long i = 0; i < n; i++) {
        for (int k = 0; k < 4; k++) sum = 2 + 1 / sum;
        a[i] = sum += b[i];
    }
}

int main(int argc, char **argv) {
    long bytes = atol(argv[2]) << 10, n = bytes / 8, rounds = 1 + (1 << 20) / n;
    double *a = malloc(bytes); /* the first array */
    double *b = malloc(bytes); /* the second array */
    double *c = malloc(bytes); /* the third array */
    memset(a, 1, bytes), memset(b, 1, bytes), memset(c, 1, bytes);
    /* The loop takes most of the time, however slow the page faults were. */
    for (unsigned long state = 1, end = 3 * thread_ms() + 700; thread_ms() < end;)
        if (!strcmp(argv[1], "look_up")) state = look_up((long *)a, n, state);
        else
            for (long round = 0; round < rounds; round++)
                if (!strcmp(argv[1], "triad")) triad(a, b, c, n);
                else divide(a, b, n);
    return 0;
}
