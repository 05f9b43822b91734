"""Times each workload in autotape, compiled and eager, in `jax.jit` and in PyTorch, and checks the results.

Each timing has a process to itself, so that no library's threads disturb another's. The libraries take
turns, and each keeps its best median, which evens out a machine whose speed drifts.
"""

import argparse
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import optree
from libraries import library
from workloads import WORKLOADS

NAMES = ("compiled", "jax", "eager", "torch")


def time_one(workload, name, seconds):
    """The median time of a call, and its results."""
    build, *arrays = WORKLOADS[workload]()
    xp = library(name, optree.tree_leaves(arrays))
    function, arguments = xp.prepare(build(xp)), optree.tree_map(xp.put, arrays)
    results = [np.array(leaf) for leaf in optree.tree_leaves(function(*arguments))]
    times, end = [], time.perf_counter() + seconds
    while len(times) < 8 or time.perf_counter() < end:
        start = time.perf_counter()
        xp.wait(function(*arguments))
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 4 :]), results


def compare(workload, rounds, seconds):
    best, results = dict.fromkeys(NAMES, np.inf), {}
    for name in NAMES * rounds:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            median, results[name] = process.submit(time_one, workload, name, seconds).result()
        best[name] = min(best[name], median)
    for name in NAMES[:-1]:
        for ours, theirs in zip(results[name], results["torch"], strict=True):
            if np.linalg.norm(ours - theirs) > np.finfo(theirs.dtype).eps ** 0.4 * np.linalg.norm(theirs):
                raise SystemExit(f"{workload}: the results of {name} and torch disagree")
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default all: {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.6)
    options = parser.parse_args()
    print("| Workload | Compiled | `jax.jit` | Over the faster peer | Eager | PyTorch | Over PyTorch |")
    print("|---|" + "--:|" * 6)
    ratios = []
    for workload in options.workloads or WORKLOADS:
        compiled, jax, eager, torch = (
            t * 1e6 for t in compare(workload, options.rounds, options.seconds).values()
        )
        ratios.append((min(jax, torch) / compiled, torch / eager))
        cells = f"{compiled:,.0f}", f"{jax:,.0f}", f"{ratios[-1][0]:.2f}", f"{eager:,.0f}", f"{torch:,.0f}"
        print(f"| {workload} | {' | '.join(cells)} | {ratios[-1][1]:.2f} |", flush=True)
    means = [statistics.geometric_mean(column) for column in zip(*ratios, strict=True)]
    print(f"| Geometric mean | | | {means[0]:.2f} | | | {means[1]:.2f} |")


if __name__ == "__main__":
    main()
