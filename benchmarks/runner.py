"""Runs one workload in one library, in a process of its own, so that no other's threads disturb it."""

import multiprocessing
import os
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import optree
from libraries import library
from workloads import arrays_of

_here = {}  # in the process of a runner


class Runner(ProcessPoolExecutor):
    """Making one calls the workload once, which gives `first_seconds` and `results`."""

    def __init__(self, workload, name, factor=1, **environment):
        super().__init__(1, multiprocessing.get_context("spawn"))
        self.first_seconds, self.results = self.submit(_start, workload, name, factor, environment).result()

    def times(self, seconds):
        """Of the calls in so many seconds."""
        time.sleep(0.03)  # in which the threads of the runner before go to sleep
        return self.submit(_times, seconds).result()

    def median(self, seconds):
        return statistics.median(self.times(seconds))

    def added_bytes(self):
        """By how much the calls have raised the peak of resident memory."""
        return self.submit(_added_bytes).result()

    def idle_share(self):
        """The share of a core that the process uses while it waits."""
        return self.submit(_idle_share).result()


def _start(workload, name, factor, environment):
    os.environ.update(environment)
    build, *arrays = arrays_of(workload, factor)
    xp = library(name, optree.tree_leaves(arrays))
    function, arguments = xp.prepare(build(xp)), optree.tree_map(xp.put, arrays)
    _here.update(call=lambda: xp.wait(function(*arguments)), peak=_peak_bytes())
    start = time.perf_counter()
    results = _here["call"]()
    return time.perf_counter() - start, [np.array(leaf) for leaf in optree.tree_leaves(results)]


def _times(seconds):
    times, end = [], time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        _here["call"]()
        times.append(time.perf_counter() - start)
    return times[1:]


def _peak_bytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def _added_bytes():
    return _peak_bytes() - _here["peak"]


def _idle_share():
    time.sleep(0.1)
    start = time.process_time()
    time.sleep(1)
    return time.process_time() - start
