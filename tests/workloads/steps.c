/* main calls step 1009 times, which spends its time on the global `cells`. */
enum { CELLS = 1 << 20, STRIDE = 16 };

volatile int cells[CELLS];

__attribute__((noipa)) void step(void) {
    for (int i = 0; i < CELLS; i += STRIDE) cells[i]++;
}

int main(void) {
    for (int i = 0; i < 1009; i++) step();
}
