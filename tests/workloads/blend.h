/* A loop that is inlined into its caller. */
#pragma once

static inline __attribute__((always_inline)) double blend(double value, long turns) {
    for (long turn = 0; turn < turns; turn++) value = value * 1.0000001 + 0.5; /* hot */
    return value;
}
