// Calls two overloads of a function in a namespace, 7 and 3 times.
#include "spin.h"

namespace grid {
KEPT void halo(int ms) { SPIN(ms); }
KEPT void halo(double) { STAY(); }

KEPT void sweep() {
    for (int i = 0; i < 7; i++) halo(20);
    for (int i = 0; i < 3; i++) halo(0.5);
    STAY();
}
}

int main() {
    grid::sweep();
    return 0;
}
