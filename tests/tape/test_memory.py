"""What is kept alive, and how work grows. Measured in bytes and elements, never in seconds."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import autotape as at
from autotape.core.dispatch import active, interpreting
from autotape.core.interpreter import Interpreter

MILLION = 1_000_000
ARRAY = 8 * MILLION  # bytes


@pytest.fixture
def allocated():
    """Gives the bytes held now and at the peak. The collector is off, so a cycle counts as a leak."""
    gc.disable()
    tracemalloc.start()
    yield tracemalloc.get_traced_memory
    tracemalloc.stop()
    gc.enable()


def memory_of(tensor):
    """A weak reference to the array that owns the tensor's memory."""
    return weakref.ref(np.asarray(tensor).base)


def affine_chain(x, rounds):
    for _ in range(rounds):
        x = x * 2 + 1
    return x


@pytest.fixture
def large_variable():
    w = at.Variable(np.zeros(MILLION))
    at.grad(lambda x: affine_chain(x, 2).sum())(w)  # loads the kernels
    return w


def test_an_affine_chain_keeps_no_intermediate(large_variable, allocated):
    with at.GradientTape() as tape:
        y = affine_chain(large_variable, 50)
    assert ARRAY <= allocated()[0] < 1.5 * ARRAY
    assert tape.gradient(y, large_variable)[0].item() == 2**50
    assert allocated()[1] < 5 * ARRAY


@pytest.mark.parametrize(
    ("use", "is_needed"),
    [
        (lambda h: h + 1, False),
        (lambda h: h * 3, False),
        (lambda h: np.ones((2, 3)) @ h, False),
        (lambda h: h[[0, 1]], False),
        (lambda h: h[1:].sum(), False),
        (lambda h: np.concatenate([h, h]), False),
        (np.mean, False),
        (np.exp, False),
        (np.sin, True),
    ],
)
def test_an_input_is_kept_only_if_its_rule_needs_it_and_only_until_backward(use, is_needed):
    w = at.Variable(np.ones(3))
    with at.GradientTape() as tape:
        h = w + 1
        y = use(h)
    memory = memory_of(h)
    del h
    assert (memory() is not None) == is_needed
    tape.gradient(y, w)
    assert memory() is None


@pytest.mark.parametrize("persistent", [False, True])
def test_results_do_not_keep_their_tape_alive(persistent, allocated):
    w = at.Variable(np.ones(3))
    with at.GradientTape(persistent) as tape:
        h = w + 1
        y = np.sin(h)
    memory = memory_of(h)
    del h, tape
    assert memory() is None
    assert y.shape == (3,)


def test_a_variable_lets_go_of_its_old_value():
    w = at.Variable(np.ones(3))
    memory = memory_of(w)
    w.assign_add(1)
    assert memory() is None


def test_a_copy_of_a_slice_lets_go_of_the_whole():
    whole = at.zeros(100)
    memory, part = memory_of(whole), whole[:2].copy()
    del whole
    assert memory() is None
    assert part.tolist() == [0, 0]


@pytest.mark.parametrize(("style", "steps"), [("tape", 10_000), ("persistent", 1000), ("grad", 1000)])
@pytest.mark.slow
def test_memory_is_flat_over_training(style, steps, allocated):
    w, target = at.Variable(np.zeros(3)), np.arange(3.0)

    def loss(w):
        return np.sum((w - target) ** 2)

    def train(count):
        for _ in range(count):
            if style == "grad":
                gradient = at.grad(loss)(w)
            else:
                with at.GradientTape(style == "persistent") as tape:
                    value = loss(w)
                gradient = tape.gradient(value, w)
            w.assign_sub(0.25 * gradient)
        return allocated()[0]

    settled = train(2500)  # by then CPython's free lists, of 2,000 tuples each, are full
    assert train(steps) - settled < 8 * steps  # less than a pointer per step
    assert w.tolist() == target.tolist()


def test_a_forgotten_persistent_tape_stops_growing(allocated):
    w = at.Variable(1.0)
    with at.GradientTape(persistent=True) as tape:
        y = w * w

    def work(count):
        for _ in range(count):
            np.negative(w)
        return allocated()[0]

    settled = work(11_000)
    assert work(5000) - settled < 8 * 5000
    assert tape.gradient(y, w).item() == 2


@pytest.mark.slow
def test_a_chain_of_a_million_ops():
    def chain(x):
        for _ in range(MILLION - 1):
            x = -x
        return x * 3

    assert at.grad(chain)(1.0) == -3


def test_a_long_chain_of_views():
    base = view = at.zeros(3)
    for _ in range(5001):
        view = view[::-1]
    view[0] = 1
    base[0] = 2
    assert (base.tolist(), view.tolist()) == ([2, 0, 1], [1, 0, 2])


class ElementCounter(Interpreter):
    elements = 0

    def apply(self, op, inputs, attributes):
        result = self.below.apply(op, inputs, attributes)
        self.elements += result.size
        return result


@pytest.mark.parametrize(
    "read",
    [
        lambda x, i: x[i],
        lambda x, i: x[[i]],
        lambda x, i: x[i, 0],
        lambda x, i: x[i, [0, 1]],
        lambda x, i: x.T[:, i],
    ],
    ids=["row", "listed row", "element", "columns of a row", "column of the transpose"],
)
def test_the_backward_pass_of_reading_row_by_row_is_linear(read):
    def work(rows):
        _, pullback = at.vjp(lambda x: sum(read(x, i).sum() for i in range(rows)), np.ones((rows, 8)))
        with interpreting(counter := ElementCounter(active())):
            pullback(1.0)
        return counter.elements

    assert work(400) < 4.5 * work(100)
