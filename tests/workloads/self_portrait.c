/* Prints its environment and its mappings. It calls MPI first, but only if it has an argument. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

extern char **environ;

int main(int argc, char **argv) {
    char line[4096];
    const int calls = argc > 1;
    if (calls) MPI_Init(&argc, &argv), MPI_Barrier(MPI_COMM_WORLD);
    /* An agent that came without being called for would have the time to arrive. */
    usleep(300000);
    for (char **variable = environ; *variable; variable++) printf("variable %s\n", *variable);
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) printf("mapping %s", line);
    return calls ? MPI_Finalize() : 0;
}
