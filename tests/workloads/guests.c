/* With -DNAME=..., this is a plug-in whose function NAME calls back. Without, it is the program, which loads
 * each plug-in that it is given in turn, twice and at one address: first in a forked child, and then itself.
 * With `moved` for its first argument, it first moves its own code to anonymous memory, as for huge pages.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include "spin.h"

#ifdef NAME
KEPT static void NAME(void (*host)(void), int times) {
    while (times--) host();
    STAY();
}

void (*const entry)(void (*)(void), int) = NAME;
#else
extern char _init[], etext[];
static volatile int sink;

KEPT void host(void) { sink++; }

static void visit(const char *path, int times) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) abort();
    (*(void (**)(void (*)(void), int))dlsym(library, "entry"))(host, times);
    dlclose(library);
}

static void move(void) {
    char *start = (char *)((size_t)_init & -4096);
    size_t size = (etext - start + 4095) & -4096;
    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(memcpy(copy, start, size), size, PROT_READ | PROT_EXEC);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != start) abort();
    /* A change of its protection has the kernel report the new memory. */
    mprotect(start, size, PROT_READ | PROT_WRITE | PROT_EXEC);
}

int main(int argc, char **argv) {
    const int is_moved = !strcmp(argv[1], "moved");
    if (is_moved) move();
    for (int at = 1 + is_moved; at < argc; at++) {
        if (!fork()) visit(argv[at], 100 * at), _exit(0);
        wait(NULL);
        visit(argv[at], at);
    }
    host();
    return 0;
}
#endif
