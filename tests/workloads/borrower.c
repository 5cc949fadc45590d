/* Runs code from the file on descriptor 3, at the offset that the argument gives in hex. */
#include <stdlib.h>
#include <sys/mman.h>
#include "spin.h"

int main(int argc, char **argv) {
    char *code = mmap(NULL, 1 << 16, PROT_READ | PROT_EXEC, MAP_PRIVATE, 3, 0);
    if (code == MAP_FAILED) return 1;
    for (long end = thread_ms() + 80; thread_ms() < end;)
        ((void (*)(void))(code + strtol(argv[1], NULL, 16)))();
    return 0;
}
