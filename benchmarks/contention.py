"""How much slower each workload gets with a busy process on every core, and what idle workers use."""

import contextlib
import os
import statistics
import subprocess
import sys

from compare import parser_for, table
from runner import Runner


@contextlib.contextmanager
def busy_cores():
    processes = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)
    ]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def slowdown(runner, rounds):
    """Of the mean: the median of calls shorter than a time slice would miss the slices that are lost."""
    ratios = []
    for _ in range(rounds):
        quiet = statistics.mean(runner.times(0.2))
        with busy_cores():
            ratios.append(statistics.mean(runner.times(0.6)) / quiet)
    return statistics.median(ratios)


def main():
    parser = parser_for(__doc__)
    parser.set_defaults(rounds=3)
    options, rows = parser.parse_args(), []
    for workload in options.workloads:
        with Runner(workload, "compiled") as compiled, Runner(workload, "eager") as eager:
            ratios = [f"{slowdown(runner, options.rounds):.1f}" for runner in (compiled, eager)]
            rows.append([workload, *ratios, f"{eager.idle_share():.1%}"])
    print(table(["Workload", "Compiled", "Eager", "CPU when idle"], rows))


if __name__ == "__main__":
    main()
