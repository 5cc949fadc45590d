/* A program to attach to. `service NAME` starts a thread and a child, and makes the file
 * NAME.ready. It makes NAME.probed on seeing a breakpoint in `tick`. Once there is a file `go`,
 * old and new threads and children each call `tick` and use some CPU time. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include "spin.h"

#define WORK(calls) \
    while (access("go", F_OK)) usleep(5000); \
    for (int i = 0; i < (calls); i++) tick(); \
    SPIN(200); \
    return NULL

KEPT void tick(void) { STAY(); }
KEPT void *main_thread(void *unused) { WORK(101); }
KEPT void *old_thread(void *unused) { WORK(103); }
KEPT void *old_child(void *unused) { WORK(107); }
KEPT void *new_thread(void *unused) { WORK(109); }
KEPT void *new_child(void *unused) { WORK(113); }
KEPT void *new_program(void *unused) { WORK(127); }

static void announce(const char *name, const char *state) {
    char path[256];
    snprintf(path, sizeof path, "%s.%s", name, state);
    close(creat(path, 0644));
}

static unsigned checksum(void) {
    unsigned sum = 0;
    for (int i = 0; i < 16; i++) sum = sum * 31 + ((const volatile unsigned char *)tick)[i];
    return sum;
}

int main(int argc, char **argv) {
    if (argc == 1) return new_program(NULL) != NULL;
    if (fork() == 0) return old_child(NULL) != NULL;
    pthread_t old, new;
    pthread_create(&old, NULL, old_thread, NULL);
    for (int i = 0; i < 1000; i++) tick();

    unsigned unprobed = checksum();
    announce(argv[1], "ready");
    for (; access("go", F_OK); usleep(5000))
        if (checksum() != unprobed) announce(argv[1], "probed");

    main_thread(NULL);
    pthread_join(old, NULL);
    pthread_create(&new, NULL, new_thread, NULL);
    pthread_join(new, NULL);
    if (fork() == 0) return new_child(NULL) != NULL;
    if (fork() == 0) return execl("/proc/self/exe", "service", NULL);
    for (int status; wait(&status) > 0;)
        if (status) return 1;
    return 0;
}
