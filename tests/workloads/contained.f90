! Two hosts that each contain a procedure named `inner`.
subroutine raise(total)
  integer :: total, i
  do i = 1, 5
    call inner(i)
  end do
contains
  subroutine inner(step)
    integer :: step
    total = total + step
  end subroutine
end subroutine

subroutine lower(total)
  integer :: total, i
  do i = 1, 7
    call inner(i)
  end do
contains
  subroutine inner(step)
    integer :: step
    total = total - step
  end subroutine
end subroutine

program contained
  integer :: total = 0
  call raise(total)
  call lower(total)
  print *, total
end program
