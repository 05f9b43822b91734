"""Times a data-parallel CNN step on one and on two single-threaded MPI ranks, and estimates larger jobs."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import autotape as at
from autotape import nn

MPIEXEC = ["mpiexec", "-launcher", "fork", "-localhost", "127.0.0.1"]
NETWORKS = {"100 Gbit/s, 2 µs": (12.5e9, 2e-6), "10 Gbit/s, 30 µs": (1.25e9, 30e-6)}


def time_steps(rows_per_rank):
    device, rng = at.ParallelDevice.from_mpi(), at.random.Generator(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 5, rng=rng), nn.relu, nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 5, rng=rng), nn.relu, nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(512, 128, rng), nn.relu, nn.Linear(128, 10, rng)),
    )
    variables = model.trainable_variables
    optimizer = at.optim.Adam(variables)

    @at.function
    def step(x, y):
        with at.GradientTape() as tape:
            loss = nn.cross_entropy(model(x), y)
            loss = device.mean(loss) if device.size > 1 else loss
        optimizer.step(tape.gradient(loss, variables))

    rows = rows_per_rank * device.size
    batch = rng.random((rows, 28, 28, 1), np.float32).numpy(), np.arange(rows) % 10
    times = []
    for _ in range(300):
        start = time.perf_counter()
        step(*(device.shard(batch) if device.size > 1 else batch))  # one rank pays for no device
        times.append(time.perf_counter() - start)
    if device.rank == 0:
        print(json.dumps([statistics.mean(times[50:]), sum(v.numpy().nbytes for v in variables)]))


def launched(jobs, ranks, rows):
    """The step time of the slowest of these jobs, which run at once, and the bytes of the gradients."""
    command = [*MPIEXEC, "-n", str(ranks), sys.executable, __file__, "--as-rank", "--rows", str(rows)]
    environment = os.environ | {"AUTOTAPE_NUM_THREADS": "1"}
    with ThreadPoolExecutor(jobs) as pool:
        return max(
            pool.map(lambda _: json.loads(subprocess.check_output(command, env=environment)), range(jobs))
        )


def efficiency(step, size, ranks, bandwidth, latency):
    """A step has a check, a reduce-scatter and an allgather, none of which overlaps with its work."""
    return step / (step + 2 * size * (1 - 1 / ranks) / bandwidth + 3 * math.log2(ranks) * latency)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=64, help="images per rank and step")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        return time_steps(options.rows)
    rounds = [[launched(*layout, options.rows) for layout in ((1, 1), (1, 2), (2, 1))] for _ in range(5)]
    one, two, apart = (statistics.median(found[i][0] for found in rounds) for i in range(3))
    size = rounds[0][0][1]
    print(f"A step takes {one * 1e3:.2f} ms on one rank, and {two * 1e3:.2f} ms on two.")
    print(f"Throughput: {2 * one / two:.2f} times. Two unconnected processes: {2 * one / apart:.2f} times.")
    print(f"Gradients: {size / 1e3:.0f} kB.\n")
    print("| Network (estimate) | 8 ranks | 64 ranks | 512 ranks |\n|---|--:|--:|--:|")
    for name, link in NETWORKS.items():
        cells = [f"{efficiency(one, size, ranks, *link):.0%}" for ranks in (8, 64, 512)]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
