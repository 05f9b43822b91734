"""Times saving and loading a checkpoint beside plain safetensors with fsync. Loads read the page cache."""

import argparse
import os
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

import autotape as at


def seconds(work):
    start = time.perf_counter()
    result = work()  # held, so that freeing it is not timed
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def peak_bytes(work):
    """The most that Python and NumPy hold at once, beyond what they held before."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=1024)
    parser.add_argument("--tensors", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--directory", default=".", help="a place on the disk to measure")
    options = parser.parse_args()
    rng, size = np.random.default_rng(0), int(options.megabytes * 2**20 / 4 / options.tensors)
    tree = {f"w{n}": at.Variable(rng.random(size, np.float32)) for n in range(options.tensors)}
    arrays = {name: np.asarray(variable) for name, variable in tree.items()}
    total = 4 * size * options.tensors

    with tempfile.TemporaryDirectory(dir=options.directory) as folder:
        ours, plain = Path(folder, "ours.safetensors"), Path(folder, "plain.safetensors")

        def save_plain():
            save_file(arrays, plain)
            with plain.open("rb+") as file:
                os.fsync(file.fileno())

        print(f"{total / 2**20:,.0f} MB in {options.tensors} tensors, medians of {options.rounds} rounds")
        for title, *pair in (
            ("save", lambda: at.checkpoint.save(ours, tree), save_plain),
            ("load", lambda: at.checkpoint.restore(ours, tree), lambda: load_file(plain)),
        ):
            times = {work: [] for work in pair}
            for number in range(options.rounds + 1):  # the first is a warm-up
                for work in pair[:: 1 if number % 2 else -1]:
                    times[work].append(seconds(work))
            mine, theirs = (times[work][1:] for work in pair)
            ratios = [a / b for a, b in zip(mine, theirs, strict=True)]
            peak = peak_bytes(pair[0])
            print(
                f"To {title}: autotape {statistics.median(mine):.3f} s, "
                f"safetensors {statistics.median(theirs):.3f} s, "
                f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}), "
                f"peak extra memory {peak / 2**20:,.1f} MB ({peak / total:.2f} copies)"
            )


if __name__ == "__main__":
    main()
