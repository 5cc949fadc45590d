/* Two functions with the same code, which the compiler folds if they are static, and some linkers if not. */
static volatile long sink;

LINKAGE __attribute__((noinline)) long add_mass(long value) { return value * 3 + sink; }
LINKAGE __attribute__((noinline)) long add_heat(long value) { return value * 3 + sink; }

int main(void) {
    for (int i = 0; i < 10; i++) sink = add_mass(i);
    for (int i = 0; i < 3; i++) sink = add_heat(i);
    return 0;
}
