/* MPI-IO. ROMIO calls MPI's own entry points, which must not count. Run it on 2 ranks. */
#include "ledger.h"

static int data[256];
static MPI_File file;
static MPI_Offset at;
static MPI_Status status;

static void independent(void) {
    CALL(File_seek, file, at, MPI_SEEK_SET);
    REPEAT(5) IO(4 * (turn + 7), File_write, file, data, turn + 7, MPI_INT, &status);
    REPEAT(3) IO(52, File_write_at, file, at, data, 13, MPI_INT, &status);
    CALL(File_sync, file);
    REPEAT(2) IO(68, File_read, file, data, 17, MPI_INT, &status);
    REPEAT(7) IO(76, File_read_at, file, at, data, 19, MPI_INT, &status);
}

static void collective(void) {
    IO(92, File_write_all, file, data, 23, MPI_INT, &status);
    IO(116, File_read_all, file, data, 29, MPI_INT, &status);
    REPEAT(3) IO(124, File_write_at_all, file, at, data, 31, MPI_INT, &status);
    REPEAT(2) IO(148, File_read_at_all, file, at, data, 37, MPI_INT, &status);
    IO(164, File_write_at_all_begin, file, at, data, 41, MPI_INT);
    CALL(File_write_at_all_end, file, data, &status);
    IO(172, File_read_all_begin, file, data, 43, MPI_INT);
    CALL(File_read_all_end, file, data, &status);
}

static void nonblocking(void) {
    MPI_Request request;
    IO(188, File_iwrite_at, file, at, data, 47, MPI_INT, &request);
    CALL(Wait, &request, &status);
    IO(212, File_iread, file, data, 53, MPI_INT, &request);
    CALL(Wait, &request, &status);
}

static void shared_pointer(void) {
    IO(236, File_write_shared, file, data, 59, MPI_INT, &status);
    IO(244, File_write_ordered, file, data, 61, MPI_INT, &status);
    CALL(File_seek_shared, file, 0, MPI_SEEK_SET);
    IO(268, File_read_ordered, file, data, 67, MPI_INT, &status);
}

static void through_a_view(void) {
    MPI_Datatype strided;
    MPI_Type_vector(11, 1, 3, MPI_INT, &strided);
    MPI_Type_commit(&strided);
    CALL(File_set_view, file, at, MPI_INT, strided, "native", MPI_INFO_NULL);
    IO(88, File_write_all, file, data, 2, strided, &status);
    MPI_Type_free(&strided);
}

int main(int argc, char **argv) {
    MPI_Offset size;
    MPI_Init(&argc, &argv);
    at = 4096 * world_rank();
    CALL(File_open, WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    CALL(File_set_size, file, 8192);
    CALL(File_get_size, file, &size);
    independent();
    collective();
    nonblocking();
    shared_pointer();
    through_a_view();
    CALL(File_close, &file);
    CALL(Barrier, WORLD);
    if (at == 0) CALL(File_delete, "data", MPI_INFO_NULL);
    return MPI_Finalize();
}
