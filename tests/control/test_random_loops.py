"""Compiled derivatives of random loops, against the eager tape's, which sees every step as plain ops."""

import numpy as np
import pytest
from random_loops import arguments, loop_program
from stories import assert_alike

import autotape as at
from autotape.graph import stack


def first_order(f, x, w):
    assert_alike(at.function(at.value_and_grad(f, (0, 1)))(x, w), at.value_and_grad(f, (0, 1))(x, w), 1e-7)


def with_checkpoints(f, x, w):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stack, "BUDGET", 200)
        first_order(f, x, w)


def second_order(f, x, w):
    def along(x, w):
        return (at.grad(f)(x, w) * np.cos(x[::-1])).sum()

    assert_alike(at.function(at.grad(along))(x, w), at.grad(along)(x, w), 1e-6)
    product = at.function(lambda x, w: at.hvp(lambda x: f(x, w), x, np.cos(x[::-1])))(x, w)
    assert_alike(product, at.vjp(lambda x: at.grad(f)(x, w), x)[1](np.cos(x[::-1]))[0], 1e-6)


def forward_mode(f, x, w):
    slope = at.function(lambda x, w: at.jvp(lambda x: f(x, w), (x,), (np.cos(x),))[1])(x, w)
    assert_alike(slope, (at.grad(f)(x, w) * np.cos(x)).sum(), 1e-7)


def batched(f, x, w):
    xs = np.stack([x, -x, x[::-1]])
    expected = np.stack([at.grad(f)(each, w) for each in xs])
    assert_alike(at.function(at.vmap(at.grad(f), (0, None)))(xs, w), expected, 1e-7)
    assert_alike(at.function(at.grad(lambda xs: at.vmap(f, (0, None))(xs, w).sum()))(xs), expected, 1e-7)


CHECKS = [first_order, with_checkpoints, second_order, forward_mode, batched]


SEEDS = [seed for seed in range(200) if len(loop_program(seed)[1]) < 900]  # longer ones are slow to compile


@pytest.mark.parametrize(
    "number", [*range(7), *[pytest.param(i, marks=pytest.mark.slow) for i in range(7, 40)]]
)
def test_random_loops(number):
    seed = SEEDS[number]
    f, source = loop_program(seed)
    print(source)
    CHECKS[number % len(CHECKS)](f, *arguments(seed))
