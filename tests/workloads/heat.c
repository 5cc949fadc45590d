/* Heat spreads through a plate, of which each rank has a strip. Rank 0 saves its strip now and then,
 * a number at a time. With -DBY_ROW it saves a row at a time. */
#include <fcntl.h>
#include <mpi.h>
#include <unistd.h>

enum { ROWS = 200, COLUMNS = 500, STEPS = 8000, STEPS_A_SAVE = 400 };

static double plate[2][ROWS + 2][COLUMNS];

__attribute__((noinline)) void relax(double to[][COLUMNS], double from[][COLUMNS]) {
    for (int i = 1; i <= ROWS; i++)
        for (int j = 1; j < COLUMNS - 1; j++)
            to[i][j] = (from[i - 1][j] + from[i + 1][j] + from[i][j - 1] + from[i][j + 1]) / 4;
}

__attribute__((noinline)) void exchange(double strip[][COLUMNS], int rank, int size) {
    int up = (rank + size - 1) % size, down = (rank + 1) % size;
    MPI_Sendrecv(strip[1], COLUMNS, MPI_DOUBLE, up, 0, strip[ROWS + 1], COLUMNS, MPI_DOUBLE, down,
                 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(strip[ROWS], COLUMNS, MPI_DOUBLE, down, 0, strip[0], COLUMNS, MPI_DOUBLE, up, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

__attribute__((noinline)) void save(double strip[][COLUMNS]) {
    int file = open("plate.dat", O_WRONLY | O_CREAT, 0644);
    for (int i = 1; i <= ROWS; i++)
#ifdef BY_ROW
        write(file, strip[i], sizeof strip[i]);
#else
        for (int j = 0; j < COLUMNS; j++)
            write(file, &strip[i][j], sizeof(double));
#endif
    close(file);
}

int main(int count, char **words) {
    int rank, size;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 0; i < ROWS + 2; i++)
        for (int j = 0; j < COLUMNS; j++)
            plate[0][i][j] = plate[1][i][j] = j == 0 ? 100 : 20;
    for (int step = 0; step < STEPS; step++) {
        exchange(plate[step % 2], rank, size);
        relax(plate[1 - step % 2], plate[step % 2]);
        if (rank == 0 && step % STEPS_A_SAVE == 0)
            save(plate[step % 2]);
    }
    MPI_Finalize();
    return 0;
}
