"""Makes known numbers of MPI calls on known lines. Run it on 2 ranks. With an argument, it then hangs."""

import os
import sys
from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD


def meet(_: int) -> None:
    world.Barrier()  # the barrier


def step() -> None:
    world.Allreduce(MPI.IN_PLACE, array("d", [0]))  # the small sum
    world.Allreduce(MPI.IN_PLACE, array("d", range(1000)))  # the large sum
    list(map(meet, range(2)))  # the call through C


for _ in range(9):
    step()  # the loop
if len(sys.argv) > 1:
    with open(f"new.{world.rank}", "w") as file:
        file.write(str(os.getpid()))
    os.rename(file.name, f"ready.{world.rank}")
    world.Recv(array("d", [0]), 1 - world.rank)  # the hang
