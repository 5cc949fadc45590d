/* glibc's realloc of a null pointer ends in a jump to malloc, which inherits its return address. */
#include <stdlib.h>

static void *volatile none, *volatile block;

int main(void) {
    for (int i = 0; i < 9; i++) {
        block = realloc(none, 1 << 20);
        free(block);
    }
    return 0;
}
