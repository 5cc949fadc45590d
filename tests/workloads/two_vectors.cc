// Two vectors whose allocations differ only in the lines of `main` that they are inlined into.
#include <vector>

volatile double sink;

int main() {
    std::vector<double> first(2000000, 1.0);
    std::vector<double> second(2000000, 2.0);
    for (int round = 0; round < 20; round++)
        for (long index = 0; index < 2000000; index += 8) sink = first[index] + second[index];
}
