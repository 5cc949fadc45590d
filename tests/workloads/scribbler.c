/* `scribbler SEED STRIDE` has rank 1 overwrite the memory that it shares with the collector.
 *
 * One word in every STRIDE, on average, becomes random. Rank 1 does that before Finalize, puts the
 * old bytes back for that call, and does it again afterwards. Run it on 2 ranks.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, MAX_PAGES = 4096 };

static unsigned long *pages[MAX_PAGES];
static char saved[MAX_PAGES][PAGE];
static int count;

/* Only pages that are in use, since the file is large and mostly a hole. */
static void find_pages(void) {
    char line[4096], rights[8], *start, *end;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) {
        sscanf(line, "%p-%p %7s", (void **)&start, (void **)&end, rights);
        if (!strstr(line, "/memfd:sonde-figures") || rights[1] != 'w') continue;
        for (unsigned char is_used; start < end && count < MAX_PAGES; start += PAGE)
            if (!mincore(start, PAGE, &is_used) && is_used & 1) pages[count++] = (void *)start;
    }
}

/* Small numbers pass more of a reader's checks than large ones, so all sizes are as likely. */
static void scribble(int stride) {
    for (int round = 0; round < 7; round++, usleep(50000))
        for (int page = 0; page < count; page++)
            for (unsigned word = 0; word < PAGE / sizeof(long); word++) {
                unsigned long noise = (unsigned long)mrand48() << 32 ^ (unsigned)mrand48();
                if (lrand48() % stride == 0) pages[page][word] = noise >> lrand48() % 64;
            }
}

int main(int argc, char **argv) {
    int rank, values[7] = {0};
    srand48(atoi(argv[1]));
    const int stride = atoi(argv[2]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int turn = 0; turn < 101; turn++) {
        if (rank == 0) MPI_Send(values, 7, MPI_INT, 1, 0, MPI_COMM_WORLD);
        else MPI_Recv(values, 7, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Bcast(values, 3, MPI_INT, 0, MPI_COMM_WORLD);
    }
    if (rank == 0) return MPI_Finalize();

    find_pages();
    for (int page = 0; page < count; page++) memcpy(saved[page], pages[page], PAGE);
    scribble(stride);
    for (int page = 0; page < count; page++) memcpy(pages[page], saved[page], PAGE);
    MPI_Finalize();
    scribble(stride);
    printf("%d\n", count);
    return 0;
}
