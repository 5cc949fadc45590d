#pragma once
#include "ledger.h"

/* Each copy has an address of its own, but all have this line, so they are one site. */
__attribute__((always_inline)) static inline void share(int *values, int count) {
    SENT(4 * count, Bcast, values, count, MPI_INT, 0, WORLD);
}
