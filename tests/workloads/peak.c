/* Fills 64 MiB, gives them back, and prints the most bytes that it has had resident. With an argument,
 * it then waits. */
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "cues.h"

enum { BYTES = 64 << 20 };

int main(int argc, char **argv) {
    struct rusage usage;
    void *block = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(memset(block, 1, BYTES), BYTES);
    getrusage(RUSAGE_SELF, &usage);
    printf("%ld", usage.ru_maxrss << 10);
    if (argc > 1) announce("ready", 0), pause();
}
