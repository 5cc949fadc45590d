/* `generator MAP` runs code that it has written to anonymous memory, and prints the path of its perf map. MAP is
 * `good`, `stale` for one that an earlier process has left, or `none`. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include "spin.h"

int main(int argc, char **argv) {
    unsigned char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    /* These are 100 times `imul %rax, %rax`, then `dec %rdi`, a `jnz` to the start, and `ret`. */
    for (int at = 0; at < 400; at += 4) memcpy(code + at, "\x48\x0f\xaf\xc0", 4);
    memcpy(code + 400, "\x48\xff\xcf\x0f\x85\x67\xfe\xff\xff\xc3", 10);
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    unlink(path);
    if (strcmp(argv[1], "none")) {
        FILE *map = fopen(path, "w");
        fprintf(map, "%lx 19a collected\n%lx 19a long Loop.run(int)\n", (long)code, (long)code);
        fclose(map);
    }
    if (!strcmp(argv[1], "stale")) utimensat(AT_FDCWD, path, (struct timespec[]){{1000}, {1000}}, 0);
    puts(path);
    for (long end = thread_ms() + 400; thread_ms() < end;) ((void (*)(long))code)(20000);
}
