// Uses four vectors after a large temporary, whose room an allocator keeps for later blocks.
#include <vector>
#include "spin.h"

using Vector = std::vector<long>;
constexpr long WORDS = 1 << 19;

#define SWEEP(name) \
    extern "C" KEPT void name(const Vector &vector) { \
        const volatile long *first = vector.data(), *last = first + vector.size(); \
        for (long end = thread_ms() + 100; thread_ms() < end;) \
            for (int pass = 0; pass < 16; pass++) \
                for (auto at = first; at < last; at += 32) (void)at[0], (void)at[8], (void)at[16], (void)at[24]; \
    }

SWEEP(read_temporary)
SWEEP(read_first)
SWEEP(read_second)
SWEEP(read_grown)
SWEEP(read_other_grown)

int main() {
    read_temporary(Vector(6 * WORDS, 1)); // the temporary
    Vector first(WORDS, 2);               // the first
    Vector second(WORDS, 3);              // the second
    Vector grown, other_grown;
    for (long i = 0; i < WORDS; i++) {
        grown.push_back(i);       // the grown
        other_grown.push_back(i); // the other grown
    }
    read_first(first), read_second(second), read_grown(grown), read_other_grown(other_grown);
}
