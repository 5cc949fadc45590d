! Reads an allocatable array for 0.3 s of CPU time.
program arrays
  implicit none
  integer(8), allocatable, volatile :: field(:)
  integer(8) :: total
  integer :: i
  real :: seconds

  allocate(field(2**20))
  field = 1
  total = 0
  seconds = 0
  do while (seconds < 0.3)
    do i = 1, 2**20, 8
      total = total + field(i)
    end do
    call cpu_time(seconds)
  end do
  print *, total
end program
