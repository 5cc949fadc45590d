! Calls a procedure of a module 7 times.
module grid
  implicit none
  integer, volatile :: sink = 0
contains
  subroutine halo()
    integer :: turn
    do turn = 1, 50000000
      sink = turn
    end do
  end subroutine

  subroutine sweep()
    integer :: turn
    do turn = 1, 7
      call halo()
    end do
  end subroutine
end module

program names
  use grid
  implicit none
  call sweep()
end program
