! Three routines call each other, each with a large local array, of which one is automatic.
! The argument is the CPU time to use, in seconds.
subroutine inner(x, n)
  real(8) :: x, w(n)
  do i = 1, n
    w(i) = sin(x + i)
  end do
  x = sum(w)
end subroutine

subroutine middle(x)
  real(8) :: x
  real(8), volatile :: w(300000)
  call inner(x, 20000)
  w(1) = x
end subroutine

subroutine outer(x)
  real(8) :: x
  real(8), volatile :: w(200000)
  call middle(x)
  w(1) = x
end subroutine

program large_frames
  real(8) :: x = 1, seconds = 0, limit
  character(16) :: argument
  call get_command_argument(1, argument)
  read (argument, *) limit
  do while (seconds < limit)
    call outer(x)
    call cpu_time(seconds)
  end do
end program
