"""Sends buffers and objects. Run it on 2 ranks; the first prints the size of one pickle."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
numbers = array("d", range(11))
letter = {"text": "x" * 1000}
for _ in range(7):
    world.Bcast(numbers)
for _ in range(5):
    if world.rank == 0:
        world.send(letter, 1)
    else:
        assert world.recv() == letter
if world.rank == 0:
    print(len(MPI.pickle.dumps(letter)))
