/* Reads and writes two files, which have one inode in turn, and a pipe. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static char buffer[101];

static void use(const char *name, int writes) {
    int file = open(name, O_RDWR | O_CREAT, 0600);
    for (int count = 0; count < writes; count++)
        if (write(file, buffer, 101) != 101) abort();
    fsync(file);
    for (int count = 0; count < 7; count++)
        if (pread(file, buffer, 13, 0) != 13) abort();
    close(file);
    unlink(name);
}

int main(void) {
    int ends[2];
    use("first", 11);
    use("second\n", 17);
    if (pipe(ends) || write(ends[1], buffer, 5) != 5 || read(ends[0], buffer, 101) != 5) abort();
}
