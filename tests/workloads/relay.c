/* Starts a command in one of several ways, as a wrapper would:  relay WAY COMMAND... */
#include <pthread.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

static void *become(void *words) {
    char **command = words;
    execvp(command[0], command);
    _exit(127);
}

int main(int argc, char **argv) {
    char *way = argv[1], **command = argv + 2;
    pid_t child = -1;
    int status;
    if (strcmp(way, "fork") == 0) {
        if ((child = fork()) == 0) become(command);
    } else if (strcmp(way, "spawn") == 0) {
        posix_spawnp(&child, command[0], NULL, NULL, command, environ);
    } else if (strcmp(way, "thread") == 0) {
        /* The kernel ends the main thread, and gives its id to the one that calls exec. */
        pthread_t thread;
        pthread_create(&thread, NULL, become, command);
        pthread_join(thread, NULL);
    }
    return waitpid(child, &status, 0) < 0 || status != 0;
}
