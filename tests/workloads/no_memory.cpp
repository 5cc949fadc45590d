// Asks every allocating function for too much, and prints what it sees. Then it prints all else that the
// tracking of its heap must leave as it was.
#include <dirent.h>
#include <link.h>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <new>

static volatile size_t too_much = size_t(1) << 60;
static void *volatile kept;

template <class Allocate> static void attempt(const char *name, Allocate allocate) {
    errno = 0;
    try {
        kept = allocate();
        printf("%s: %s, errno %d\n", name, kept ? "a block" : "null", errno);
    } catch (const std::bad_alloc &) {
        printf("%s: bad_alloc\n", name);
    }
}

int main() {
    char *first = (char *)malloc(5000), *second = (char *)malloc(5000);
    attempt("a small malloc", [] { return malloc(100); });
    attempt("a large malloc", [] { return malloc(100000); });
    attempt("malloc", [] { return malloc(too_much); });
    attempt("calloc", [] { return calloc(too_much, too_much); });
    attempt("realloc", [=] { return realloc(first, too_much); });
    attempt("new", [] { return operator new(too_much); });
    attempt("new[]", [] { return operator new[](too_much); });
    attempt("aligned new", [] { return operator new(too_much, std::align_val_t(64)); });
    attempt("nothrow new", [] { return operator new(too_much, std::nothrow); });

    int descriptors = 0, binaries = 0;
    for (DIR *all = opendir("/proc/self/fd"); readdir(all);) descriptors++;
    dl_iterate_phdr([](dl_phdr_info *, size_t, void *count) { return ++*(int *)count, 0; }, &binaries);
    printf("%d descriptors, %d binaries, blocks %ld apart\n", descriptors, binaries, second - first);
}
