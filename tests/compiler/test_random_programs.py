"""Compiled values and gradients equal eager ones, and forward mode agrees with reverse mode, to rounding."""

import os
import random

import numpy as np
import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st
from random_programs import THRESHOLDS, draw_program

import autotape as at

PROGRAMS = int(os.environ.get("AUTOTAPE_TEST_PROGRAMS", 2 * settings().max_examples))


def values_and_gradients(program, state, *inputs):
    with at.GradientTape() as tape:
        tape.watch(inputs[:3])
        results = program(*inputs, state)
    weights = [np.cos(np.arange(result.size)).reshape(result.shape) for result in results]
    return results, tape.gradient(results, [*inputs[:3], state], weights, "zero")


def outcome(wrap, program, arrays):
    state = at.Variable(np.float32(1), name="state")
    with np.errstate(all="ignore"):
        results, gradients = wrap(values_and_gradients)(
            program, state, *map(at.asarray, arrays), at.tensor(1)
        )
    return [x.numpy() for x in (*results, state, *gradients)]


def rounding_of(source, arrays):
    single = (
        "float32" in source
        or "state" in source.partition("\n")[2]
        or any(a.dtype.char in "fF" for a in arrays)
    )
    return 2e-4 if single or "int8" in source else 1e-11


def check_program(source, arrays):
    scope = {"np": np, "at": at}
    exec(source, scope)
    expected = outcome(lambda f: f, scope["program"], arrays)
    found = outcome(at.function, scope["program"], arrays)
    rounding = rounding_of(source, arrays)
    finite = all(np.isfinite(x).all() for x in (*arrays, *expected))
    scale = max(np.abs(x[np.isfinite(x)]).max(initial=1) for x in expected)
    for position, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        if not finite and position >= len(expected) - 4:
            # Whether infinite terms of a gradient meet a zero before or after they are summed is not fixed.
            ours, theirs = (np.where(np.isfinite(theirs), x, 0) for x in (ours, theirs))
        np.testing.assert_allclose(
            ours, theirs, rounding, rounding * scale, strict=True, err_msg=f"result {position}"
        )


@settings(max_examples=PROGRAMS, phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_compiled_programs_agree_with_eager_ones(seed):
    source, arrays = draw_program(random.Random(seed))
    note(f"{source}\n{[(array.shape, array.dtype) for array in arrays]}")
    check_program(source, arrays)


@pytest.mark.parametrize("threshold", THRESHOLDS)
@settings(max_examples=max(PROGRAMS // 10, 1), phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_so_do_programs_past_a_threshold(threshold, seed):
    source, arrays = draw_program(random.Random(f"{seed} {threshold}"), threshold)
    note(f"{source}\n{[(array.shape, array.dtype) for array in arrays]}")
    assert arrays[2].size > threshold
    check_program(source, arrays)


def check_forward_mode(source, arrays, wrap):
    scope, one, rng = {"np": np, "at": at}, at.tensor(1), np.random.default_rng(0)
    exec(source, scope)

    def like(x):
        real, imaginary = rng.normal(size=(2, *x.shape))
        return np.asarray(real + 1j * imaginary if x.dtype.kind == "c" else real, x.dtype)

    def with_new_state():
        state = at.Variable(np.float32(1))
        return lambda *inputs: [y for y in scope["program"](*inputs, one, state) if y.dtype.kind in "fc"]

    f, directions = with_new_state(), [like(x) for x in arrays]
    with np.errstate(all="ignore"):
        tangents = wrap(lambda xs, vs: at.jvp(f, xs, vs)[1])(list(map(at.asarray, arrays)), directions)
        results, pullback = at.vjp(with_new_state(), *map(at.asarray, arrays))
        upstreams = [like(y) for y in results]
        pairs = [
            *zip(upstreams, tangents, strict=True),
            *zip(directions, [-g for g in pullback(upstreams)], strict=True),
        ]
        terms = np.concatenate([np.ravel(np.conj(a) * np.asarray(b)).real for a, b in pairs]).astype(float)
    assert [(t.shape, t.dtype) for t in tangents] == [(y.shape, y.dtype) for y in results]
    if all(np.isfinite(x).all() for x in (*arrays, *results)):
        assert abs(terms.sum()) <= rounding_of(source, arrays) * (1 + abs(terms).sum())


@pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["eager", "compiled"])
@settings(max_examples=max(PROGRAMS // 2, 1), phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_forward_mode_is_the_transpose_of_reverse_mode(wrap, seed):
    source, arrays = draw_program(random.Random(f"forward {seed}"))
    note(f"{source}\n{[(array.shape, array.dtype) for array in arrays]}")
    check_forward_mode(source, arrays, wrap)
