"""Python's own `for`, `if` and `while` as a reference, and programs that take either kind of flow."""

import types

import numpy as np
import pytest
from function_support import (
    tensors,
)

import autotape as at

MODES = pytest.mark.parametrize(
    "wrap", [lambda f: lambda *args: f(*tensors(args)), at.function], ids=["eager", "compiled"]
)


def python_scan(f, carry, xs=None, length=None, reverse=False):
    order, ys = -1 if reverse else 1, []
    for x in ([None] * length if xs is None else list(xs))[::order]:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, None if ys[0] is None else at.stack(ys[::order])


def python_while(keep_going, body, carry):
    while keep_going(carry):
        carry = body(carry)
    return carry


PYTHON = types.SimpleNamespace(
    scan=python_scan, while_loop=python_while, cond=lambda pred, a, b, *args: (a if pred else b)(*args)
)


def in_scan(flow, step, x):
    return flow.scan(lambda c, _: (step(c), None), x, length=2)[0]


def in_while(flow, step, x):
    return flow.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, step(c[1])), (0, x))[1]


def in_cond(flow, step, x):
    return flow.cond(abs(x).sum() < 100, step, lambda y: y, x)


KINDS = pytest.mark.parametrize("inside", [in_scan, in_while, in_cond])


def nth(count):
    def transform(f):
        for _ in range(count):
            f = at.grad(lambda x, f=f: np.sum(f(x) * np.array([1.0, 0.5, -0.25])))
        return f

    return transform


def recurrence(flow, x):
    def step(c, row):
        return np.sin(c * row) + x[0] * c, c * row

    carry, ys = flow.scan(step, x[1] * x[2], x, reverse=True)
    return carry * x + ys
