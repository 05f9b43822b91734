"""Times what reading users' Python costs: the guards of each call, and the first call of a long loop."""

import functools
import tempfile
import timeit

import numpy as np
from overheads import in_new_process

import autotape as at

RUNGE_KUTTA = """
import math, time, numpy as np, autotape as at
def slope(y):
    return np.array([y[1], -math.sin(y[0])])
def energy(y):
    for _ in range({steps}):
        k1 = slope(y)
        k2 = slope(y + 0.005 * k1)
        k3 = slope(y + 0.005 * k2)
        y = y + 0.01 / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + 0.01 * k3))
    return y @ y
at.function(np.sin)(np.ones(2))  # which starts the runtime
start = time.perf_counter()
at.function(at.grad(energy))(np.ones(2))
print(time.perf_counter() - start)
"""


def microseconds(call, number=2000):
    return min(timeit.repeat(call, number=number, repeat=9)) / number * 1e6


def guards_of(step, *args):
    """The time of the check that precedes each call."""
    step(*args)
    (trace,) = step._traces
    return microseconds(lambda: trace.check(args, {}, None))


def training_step(model, variables):
    optimizer = at.optim.Adam(variables(), 1e-3)

    @at.function
    def step(x):
        with at.GradientTape() as tape:
            loss = model(x).sum()
        optimizer.step(tape.gradient(loss, variables()))

    return step


def main():
    x, rows = np.ones((2, 4), np.float32), {}
    model = at.nn.Sequential(*[at.nn.Linear(4, 4, i) for i in range(100)])
    pairs = [(layer.weight, layer.bias) for layer in model]

    def by_hand(x):
        for weight, bias in pairs:
            x = x @ weight + bias
        return x

    for title, step in {
        "a module": training_step(model, lambda: model.trainable_variables),
        "a list of pairs": training_step(by_hand, lambda: pairs),
    }.items():
        rows[f"Guards of a training step with 200 Variables in {title}"] = f"{guards_of(step, x):.1f} µs"
    times = []
    for count in (4, 100_000_000 // 32):
        table = np.ones((count, 4))
        lookup = at.function(lambda i, table=table: table[i].sum())
        times.append(microseconds(functools.partial(lookup, np.array(1))))
    rows["A call that indexes a captured array of 128 bytes, and of 100 MB"] = "{:.1f} µs, {:.1f} µs".format(
        *times
    )
    times = []
    for steps in (100, 100_000):
        with tempfile.TemporaryDirectory() as cache:
            times.append(in_new_process(RUNGE_KUTTA.format(steps=steps), AUTOTAPE_CACHE_DIR=cache))
    rows["First gradient of a Python loop of 100 Runge-Kutta steps, and of 100,000"] = (
        "{:.2f} s, {:.2f} s".format(*times)
    )
    return rows


if __name__ == "__main__":
    for title, figure in main().items():
        print(f"{title}: {figure}")
