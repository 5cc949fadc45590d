/* Ranks whose children have MPI mapped, or a rank in their environment, but never call it. */
#include "ledger.h"
#include <sys/wait.h>

int main(int argc, char **argv) {
    int status;
    MPI_Init(&argc, &argv);
    REPEAT(3) {
        CALL(Barrier, WORLD);
        pid_t child = fork();
        if (child == 0) _exit(0);
        if (waitpid(child, &status, 0) < 0 || status != 0 || system("true") != 0) return 1;
    }
    CALL(Barrier, WORLD);
    return MPI_Finalize();
}
