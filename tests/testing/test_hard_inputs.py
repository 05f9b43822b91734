"""Faults that ordinary inputs do not show are caught, and their repairs raise no alarm."""

import math
import re
import threading
from typing import Literal

import numpy as np
import pytest
from hypothesis import strategies as st

import autotape as at
from autotape.testing import check_op, kinks, search, tensors

QUICKLY = {"order": 1, "max_examples": 1}
slow = pytest.mark.slow


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def in_double(f):
    return lambda x: f(x.astype(float)).astype(x.dtype)


def softplus(x):
    return np.logaddexp(0, x)


def rows(x):
    if x.ndim != 2 or not x.size:
        raise ValueError("rows only")
    return x


def tied(x):
    return x == x.max(1, keepdims=True)


def row_max(x):
    return rows(x).max(1)


def norm(x):
    return np.hypot.reduce(rows(x), 1, initial=0)


def unit(g, x, out, at_zero):
    length = out[:, None]
    return g[:, None] * np.where(length == 0, at_zero, x / np.where(length == 0, 1, length))


def whole_tiles(g, x, axis, tile):
    size = x.shape[axis]
    kept = np.arange(size) < (size if size < tile else size // tile * tile)
    return g * np.expand_dims(kept, 1 - axis)


def total(x, *, axis=0):
    return np.cumsum(rows(x), axis)


def total_rule(g, axis):
    return np.flip(np.cumsum(np.flip(g, axis), axis), axis)


def shifted(x, *, step=1):
    return np.roll(x, step)


def signed(x, *, negate=False):
    return -x if negate else x


def reduced(x, *, mode: Literal["sum", "mean"] = "sum"):
    return rows(x).sum() / (x.size if mode == "mean" else 1)


# The faulty body and rule, what the failure says, and the repaired body and rule. None is the same.
PAIRS = {
    "body overflows": (
        (lambda x: np.log1p(np.exp(x)), lambda g, x: g * sigmoid(x)),
        "in float32 the result is not finite",
        (softplus, None),
    ),
    "body overflows in float64 alone": (
        (in_double(lambda x: np.log1p(np.exp(x))), lambda g, x: g * sigmoid(x)),
        "the result is not finite",
        (in_double(softplus), None),
    ),
    "rule overflows": (
        (softplus, lambda g, x: g * np.exp(x) / (1 + np.exp(x))),
        "gradient of x is not finite",
        (None, lambda g, x: g * sigmoid(x)),
    ),
    "rule overflows to zero": (
        (lambda x: np.hypot(x, 1), lambda g, x: g * x / np.sqrt(x * x + 1)),
        "gradient of x is lost",
        (None, lambda g, x, out: g * (x / out)),
    ),
    "body underflows": (
        (lambda x: x * np.log(x * x + (x == 0)) / 2, lambda g, x: g * (np.log(abs(x)) + 1)),
        "not finite",
        (lambda x: x * np.log(abs(x) + (x == 0)), None),
    ),
    "NaN at zero": (
        (norm, lambda g, x, out: g[:, None] * (x / out[:, None])),
        "at a kink or a tie, the gradient is not finite",
        (None, lambda g, x, out: unit(g, x, out, 0)),
    ),
    "outside the ball at zero": (
        (norm, lambda g, x, out: unit(g, x, out, 0.8)),
        "no subgradient",
        (None, lambda g, x, out: unit(g, x, out, 0.3)),
    ),
    "ties add up": (
        (row_max, lambda g, x: g[:, None] * tied(x)),
        "no subgradient",
        (None, lambda g, x: g[:, None] * tied(x) / tied(x).sum(1, keepdims=True)),
    ),
    "ties get nothing": (
        (row_max, lambda g, x: g[:, None] * tied(x) * (tied(x).sum(1, keepdims=True) == 1)),
        "no subgradient",
        (None, lambda g, x: g[:, None] * (np.arange(x.shape[1]) == x.argmax(1)[:, None])),
    ),
    "wrong at a far kink": (
        (lambda x: np.minimum(x, 250), lambda g, x: g * (1.0 * (x <= 250) + (x == 250))),
        "no subgradient",
        (None, lambda g, x: g * (x <= 250)),
    ),
    "forgets a far clamp": (
        (lambda x: np.maximum(x, -65504), lambda g: g),
        "order 1",
        (None, lambda g, x: g * (x > -65504)),
    ),
    "forgets a very far clamp": (
        (lambda x: np.minimum(x, 1e9), lambda g: g),
        "order 1",
        (None, lambda g, x: g * (x < 1e9)),
    ),
    "clamps at another place": (
        (lambda x: np.minimum(x, 1000), lambda g, x: g * (x < 1024)),
        "order 1",
        (None, lambda g, x: g * (x < 1000)),
    ),
    "forgets a clamp of a wave": (
        (lambda x: np.sin(np.minimum(x, 5000)), lambda g, x: g * np.cos(x)),
        "order 1",
        (None, lambda g, x: g * np.cos(x) * (x < 5000)),
    ),
    "forgets a floor": (
        (
            lambda x: np.log(np.maximum(abs(x), 1e-10)),
            lambda g, x: g * np.sign(x) / np.maximum(abs(x), 1e-10),
        ),
        "order 1",
        (None, lambda g, x: g * np.sign(x) * (abs(x) > 1e-10) / np.maximum(abs(x), 1e-10)),
    ),
    "drops the last rows": (
        (lambda x: 1 * rows(x), lambda g, x: whole_tiles(g, x, 0, 64)),
        r"input shapes +\(67, 3\)",
        (None, lambda g: g),
    ),
    "drops the last columns": (
        (lambda x: 1 * rows(x), lambda g, x: whole_tiles(g, x, 1, 2048)),
        r"input shapes +\(2, 4099\)",
        (None, lambda g: g),
    ),
    "ignores the axis": (
        (total, lambda g: total_rule(g, 0)),
        r"pass attributes=\{'axis': 0\}",
        (None, total_rule),
    ),
    "ignores an integer": (
        (shifted, lambda g: np.roll(g, -1)),
        "attributes={'step': 2}",
        (None, lambda g, step: np.roll(g, -step)),
    ),
    "ignores a flag": (
        (signed, lambda g: g),
        "attributes={'negate': True}",
        (None, lambda g, negate: -g if negate else g),
    ),
    "ignores a mode": (
        (reduced, lambda g, x: g + 0 * x),
        "attributes={'mode': 'mean'}",
        (None, lambda g, x, mode: (g + 0 * x) / (x.size if mode == "mean" else 1)),
    ),
}
FEW = "body overflows", "ties add up", "forgets a far clamp", "drops the last rows", "ignores the axis"
NAMES = [name if name in FEW else pytest.param(name, marks=slow) for name in PAIRS]


@pytest.mark.parametrize("name", NAMES)
def test_the_fault_is_caught_and_its_case_fails_again(define, name):
    with pytest.raises(AssertionError, match=PAIRS[name][1]) as first:
        check_op(define(*PAIRS[name][0]), **QUICKLY)
    if "input shapes" not in str(first.value):
        with pytest.raises(AssertionError, match=re.escape(str(first.value).splitlines()[0])):
            case = str(first.value).partition("To reproduce:\n")[2].replace("    ", "")
            exec(case, {"at": at, "np": np, "st": st, "check_op": check_op})


@slow
@pytest.mark.parametrize("name", PAIRS)
def test_its_repair_passes(define, name):
    faulty, _, repaired = PAIRS[name]
    check_op(define(*[new or old for old, new in zip(faulty, repaired, strict=True)]), **QUICKLY)


UNUSUAL = {
    "wiggles on a slope": lambda x: x + np.sin(3 * x) ** 2,
    "a tail that cancels": lambda x: 0.5 * x * (1 + np.tanh(0.8 * (x + 0.044715 * np.clip(x, -99, 99) ** 3))),
    "a saw": lambda x: x % 1.5,
    "stairs": lambda x: x + np.floor(x),
    "a median": np.median,
    "weighted ranks": lambda x: np.sort(x, axis=None) @ np.cos(np.arange(x.size, dtype=x.dtype)),
    "a narrow ramp": lambda x: np.clip(x, -1e-9, 1e-9),
    "a cusp": lambda x: np.sqrt(abs(x)),
    "a far edge": lambda x: np.sqrt(100 - x),
    "true overflow": lambda x: np.exp(x * x),
}


@slow
@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_functions_raise_no_alarm(name):
    check_op(UNUSUAL[name], max_examples=1)


@pytest.mark.parametrize("name", ["body overflows", "forgets a far clamp", "forgets a floor"])
def test_the_remedy_that_a_failure_gives_works(define, name):
    op = define(*PAIRS[name][0])
    with pytest.raises(AssertionError, match="pass magnitudes=") as failure:
        check_op(op, **QUICKLY)
    magnitudes = eval(re.search(r"magnitudes=(\(.*?\))", str(failure.value))[1])
    assert (
        f"{magnitudes[1]:g}"
        in check_op(op, magnitudes=magnitudes, **QUICKLY).checked["large and tiny inputs"]
    )


def test_a_domain_narrows_the_check_of_a_function():
    @at.custom_gradient
    def f(x):
        return abs(x), lambda g: g

    with pytest.raises(AssertionError, match="order 1"):
        check_op(f, **QUICKLY)
    check_op(f, domain=(0, 5), **QUICKLY)


def test_a_clamp_near_the_end_of_a_domain_is_found(define):
    op = define(lambda p: np.log1p(-np.minimum(p, 1 - 1e-4)), lambda g, p: g / (p - 1), domain=(0, 1))
    with pytest.raises(AssertionError, match="order 1"):
        check_op(op, **QUICKLY)


def test_a_label_to_ignore_is_made_to_occur(define):
    def body(x, labels, *, ignored=-100):
        if x.shape != labels.shape:
            raise ValueError("one label each")
        return x * (labels != ignored)

    with pytest.raises(AssertionError, match="'ignored': 0"):
        check_op(define(body, lambda g: (g, None), domain=(None, range(1000))), **QUICKLY)


def test_attributes_vary_under_a_strategy_and_in_functions(define):
    with pytest.raises(AssertionError, match="'negate': True"):
        check_op(define(signed, lambda g: g), tensors(3))

    @at.custom_gradient
    def scaled(x, times=1):
        return times * x, lambda g: g

    with pytest.raises(AssertionError, match="'times': 2"):
        check_op(scaled)


def test_attributes_that_are_not_varied_are_reported(define):
    def body(x, *, noisy=False, name="a", fixed=1):
        return x * fixed + noisy * np.random.default_rng().normal()

    skipped = check_op(define(body, lambda g: g), attributes={"fixed": 1}, **QUICKLY).skipped
    assert [key for key in skipped if "other values" in key] == [
        "other values of noisy",
        "other values of name",
    ]


def test_shapes_that_are_related_oddly_are_found(define):
    def body(x, y):
        if x.ndim != 1 or y.shape != (2 * len(x),):
            raise ValueError("two for each")
        return x + y[::2]

    with pytest.raises(AssertionError, match="order 1"):
        check_op(define(body, lambda g: (g, np.repeat(g, 2))), **QUICKLY)


@pytest.mark.parametrize("extra", [0, 1])
def test_kinks_are_checked_up_to_a_size(define, extra):
    op, zeros = (
        define(lambda x: abs(x), lambda g, x: g * (np.sign(x) + 2 * (x == 0))),
        1.0 * (np.arange(kinks.MOST_ELEMENTS + extra) == 0),
    )
    if extra:
        assert "kinks have subgradients" in check_op(op, st.just(zeros)).skipped
    else:
        with pytest.raises(AssertionError, match="no subgradient"):
            check_op(op, st.just(zeros))


def test_an_iteration_that_never_ends_is_reported(define, monkeypatch):
    def body(x):
        while abs(x).max(initial=0) > 1e8:
            math.sin(0)
        return x

    monkeypatch.setattr(search, "PATIENCE", 1.0)
    threads = threading.active_count()
    with pytest.raises(AssertionError, match=r"(?s)did not return.*magnitudes=.*inputs = .*00000\."):
        check_op(define(body, lambda g: g), **QUICKLY)
    assert threading.active_count() == threads


def test_a_search_that_runs_out_of_time_says_so(monkeypatch):
    monkeypatch.setattr(search, "SEARCH_TIME", -1)
    report = check_op(np.tanh, **QUICKLY)
    assert "stopped after" in report.skipped["some large and tiny inputs"]
    assert "large and tiny inputs" not in report.checked


def test_a_slope_that_truly_overflows_is_no_fault():
    inputs = at.tensor([124.0, 99.6, 126.5]), at.tensor([0.33442446929724634, 1.8613319127855859, 1.19181])
    check_op("special.kv", st.just(inputs), order=1, properties=["derivatives_match_finite_differences"])
