"""Times a loop of pure Python, or with the argument `mpi` the median batch of sends to nobody."""

import sys
import time
from array import array


def fibonacci(number: int) -> int:
    return number if number < 2 else fibonacci(number - 1) + fibonacci(number - 2)


def compute() -> None:
    start = time.perf_counter()
    for _ in range(40):
        fibonacci(27)
    print("loop seconds", time.perf_counter() - start)


def send() -> None:
    from mpi4py import MPI

    batches, calls = 40, 50000
    world, nobody, message = MPI.COMM_WORLD, MPI.PROC_NULL, [array("d", [0]), MPI.DOUBLE]
    times = []
    for _ in range(batches):
        start = time.perf_counter_ns()
        for _ in range(calls):
            world.Send(message, nobody)
        times.append((time.perf_counter_ns() - start) / calls)
    print("send calls", batches * calls)
    print("send ns", sorted(times)[batches // 2])


if sys.argv[1:] == ["mpi"]:
    send()
else:
    compute()
