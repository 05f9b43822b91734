"""Tapes in threads and in asyncio tasks."""

import asyncio
import contextlib
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tape_support import assert_right_or_refused, watching

import autotape as at


def in_thread(f, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(f, *args).result()


def test_threads_use_their_own_tapes_over_the_same_variable():
    w, barrier = at.Variable([1.0, 2.0]), threading.Barrier(4, timeout=60)

    def work(scale):
        found = []
        for _ in range(20):
            with at.GradientTape() as tape:
                barrier.wait()
                y = w * w * scale
                barrier.wait()
            found.append(tape.gradient(y, w).tolist())
        return found

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[[2 * scale, 4 * scale]] * 20 for scale in range(4)]


@pytest.mark.parametrize(
    "use", [np.sin, np.asarray, float, at.grad(np.sin)], ids=["op", "array", "float", "grad"]
)
def test_using_an_open_tapes_result_in_another_thread_raises(use):
    with at.GradientTape():
        h = at.Variable(2.0) * 2
        with pytest.raises(at.GradientError, match="another thread"):
            in_thread(use, h)
        in_thread(use, at.stop_gradient(h))
        assert in_thread(str, h) == "4.0"
    in_thread(use, h)


@pytest.mark.parametrize("make", [at.Variable, at.tensor])
def test_work_on_a_source_in_another_thread_is_not_lost_in_silence(make):
    x = make(2.0)
    with watching([x] if make is at.tensor else [], persistent=True) as tape:
        elsewhere = in_thread(lambda: x * x + 1)
        broken, cut = elsewhere * x, at.stop_gradient(elsewhere) * x
    with pytest.raises(at.GradientError, match="another thread"):
        tape.gradient(broken, x)
    assert tape.gradient(cut, x).item() == 5


def by_own_tape(v):
    with at.GradientTape() as tape:
        y = v * v * v
    return tape.gradient(y, v)


ONE = np.ones(1)
TRANSFORMS = {
    "vmap": lambda v: at.vmap(lambda a: a * v * v)(ONE),
    "grad": lambda v: at.grad(lambda a: a * v * v)(1.0),
    "value": lambda v: at.value_and_grad(lambda a: a * v * v)(1.0)[0],
    "vjp": lambda v: at.vjp(lambda a: a * v * v, ONE)[1](ONE)[0],
    "upstream": lambda v: at.vjp(np.sin, 1.0)[1](v)[0],
    "primal": lambda v: at.jvp(lambda a: a * v * v, (1.0,), (1.0,))[0],
    "tangent": lambda v: at.jvp(lambda a: a * v * v, (1.0,), (1.0,))[1],
    "direction": lambda v: at.jvp(np.sin, (1.0,), (v,))[1],
    "jacobian": lambda v: at.jacobian(lambda a: a * v * v)(ONE),
    "hessian": lambda v: at.hessian(lambda a: a * a * v)(1.0),
    "hvp": lambda v: at.hvp(lambda a: a * a * v, 1.0, 1.0),
    "compiled": lambda v: at.function(at.grad(lambda a: a * v * v))(1.0),
    "tape": by_own_tape,
}


@pytest.mark.parametrize("f", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_transform_in_another_thread_is_not_lost_in_silence(f):
    v = at.Variable(2.0)
    with at.GradientTape(persistent=True) as tape:
        elsewhere = in_thread(f, v)
        broken, cut = np.sum(elsewhere) + 3 * v, np.sum(at.stop_gradient(elsewhere)) + 3 * v
    with pytest.raises(at.GradientError, match="another thread"):
        tape.gradient(broken, v)
    assert tape.gradient(cut, v).item() == 3


def test_an_unrelated_transform_in_another_thread_gives_arrays():
    with at.GradientTape():
        assert type(in_thread(at.vmap(at.grad(np.sin)), ONE)) is np.ndarray


def test_a_closed_tape_gives_its_gradient_in_any_thread():
    w = at.Variable(2.0)
    with at.GradientTape() as tape:
        y = w * w
    assert in_thread(tape.gradient, y, w).item() == 4


def test_interleaved_tasks_use_their_own_tapes():
    w = at.Variable(2.0)

    async def work(power):
        with at.GradientTape() as tape:
            y = 1.0
            for _ in range(power):
                y = y * w
                await asyncio.sleep(0)
        return tape.gradient(y, w).item()

    async def main():
        return await asyncio.gather(*map(work, (1, 2, 3)))

    assert asyncio.run(main()) == [1, 4, 12]


async def square(x):
    return x * x


@pytest.mark.parametrize(
    "start", [square, lambda x: asyncio.to_thread(np.square, x)], ids=["task", "to_thread"]
)
@pytest.mark.parametrize("paused", [False, True])
def test_work_handed_to_a_task(start, paused):
    w = at.Variable(2.0)

    async def main():
        with at.GradientTape() as tape:
            task = asyncio.create_task(start(w * 1))
            with tape.stop_recording() if paused else contextlib.nullcontext():
                h = await task
            y = h * w
        return tape.gradient(y, w)

    assert_right_or_refused(lambda: asyncio.run(main()), 12)


def test_a_task_started_under_an_earlier_tape():
    gc.collect()  # a persistent tape left over from another test would hide a miss
    w = at.Variable(2.0)

    async def main():
        with at.GradientTape():
            task = asyncio.create_task(square(w))
        with at.GradientTape() as tape:
            y = await task * w
        return tape.gradient(y, w)

    assert_right_or_refused(lambda: asyncio.run(main()), 12)


def test_a_task_that_outlives_its_tape_is_outside_any_tape():
    async def slope():
        return at.grad(np.sin)(0.0)

    async def main():
        with at.GradientTape():
            task = asyncio.create_task(slope())
        return await task

    assert type(asyncio.run(main())) is np.ndarray
