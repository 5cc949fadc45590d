! The same calls through each of the three Fortran bindings. Run it on 2 ranks.
program bindings
#if defined(F08)
   use mpi_f08
   implicit none
   type(MPI_Request) :: request
#elif defined(MODULE)
   use mpi
   implicit none
   integer :: request
#else
   implicit none
   include 'mpif.h'
   integer :: request
#endif
   integer :: rank, turn, error, numbers(3) = 1, both(6) = 0
   double precision :: field(11) = 0
   logical :: found

   call MPI_Init(error)
   call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
   do turn = 1, 7
      if (rank == 0) call MPI_Send(field, 11, MPI_DOUBLE_PRECISION, 1, 0, MPI_COMM_WORLD, error)
      if (rank == 1) call MPI_Irecv(field, 11, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_WORLD, request, error)
      if (rank == 1) call MPI_Wait(request, MPI_STATUS_IGNORE, error)
   end do
   call MPI_Iprobe(0, 1, MPI_COMM_WORLD, found, MPI_STATUS_IGNORE, error)
   call MPI_Allreduce(MPI_IN_PLACE, numbers, 3, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
   call MPI_Allgather(MPI_IN_PLACE, 999, MPI_INTEGER, both, 3, MPI_INTEGER, MPI_COMM_WORLD, error)
   call MPI_Barrier(MPI_COMM_WORLD, error)
   call MPI_Pcontrol(0)
   call MPI_Barrier(MPI_COMM_SELF, error)
   call MPI_Finalize(error)
end program
