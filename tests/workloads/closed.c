/* `closed HOW rare|frequent` shuts the agent out, and then calls MPI. Run it without a launcher.
 *
 * It prints its number of Sendrecvs, the bytes of each, the CPU time of their loop in milliseconds,
 * and whether it has an agent, other than the one that it pretends to have.
 */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "spin.h"

#define OTHER_AGENT "sonde-agent-of-another-version"

static char out[32 << 20], in[sizeof out];

/* The filter kills the process if it makes a file in memory, as loading the agent would. */
static int confine(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_memfd_create, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
           !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

static int map_another_agent(void) {
    int file = memfd_create(OTHER_AGENT, 0);
    return !ftruncate(file, 4096) && mmap(0, 4096, PROT_READ, MAP_PRIVATE, file, 0) != MAP_FAILED;
}

static int shut(const char *how) {
    if (!strcmp(how, "seccomp")) return confine();
    if (!strcmp(how, "dumpable")) return !prctl(PR_SET_DUMPABLE, 0);
    if (!strcmp(how, "version")) return map_another_agent();
    return !strcmp(how, "set-uid") && geteuid() != getuid();
}

static int has_agent(void) {
    char line[4096];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "/memfd:sonde-") && !strstr(line, OTHER_AGENT)) return 1;
    return 0;
}

int main(int argc, char **argv) {
    if (!shut(argv[1])) return 2;
    const int is_rare = !strcmp(argv[2], "rare"), bytes = is_rare ? sizeof out : 8;
    MPI_Init(&argc, &argv);
    long calls = 0, start = thread_ms();
    while (thread_ms() < start + (is_rare ? 500 : 2000)) {
        for (int turn = 0; turn < (is_rare ? 1 : 101); turn++, calls++) {
            MPI_Sendrecv(out, bytes, MPI_CHAR, 0, 0, in, bytes, MPI_CHAR, 0, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
            for (volatile int step = 0; step < 2000; step++) {}
        }
    }
    printf("%ld %d %ld %d\n", calls, bytes, thread_ms() - start, has_agent());
    return MPI_Finalize();
}
