"""Compiled values and gradients equal eager ones, to rounding."""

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


def check_program(source, arrays):
    scope = {"np": np, "at": at}
    exec(source, scope)
    expected = outcome(lambda f: f, scope["program"], arrays)
    found = outcome(at.function, scope["program"], arrays)
    single = (
        "float32" in source or "state" in source.partition("\n")[2] or any(a.dtype == "f4" for a in arrays)
    )
    rounding = 2e-4 if single or "int8" in source else 1e-11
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
