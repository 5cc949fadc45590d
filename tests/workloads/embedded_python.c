/* A program that loads the Python library named by its first argument, and runs that on the others. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
    int (*run)(int, char **) = library ? dlsym(library, "Py_BytesMain") : 0;
    if (!run) return fprintf(stderr, "%s\n", dlerror()), 1;
    return run(argc - 1, argv + 1) != 0;
}
