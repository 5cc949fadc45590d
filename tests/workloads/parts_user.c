/* Calls into parts.c, and an ifunc of libc. */
#include <string.h>
#include "spin.h"

void part_outer(void);

KEPT void part_of_the_program(void) { STAY(); }
KEPT size_t measure(const char *text) { return strlen(text) + 1; }

int main(int argc, char **argv) {
    for (int i = 0; i < 7; i++) part_outer();
    for (int i = 0; i < 11; i++) measure(argv[0]);
    part_of_the_program();
    return 0;
}
