"""Spends known times on known lines, in two threads and in a callback from C.

With an argument, it makes a file of that name and goes on until it is killed.
"""

import ctypes
import os
import sys
import threading
import time

UNIT_S = 0.1
Comparison = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


def light() -> None:
    end = time.thread_time() + UNIT_S
    while time.thread_time() < end:
        for step in range(20000): step * step  # the light line


class Solver:
    def schwer_und_größer(self) -> None:
        end = time.thread_time() + 3 * UNIT_S
        # The test of this loop comes after its body, and so is a step back in the table of lines.
        while time.thread_time() < end:
            for step in range(20000): step * step  # the heavy line


def 工人() -> None:
    end = time.thread_time() + 2 * UNIT_S
    while time.thread_time() < end:
        for step in range(20000): step * step  # the thread's line


def compare(_one: int, _other: int) -> int:
    light()  # the callback's line
    return 0


def sort_in_c() -> None:
    pair = (ctypes.c_int * 2)()
    ctypes.CDLL(None).qsort(pair, 2, 4, Comparison(compare))  # the line that calls C


def fill_blocks() -> int:
    small = bytearray(8 << 20)  # the small block
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    large = ctypes.c_void_p(libc.malloc(24 << 20))  # the large block
    ctypes.memset(large, 1, 24 << 20)
    libc.free(large)
    return small.count(1)


def main() -> None:
    worker = threading.Thread(target=工人)
    worker.start()
    worker.join()  # the line that joins
    light()
    Solver().schwer_und_größer()
    sort_in_c()
    fill_blocks()
    time.sleep(2 * UNIT_S)  # the line that sleeps


def nap() -> None:
    time.sleep(600)  # the long nap


main()
if len(sys.argv) > 1:
    threading.Thread(target=nap).start()
    with open(sys.argv[1] + ".new", "w") as file:
        file.write(str(os.getpid()))
    os.rename(file.name, sys.argv[1])
    while True:
        main()
