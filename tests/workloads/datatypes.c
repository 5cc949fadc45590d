/* Bytes are a count times the type's size, not its extent. Run it on 1 rank. */
#include "ledger.h"

/* Alone in its communicator, a rank broadcasts without touching the buffer. */
#define MEASURE(size, count, type) \
    SENT((long)(size) * (count), Bcast, buffer, count, type, 0, MPI_COMM_SELF)

#define MEASURE_NEW(size, constructor, ...)         \
    do {                                            \
        MPI_Datatype type;                          \
        MPI_Type_##constructor(__VA_ARGS__, &type); \
        MPI_Type_commit(&type);                     \
        MEASURE(size, 3, type);                     \
        MPI_Type_free(&type);                       \
    } while (0)

static char buffer[4096];

static void builtin(void) {
    MEASURE(1, 7, MPI_CHAR);
    MEASURE(1, 7, MPI_BYTE);
    MEASURE(2, 7, MPI_SHORT);
    MEASURE(4, 7, MPI_FLOAT);
    MEASURE(8, 7, MPI_UINT64_T);
    MEASURE(16, 7, MPI_LONG_DOUBLE);
    MEASURE(16, 7, MPI_C_DOUBLE_COMPLEX);
    MEASURE(8, 7, MPI_DOUBLE_PRECISION);
}

static void pairs(void) {
    MEASURE(8, 5, MPI_2INT);
    MEASURE(6, 5, MPI_SHORT_INT);
    MEASURE(8, 5, MPI_FLOAT_INT);
    MEASURE(12, 5, MPI_LONG_INT);
    MEASURE(12, 5, MPI_DOUBLE_INT);
    MEASURE(20, 5, MPI_LONG_DOUBLE_INT);
}

/* Each is freed before the next is made, so one handle has many sizes in turn. */
static void derived(void) {
    const int lengths[] = {2, 5}, starts[] = {1, 9};
    MEASURE_NEW(44, contiguous, 11, MPI_INT);
    MEASURE_NEW(0, contiguous, 0, MPI_INT);
    MEASURE_NEW(208, vector, 13, 2, 5, MPI_DOUBLE);
    MEASURE_NEW(14, indexed, 2, lengths, starts, MPI_SHORT);
    MEASURE_NEW(42, create_struct, 2, lengths, (MPI_Aint[]){0, 64},
                (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE});
    MEASURE_NEW(40, create_subarray, 2, (int[]){7, 17}, lengths, starts, MPI_ORDER_C, MPI_INT);
    MEASURE_NEW(4, create_resized, MPI_INT, 0, 128);
    MEASURE_NEW(12, dup, MPI_DOUBLE_INT);
}

static void beyond_32_bits(void) {
    MEASURE(8, 2147483647, MPI_DOUBLE);
    MEASURE_NEW(8000000056, contiguous, 1000000007, MPI_DOUBLE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    builtin();
    pairs();
    derived();
    beyond_32_bits();
    return MPI_Finalize();
}
