/* Makes the file `ready`, waits for SIGUSR1, and says how many came in the 300 ms from then. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    sigprocmask(SIG_BLOCK, &set, NULL);
    close(creat("ready", 0644));

    siginfo_t info;
    int all = 0, passed_on = 0;
    const struct timespec patience = {.tv_nsec = 300000000};
    while (sigtimedwait(&set, &info, all ? &patience : NULL) > 0) {
        all++;
        passed_on += info.si_pid == getppid();
    }
    printf("%d, %d from its parent\n", all, passed_on);
}
