/* Runs a workload that is a shared library which this is linked to, in a child process. */
#include <sys/wait.h>
#include <unistd.h>

int run(int argc, char **argv);

int main(int argc, char **argv) {
    int status;
    if (fork() == 0) return run(argc, argv);
    return wait(&status) < 0 || status != 0;
}
