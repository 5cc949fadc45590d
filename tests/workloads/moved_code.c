/* `moved_code own|library before|after` moves code to anonymous memory, before or after Init.
 *
 * Programs do that to have their code on huge pages.
 */
#define _GNU_SOURCE
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "ledger.h"

/* Replaces each mapping of code whose path contains `name` with a copy of itself. */
static void move(const char *name) {
    char line[4096], rights[8], *start, *end;
    int moved = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) {
        sscanf(line, "%p-%p %7s", (void **)&start, (void **)&end, rights);
        if (rights[2] != 'x' || !strstr(line, name)) continue;
        const size_t size = end - start;
        void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(memcpy(copy, start, size), size, PROT_READ | PROT_EXEC);
        /* UCX hooks the C library's mremap, and loses its last argument. */
        long place = syscall(SYS_mremap, copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start);
        moved += place == (long)start;
    }
    fclose(maps);
    if (!moved) abort();
}

static void add_up(void) {
    int one = 1, sum = 0, size;
    MPI_Comm_size(WORLD, &size);
    SENT(4, Allreduce, &one, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    if (sum != size) abort();
}

int main(int argc, char **argv) {
    const char *name = strcmp(argv[1], "own") ? "/libmpi" : "/moved_code";
    const int is_early = !strcmp(argv[2], "before");
    if (is_early) move(name);
    MPI_Init(&argc, &argv);
    REPEAT(5) add_up();
    if (!is_early) move(name);
    REPEAT(13) add_up();
    return MPI_Finalize();
}
