/* A 32-bit program that needs no C library. It spins for a moment, prints, and exits with 42. */
void _start(void) {
    static const char text[] = "the end\n";
    int result;
    for (volatile int turn = 0; turn < 150000000; turn = turn + 1) continue;
    __asm__ volatile("int $0x80" : "=a"(result) : "a"(4), "b"(1), "c"(text), "d"(8) : "memory");
    __asm__ volatile("int $0x80" : : "a"(1), "b"(result == 8 ? 42 : 1));
}
