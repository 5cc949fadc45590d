/* Lets a test and a workload wait for each other, through files in the working directory. */
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Makes the file `name.rank`, which holds the process's id from its first moment. */
static inline void announce(const char *name, int rank) {
    char path[64], draft[64];
    snprintf(path, sizeof path, "%s.%d", name, rank);
    snprintf(draft, sizeof draft, "draft.%d", rank);
    FILE *file = fopen(draft, "w");
    if (!file) abort();
    fprintf(file, "%d", getpid());
    fclose(file);
    rename(draft, path);
}

static inline void await_file(const char *name) {
    while (access(name, F_OK)) usleep(2000);
}
