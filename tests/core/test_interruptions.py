"""Other threads, Ctrl-C and forks find state whole."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autotape as at
from autotape.core.dispatch import EAGER, active

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
MODES = pytest.mark.parametrize("mode", [lambda f: f, at.function], ids=["eager", "compiled"])


def in_threads(work, count):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(work, range(count)))


def test_threads_never_share_a_draw():
    rng = at.random.Generator(0)

    def draw():
        return rng.normal(size=50_000).mean()

    ways = [draw, at.function(draw), at.function(lambda: draw() + 0)]
    assert len(set(in_threads(lambda i: ways[i % 3]().item(), 150))) == 150


def test_threads_lose_no_update():
    total, other, ones = at.Variable(np.zeros(100_000)), at.Variable(0.0), np.ones(100_000)
    optimizer = at.optim.SGD([total], 1.0)
    ways = [
        lambda: total.assign_add(ones),
        at.function(lambda: (other.assign_add(1), total.assign_add(1))[0]),
        lambda: optimizer.step([-ones]),
    ]
    in_threads(lambda i: ways[i % 3](), 300)
    assert (total[0].item(), other.item()) == (300, 100)


def interrupted_at_each_call(work):
    """Runs `work` repeatedly, with Ctrl-C at the start of its first call, its second, and so on."""
    for chosen in range(1, 10_000):
        calls = 0

        def interrupt(frame, event, argument, chosen=chosen):
            nonlocal calls
            calls += 1
            if calls == chosen:
                raise KeyboardInterrupt

        earlier = sys.gettrace()
        try:
            sys.settrace(interrupt)
            work()
        except KeyboardInterrupt:
            sys.settrace(earlier)
            yield
        finally:
            sys.settrace(earlier)
        if calls < chosen:
            return


@MODES
def test_an_interrupted_step_is_applied_whole_or_not_at_all(mode):
    variables = [at.Variable(np.zeros(2)) for _ in range(3)]
    optimizer = at.optim.Adam(variables, at.optim.warmup(0.1, 1000))
    step = mode(lambda: optimizer.step([np.ones(2)] * 3))
    for _ in range(3):
        step()
    for _ in interrupted_at_each_call(step):
        assert len({v[0].item() for v in variables}) == 1
        assert {slot.state["count"].item() for slot in optimizer._slots} == {optimizer._step.item()}
    assert optimizer._step.item() > 3


def test_an_interrupt_leaves_no_tape_recording():
    w = at.Variable(1.0)

    def work():
        with at.GradientTape():
            return w * w

    chains = [active() for _ in interrupted_at_each_call(work)]
    assert len(chains) > 10
    assert set(chains) == {EAGER}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_during_another_threads_trace():
    started, go_on, parent = threading.Event(), threading.Event(), os.getpid()

    def slow_shape(x):
        if os.getpid() == parent:
            started.set()
            go_on.wait()
        return x

    f = at.function(at.define_op("test_slow_to_trace", shape=slow_shape, replace=True)(lambda x: x * 3))

    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(f, np.ones(2))
        started.wait()
        if not (child := os.fork()):
            threading.Timer(60, os._exit, [2]).start()
            os._exit(int(f(np.ones(2)).tolist() != [3, 3]))
        go_on.set()
        assert result.result().tolist() == [3, 3]
    assert os.waitpid(child, 0)[1] == 0


def test_products_and_convolutions_fit_a_small_stack():
    a, images, found = at.ones((300, 700)), at.ones((4, 20, 20, 16)), []

    def work():
        found.extend([(a @ (a.T + 0))[0, 0], at.nn.conv2d(images, at.ones((3, 3, 16, 16)))[0, 1, 1, 0]])

    work()
    earlier = threading.stack_size(128 * 1024)
    try:
        (thread := threading.Thread(target=work)).start()
    finally:
        threading.stack_size(earlier)
    thread.join()
    assert found == [700, 144] * 2
