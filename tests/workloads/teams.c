/* An OpenMP program with the habit that its argument names: "openmp_imbalance", "serial" or "even". */
#include <omp.h>
#include <string.h>

#include "spin.h"

KEPT void alone(void) { SPIN(30); } /* the serial line */

KEPT void work(int ms) { SPIN(ms); }

int main(int argc, char **argv) {
    int is_uneven = !strcmp(argv[1], "openmp_imbalance");
    for (int step = 0; step < 20; step++) {
        if (!strcmp(argv[1], "serial")) alone();
#pragma omp parallel num_threads(2)
        {
            work(is_uneven && omp_get_thread_num() == 0 ? 40 : 10); /* the openmp_imbalance line */
            STAY();
        }
    }
}
