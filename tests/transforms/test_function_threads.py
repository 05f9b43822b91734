"""Compiled calls that overlap, or are interrupted."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from function_support import X, assert_same, counted

import autotape as at


def together(work, count=4):
    barrier = threading.Barrier(count)

    def start(i):
        barrier.wait()
        return work(i)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(start, range(count)))


def test_threads_share_one_trace_and_keep_their_results_apart():
    grid = np.random.default_rng(0).normal(size=(96, 96))
    f, runs = counted(lambda x: np.tanh(x @ x.T / 96).sum(0))
    found = together(lambda i: [f(grid + i) for _ in range(30)])
    assert_same(found, [[np.tanh((grid + i) @ (grid + i).T / 96).sum(0)] * 30 for i in range(4)])
    assert len(runs) == 1


def test_threads_with_their_own_tapes_over_one_variable():
    w = at.Variable(X)
    f = at.function(lambda n: at.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] * w), (0, w))[1])

    def work(i):
        with at.GradientTape() as tape:
            y = f(np.array(i))
        return tape.gradient(y, w)

    assert_same(together(work), [(i + 1) * X**i for i in range(4)])


def test_a_trace_in_one_thread_leaves_the_others_eager():
    v, seen = at.Variable(1.0), []

    def shape(x):  # which runs while the function is traced
        seen.extend(together(lambda _: (v * 2).item(), 1))
        return x

    op = at.define_op("test_looks_around", shape=shape, replace=True)(lambda x: x)
    assert_same(at.function(lambda x: op(x) * v)(X), X)
    assert set(seen) == {2}


ENDLESS = """
import signal
import numpy as np
import autotape as at

signal.signal(signal.SIGINT, signal.default_int_handler)
calls = at.Variable(0)

@at.function
def spin(n, x):
    calls.assign_add(1)
    return {loop}

def count(n, x):
    return at.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, np.cos(c[1])), (0, x))[1]

def repeat(length, step, x):
    return at.scan(lambda c, _: (step(c), None), x, length=length)[0]

spin(np.array(0), np.ones(3))
try:
    print("running", flush=True)
    spin(np.array(2**62), np.ones(3))
except KeyboardInterrupt:
    print("stopped", calls.item(), spin(np.array(0), np.ones(3)).tolist())
"""


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
@pytest.mark.parametrize(
    "loop",
    [
        "count(n, x)",
        "at.cond(n > 0, lambda: repeat(10**7, lambda y: repeat(10**7, np.cos, y), x), lambda: x)",
    ],
    ids=["while_loop", "nested scans"],
)
def test_ctrl_c_stops_a_loop_and_changes_no_variable(loop):
    command = [sys.executable, "-c", ENDLESS.format(loop=loop)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "running\n"
            time.sleep(0.3)  # lets it get into native code
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "stopped 1 [1.0, 1.0, 1.0]\n"
        finally:
            child.kill()
