/* `brief threads|processes` does three quarters of its work in tasks that live for 3 ms each. */
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

KEPT void *briefly(void *unused) {
    SPIN(3);
    return unused;
}

KEPT void at_length(void) { SPIN(400); }

int main(int argc, char **argv) {
    for (int task = 0; task < 400; task++) {
        pthread_t thread;
        if (!strcmp(argv[1], "threads")) {
            pthread_create(&thread, NULL, briefly, NULL);
            pthread_join(thread, NULL);
        } else {
            if (fork() == 0) briefly(NULL), _exit(0);
            wait(NULL);
        }
    }
    at_length();
}
