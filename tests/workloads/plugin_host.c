/* Loads, calls and unloads each library in its arguments. Rank 0 prints where each one was. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        if (!library) return 1;
        void (**entry)(void) = dlsym(library, "entry");
        (*entry)();
        if (rank == 0) printf("%p\n", (void *)*entry);
        dlclose(library);
    }
    return MPI_Finalize();
}
