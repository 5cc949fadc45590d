/* With -DLIBRARY, an MPI library of no known family. Without, a program that makes the file
 * `started` and then calls it.
 */
#include <fcntl.h>

int MPI_Init(int *argc, char ***argv);

#ifdef LIBRARY
int PMPI_Init(int *argc, char ***argv) { return 0; }
int MPI_Init(int *argc, char ***argv) __attribute__((weak, alias("PMPI_Init")));
#else
int main(int argc, char **argv) { return creat("started", 0644) < 0 || MPI_Init(&argc, &argv); }
#endif
