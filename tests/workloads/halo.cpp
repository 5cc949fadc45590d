// A call from a member of a class template: 7 Barriers on each rank.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

namespace solver {
template <typename Cell> struct Halo {
    __attribute__((noipa)) int exchange(int rounds) {
        int failed = 0;
        for (int i = 0; i < rounds; i++) failed |= MPI_Barrier(MPI_COMM_WORLD);
        return failed;
    }
};
} // namespace solver

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int failed = solver::Halo<double>().exchange(7);
    return MPI_Finalize() || failed;
}
