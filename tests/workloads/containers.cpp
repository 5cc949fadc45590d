// Reads two blocks that the C++ library allocates.
#include <unistd.h>
#include <vector>
#include "spin.h"

constexpr long WORDS = 1 << 20;

// Unoptimised, it would spend its time on the stack.
__attribute__((optimize("O2"))) KEPT void reader(const volatile long *words) {
    for (long end = thread_ms() + 150; thread_ms() < end;)
        for (long i = 0; i < WORDS; i += 8) (void)words[i];
}

int main() {
    long *array = new long[WORDS]();
    std::vector<long> vector(WORDS, 1);
    reader(array);
    reader(vector.data());
    usleep(200000);
    delete[] array;
}
