"""Every registered op is either exported with NumPy's results, or refused by name."""

import functools
import itertools

import numpy as np
import pytest
from export_support import Exported

import autotape as at
from autotape.api.lazy import load_lazy_modules
from autotape.core.dispatch import run
from autotape.core.op import Family
from autotape.core.registry import OPS
from autotape.errors import UnsupportedError
from autotape.export import rules as _rules  # noqa: F401
from autotape.export.scope import FORMULAS, RULES
from autotape.testing.cases import Cases
from autotape.testing.subject import subject_of

load_lazy_modules()
NAMES = [name for name, op in OPS.items() if op.is_built_in and not op.holds_graphs]
PROMISED = [name for name in NAMES if OPS[name] in RULES or OPS[name] in FORMULAS]


def applied(name, attributes, *inputs):
    result = run(OPS[name], tuple(map(at.asarray, inputs)), attributes)
    if "partition" in name:  # the order on each side is not specified
        return np.take(result, attributes["kth"], attributes["axis"])
    return result


def together(calls):
    """One model for many calls, which is much quicker than a model for each."""
    functions = [function for function, _ in calls]
    groups = [list(inputs) for _, inputs in calls]
    return Exported(lambda groups: [f(*xs) for f, xs in zip(functions, groups, strict=True)], groups), groups


@pytest.mark.parametrize(
    "name", [x if x in PROMISED else pytest.param(x, marks=pytest.mark.slow) for x in NAMES]
)
def test_op_agrees_or_is_refused(name):
    cases = Cases(subject_of(name), {})
    valid = list(filter(cases.runs, cases.listed))
    chosen = valid[:: len(valid) // 4 + 1] + valid[-1:]
    calls = [
        (functools.partial(applied, name, example.attributes), [np.asarray(x) for x in example.inputs])
        for example in map(cases.filled, chosen)
    ]
    try:
        exported, groups = together(calls)
    except UnsupportedError as error:
        assert name not in PROMISED
        assert f"the op {name!r} at {__file__}" in str(error) or "complex" in str(error)
    else:
        exported.agrees(groups, rtol=1e-10, atol=1e-13)


def awkward(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        return np.array([0, 1, -1, 0.1, -2.5, 3.5, 8, 1e3, 1e-9, -40, np.inf, -np.inf, np.nan], dtype)
    info = np.iinfo(dtype)
    return (
        np.array([0, 1, 2, 7, -1, -3, 64, info.max // 3, info.max - 1], object)
        .clip(info.min, info.max)
        .astype(dtype)
    )


def calls_on(name, dtype):
    op, x = OPS[name], awkward(np.dtype(dtype))
    if op.family is Family.ELEMENTWISE:
        other = x[x >= 0] if name == "power" and x.dtype.kind != "f" else x
        yield {}, [x] if len(op.inputs) == 1 else [x[:, None], other]
        return
    table = np.stack([x, x[::-1], np.sort(x), np.roll(x, 2), x[:1].repeat(len(x)), x[-2:-1].repeat(len(x))])
    for axis in range(2):
        yield (
            {"axis": (axis,), "keepdims": False} if op.family is Family.REDUCTION else {"axis": axis},
            [table],
        )


PLAIN = [
    name
    for name in PROMISED
    if OPS[name].family in (Family.ELEMENTWISE, Family.REDUCTION, Family.ALONG_AXIS)
    if not OPS[name].cases or name in ("argmax", "argmin", "sort", "argsort")
    if name not in ("softmax", "log_softmax", "zero_rule")
]


@pytest.mark.slow
@pytest.mark.parametrize("name", PLAIN)
def test_op_on_awkward_values(name):
    tried = 0
    for dtypes, rtol, atol in (
        (["f8", "i8", "?"], 1e-12, 1e-15),
        (["f4", "i4", "u8"], 2e-5, 2e-7),
        (["f2", "u1"], 4e-3, 2e-7),
    ):
        calls = []
        for attributes, inputs in itertools.chain(*[calls_on(name, dtype) for dtype in dtypes]):
            try:
                with np.errstate(all="ignore"):
                    result = np.asarray(OPS[name].compute(*inputs, **attributes))
            except TypeError:  # NumPy has no loop for this dtype
                continue
            is_coarser = result.dtype.kind == "f" and np.finfo(result.dtype).eps > rtol
            if not is_coarser and (name, inputs[0].dtype.str[1:]) not in REFUSED:
                calls.append((functools.partial(applied, name, attributes), inputs))
        if calls:
            exported, groups = together(calls)
            exported.agrees(groups, rtol=rtol, atol=atol)
            tried += 1
    assert tried


REFUSED = {
    *[(name, "u8") for name in ("floor_divide", "remainder", "power", "right_shift")],
    *[("reciprocal", code) for code in ("i8", "i4", "u8", "u1", "b1")],
}


def test_mixed_dtypes_are_promoted_as_in_numpy():
    def f(small, whole, single):
        return small + small, small * whole, whole / whole, whole + single, single < whole, small // single

    inputs = np.array([200, 3], np.uint8), np.array([2**24 + 1, -7], np.int32), np.float32([2**24, 0.1])
    Exported(f, *inputs).agrees(*inputs, rtol=1e-6, atol=0)


def test_products_keep_double_precision():
    x = np.random.default_rng(0).standard_normal((2, 3, 3))
    Exported(lambda x: ((x * 0.1).mT @ x[0]) / 0.7, x).agrees(x, rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extremes_of_infinities(dtype):
    x = np.array([[-np.inf] * 20, [np.inf] * 20], dtype)
    Exported(lambda x: (x.max(1), x.min(1), x.T.max(0), x[0].max(), at.logsumexp(x, 1)), x).agrees(x)
