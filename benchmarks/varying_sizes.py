"""Times the program that serves all sizes of a workload beside one that was made for the exact size.

python benchmarks/varying_sizes.py [workload ...]
"""

import statistics
import sys
import time
import timeit

import numpy as np
from libraries import Autotape
from workloads import WORKLOADS

import autotape as at
from autotape.compiler.program import Program

NEW_SHAPES = 30


def shapes(arrays):
    return at.tree_map(np.shape, arrays)


def counting_programs():
    made, original = [], Program.__init__

    def counted(*args, **kwargs):
        made.append(original(*args, **kwargs))

    Program.__init__ = counted
    return made


def ratio(general, exact, arrays):
    """The two take turns, so that a change in the machine's pace affects both."""
    for f in (general, exact):
        f(*arrays)
    count = max(int(0.01 / timeit.timeit(lambda: exact(*arrays), number=1)), 1)
    turns = [
        [timeit.timeit(lambda f=f: f(*arrays), number=count) for f in (general, exact)] for _ in range(15)
    ]
    return statistics.median(a / b for a, b in turns)


def measured(make, programs):
    usual, library = make.__defaults__[0], Autotape(compiled=True)
    of_library, *arrays = make(usual)
    step = max(usual // 40, 1)
    sizes = [usual + step * i for i in (-5, 6, *range(-4, 6), *range(7, 7 + NEW_SHAPES - 10))]
    if shapes(make(sizes[0])[1:]) == shapes(tuple(arrays)):
        return None
    general, first_calls = at.function(of_library(library)), []
    for position, size in enumerate(sizes):
        given, start = make(size)[1:], time.perf_counter()
        general(*given)
        first_calls.append(time.perf_counter() - start)
        start = time.perf_counter()
        general(*given)
        first_calls[-1] -= time.perf_counter() - start
        if position == 1:
            programs.clear()
    count = len(programs)
    ratios = [ratio(general, at.function(of_library(library)), make(size)[1:]) for size in sizes[6::12]]
    return count, 1e3 * statistics.median(first_calls[2:]), ratios


def main():
    programs = counting_programs()
    print(f"| Workload | Programs for {NEW_SHAPES} new shapes | A new shape costs (ms) | Time ratio |")
    print("|---|--:|--:|--:|")
    for name in sys.argv[1:] or WORKLOADS:
        if found := measured(WORKLOADS[name], programs):
            print(
                f"| {name} | {found[0]} | {found[1]:.1f} | {', '.join(f'{x:.2f}' for x in found[2])} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
