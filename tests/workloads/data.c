/* `data SCENE` uses one sort of data. A comment names each line that a test looks for. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include "spin.h"

enum { PAGE = 4096, MIB = 1 << 20, BLOCK = 8 * MIB, MS = 150 };

#define REQUIRE(holds) \
    if (!(holds)) fprintf(stderr, "line %d: not %s\n", __LINE__, #holds), exit(1)

/* A function that does `ACCESS` all over a block for `MS` of CPU time, and little else. */
#define SWEEP(name, ACCESS) \
    KEPT void name(void *block, long bytes) { \
        volatile long *first = block, *last = first + bytes / sizeof *first; \
        for (long end = thread_ms() + MS; thread_ms() < end;) \
            for (long done = 0; done < 4 * BLOCK; done += bytes) \
                for (volatile long *at = first; at < last; at += 32) \
                    ACCESS(at[0]), ACCESS(at[8]), ACCESS(at[16]), ACCESS(at[24]); \
    }
#define LOAD(word) (void)(word)
#define STORE(word) (word) = 1

SWEEP(reader, LOAD)
SWEEP(other_reader, LOAD)
SWEEP(writer, STORE)

KEPT void *fill(void *block, long bytes) {
    for (long at = 0; at < bytes; at += PAGE) ((volatile char *)block)[at] = 1; /* first touch */
    return block;
}

static void use(void *block, long bytes) { reader(fill(block, bytes), bytes); }

static void heap(void) {
    /* The compiler would turn a realloc of a block that it knows into a malloc. */
    void *volatile seed = malloc(16);
    use(malloc(BLOCK), BLOCK);                          /* by malloc */
    use(calloc(BLOCK, 1), BLOCK);                       /* by calloc */
    use(realloc(seed, BLOCK), BLOCK);                   /* by realloc */
    use(realloc(fill(malloc(MIB), MIB), BLOCK), BLOCK); /* by mremap */
}

long initialised[MIB / sizeof(long)] = {1};
static long zeroed[BLOCK / sizeof(long)];

static void globals(void) {
    use(initialised, sizeof initialised);
    other_reader(fill(zeroed, sizeof zeroed), sizeof zeroed);
}

static void *on_thread_stack(void *unused) {
    long local[16 * PAGE / sizeof(long)];
    other_reader(fill(local, sizeof local), sizeof local);
    return unused;
}

static void stacks(void) {
    long local[16 * PAGE / sizeof(long)];
    use(local, sizeof local);
    pthread_t thread;
    pthread_create(&thread, NULL, on_thread_stack, NULL);
    pthread_join(thread, NULL);
}

static void *map(int descriptor, long bytes, int flags) {
    REQUIRE(ftruncate(descriptor, bytes) == 0);
    void *block = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, descriptor, 0);
    REQUIRE(block != MAP_FAILED);
    return block;
}

static void file(void) {
    reader(map(open("input.dat", O_RDWR | O_CREAT, 0600), MIB, MAP_PRIVATE), MIB);
}

/* The child has the same pages at another address. */
static void shared(void) {
    int descriptor = memfd_create("board", 0);
    void *block = map(descriptor, 16 * PAGE, MAP_SHARED);
    if (fork() == 0) block = map(descriptor, 16 * PAGE, MAP_SHARED);
    use(block, 16 * PAGE);
}

static void forked(void) {
    void *block = fill(malloc(BLOCK), BLOCK); /* before the fork */
    if (fork() == 0) reader(block, BLOCK);
}

static void *table;
static pthread_barrier_t filled;

static void *member(void *is_first) {
    if (is_first) fill(table, BLOCK), printf("%d\n", gettid());
    pthread_barrier_wait(&filled);
    (is_first ? other_reader : reader)(table, BLOCK);
    return NULL;
}

static void team(void) {
    pthread_t threads[3];
    table = malloc(BLOCK); /* the team's */
    pthread_barrier_init(&filled, NULL, 3);
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, member, i == 1 ? table : NULL);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    writer(malloc(BLOCK), BLOCK); /* only written */
}

static void reuse(long bytes, long used) {
    void *earlier = malloc(bytes); /* the earlier */
    volatile long address = (long)earlier;
    use(earlier, used);
    free(earlier);
    void *later = malloc(bytes); /* the later */
    REQUIRE((long)later == address);
    other_reader(fill(later, used), used);
}

/* glibc maps a block of over 32 MiB, whatever was freed before. */
static void large(void) { reuse(40 * MIB, BLOCK); }
static void small(void) { reuse(PAGE / 2, PAGE / 2); }

static void late(void) {
    for (int i = 0; i < 110000; i++) {
        void *volatile block = malloc(64); /* churned */
        if (i % 2) free(block);
    }
    small();
}

static void hot(void) {
    static _Alignas(PAGE) char pages[32][PAGE];
    use(pages, sizeof pages);
    use(pages[5], PAGE);
    printf("%lu\n", (unsigned long)pages[5]);
}

static void waiting(void) {
    void *block = fill(malloc(BLOCK), BLOCK);
    close(creat("ready", 0600));
    while (access("stop", F_OK)) reader(block, BLOCK);
}

static void faults(void) {
    char *block = aligned_alloc(PAGE, MIB); /* faulted */
    for (long end = thread_ms() + 2 * MS; thread_ms() < end;)
        madvise(fill(block, MIB), MIB, MADV_DONTNEED);
    reader(block, MIB);
}

#define SCENE(name) {#name, name}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {SCENE(heap),   SCENE(globals), SCENE(stacks),  SCENE(file),
                  SCENE(shared), SCENE(forked),  SCENE(team),    SCENE(large),
                  SCENE(small),  SCENE(hot),     SCENE(waiting), SCENE(faults),
                  SCENE(late)};
    for (size_t i = 0; argc == 2 && i < sizeof scenes / sizeof *scenes; i++) {
        if (strcmp(argv[1], scenes[i].name)) continue;
        scenes[i].play();
        for (int status; wait(&status) > 0;) REQUIRE(status == 0);
        /* A profiler asks for a page's node some time after the access. */
        return usleep(200000);
    }
    return 2;
}
