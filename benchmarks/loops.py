"""Times the gradients of loops beside numba's value, on one thread, and measures their memory."""

import functools
import tempfile
import timeit

import numba
import numpy as np
from loop_programs import PROGRAMS
from overheads import in_new_process

import autotape as at

LONG_RUN = """
import resource, time, numpy as np, autotape as at
def energy(c):
    u = np.sin(100 * c)
    for _ in range({steps}):
        u[1:-1] += c[1:-1] * (u[2:] + u[:-2] - 2 * u[1:-1])
    return np.sum(u * u)
c, gradient = np.random.default_rng(0).uniform(0.1, 0.2, (256, 256)), at.function(at.grad(energy))
gradient(c)
start = time.perf_counter()
gradient(c)
microseconds = (time.perf_counter() - start) / {steps} * 1e6
megabytes = resource.getrusage(0).ru_maxrss / 1024
print({result})
"""
STRAIGHT_CODE = """
import time, numpy as np, autotape as at
def energy(u):
    for rate in iter(np.linspace(0.1, 0.2, {steps}).tolist()):  # an iterator's loop is unrolled
        u = u + rate * (np.roll(u, 1) + np.roll(u, -1) - 2 * u) ** 3
    return u @ u
at.function(np.sin)(np.ones(2))  # which starts the runtime
start = time.perf_counter()
at.function(at.grad(energy))(np.ones(1000))
print(time.perf_counter() - start)
"""


def seconds(call):
    return min(timeit.repeat(call, number=1, repeat=30))


def cost_of(make):
    f, (x, *rest) = make(np.random.default_rng(0))
    plain, ours = numba.njit(f), at.function(at.value_and_grad(f))
    (value, gradient), move = ours(x, *rest), 1e-7 * x * np.random.default_rng(1).standard_normal(x.shape)
    terms = np.asarray(gradient) * move
    assert np.isclose(value, plain(x, *rest))
    assert abs((plain(x + move, *rest) - plain(x - move, *rest)) / 2 - terms.sum()) < 1e-3 * np.linalg.norm(
        terms
    )
    reference = seconds(functools.partial(plain, x, *rest))
    forward = at.function(lambda x, *rest: at.jvp(lambda x: f(x, *rest), (x,), (move,))[1])
    assert np.isclose(forward(x, *rest), terms.sum(), atol=0)
    return reference, *[seconds(functools.partial(mode, x, *rest)) / reference for mode in (ours, forward)]


def main():
    at.set_num_threads(1)
    print("| Program | numba's value (ms) | Value and gradient, as a multiple | `jvp` |\n|---|--:|--:|--:|")
    costs = []
    for make in PROGRAMS:
        reference, *cost = cost_of(make)
        costs.append(cost)
        print(f"| {make.__name__} | {reference * 1e3:.2f} | {cost[0]:.1f} | {cost[1]:.1f} |")
    print(f"| Geometric mean | | {' | '.join(f'{x:.1f}' for x in np.exp(np.log(costs).mean(0)))} |\n")
    for steps in (200, 8000):
        time, memory = (
            in_new_process(LONG_RUN.format(steps=steps, result=name), AUTOTAPE_NUM_THREADS="1")
            for name in ("microseconds", "megabytes")
        )
        print(f"{steps} steps on a 256 by 256 grid: {time:.0f} µs a step, and a peak of {memory:.0f} MB")
    for steps in (200, 800):
        with tempfile.TemporaryDirectory() as cache:
            first = in_new_process(STRAIGHT_CODE.format(steps=steps), AUTOTAPE_CACHE_DIR=cache)
        print(f"First gradient of {steps} unrolled steps: {first:.1f} s")


if __name__ == "__main__":
    main()
