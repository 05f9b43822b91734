"""The slow ways that the transforms are compared with: Python loops, and one gradient at a time."""

import numpy as np
import pytest

import autotape as at


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def looped(f, in_axes=0):
    """What `at.vmap` should give."""

    def batched(*args):
        axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(args)
        pairs = [(at.array(x), axis) for x, axis in zip(args, axes, strict=True)]
        size = next(x.shape[axis] for x, axis in pairs if axis is not None)
        results = [
            f(*[x.copy() if axis is None else np.take(x, i, axis) for x, axis in pairs]) for i in range(size)
        ]
        return at.tree_map(lambda *leaves: at.stack(leaves), *results)

    return batched


def by_rows(f):
    """What `at.jacobian` should give."""

    def jacobian(x):
        y, pullback = at.vjp(f, at.array(x))
        rows = [pullback(unit.reshape(y.shape))[0] for unit in np.eye(y.size, dtype=y.dtype)]
        return at.stack(rows).reshape(y.shape + np.shape(x))

    return jacobian


def tangent_by_rows(f, x, v):
    """The tangent that `at.jvp` should give."""
    return np.sum(by_rows(f)(x) * v, axis=tuple(range(-np.ndim(x), 0)))


def tangent(f, x, v):
    return at.jvp(f, (x,), (v,))[1]


def with_rule(rule):
    """The identity, whose gradient is `rule(upstream)`."""
    return at.custom_gradient(lambda x: (x, rule))


MODES = pytest.mark.parametrize("mode", [lambda f: f, at.function], ids=["eager", "compiled"])

# Ways to call a function that must change neither its value nor its derivatives.
WRAPPERS = {
    "plain": lambda f: f,
    "function": at.function,
    "recompute_grad": at.recompute_grad,
    "vmap": lambda f: lambda x: at.vmap(f)(x[None])[0],
    "scan": lambda f: lambda x: at.scan(lambda carry, _: (f(carry), None), x, length=1)[0],
    "cond": lambda f: lambda x: at.cond(x.sum() < 1e9, f, lambda x: x, x),
    "while_loop": lambda f: (
        lambda x: at.while_loop(lambda s: s[1] < 1e9, lambda s: (f(s[0]), s[1] + 2e9), (x, x.sum()))[0]
    ),
}
WRAPPED = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


def cases(name, table):
    return pytest.mark.parametrize(name, table.values(), ids=table)
