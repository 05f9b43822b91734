"""What the tests of convolution, attention and normalisation share."""

import numpy as np
import pytest

import autotape as at

FLOATS = pytest.mark.parametrize("dtype", ["float32", "float64"])
MODES = pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])


def normal(*shape, dtype="f8", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def value_and_gradients(f, upstream, *inputs, compiled=False):
    def run(upstream, *inputs):
        value, pullback = at.vjp(f, *inputs)
        return value, *pullback(upstream)

    return [np.asarray(x) for x in (at.function(run) if compiled else run)(upstream, *inputs)]


def assert_rounded(found, expected, dtype, ulps=32):
    """Each array has the dtype, and is right to so many ulps of its largest element."""
    for position, (ours, exact) in enumerate(zip(found, expected, strict=True)):
        assert (ours.shape, ours.dtype) == (exact.shape, dtype)
        slack = ulps * np.finfo(dtype).eps * np.abs(exact).max(initial=0)
        np.testing.assert_allclose(ours, exact, 0, slack, equal_nan=False, err_msg=f"result {position}")


def assert_any_thread_count(compute):
    before, results = at.get_num_threads(), set()
    try:
        for count in (1, 2, 3, 7):
            at.set_num_threads(count)
            results.add(b"".join(x.tobytes() for x in compute()))
    finally:
        at.set_num_threads(before)
    assert len(results) == 1


def assert_backward_sees_what_forward_saw(f, array, source):
    """`f(array, source)` is differentiated after the array has been overwritten."""
    expected, source = at.grad(lambda s: f(array, s).sum())(source), at.tensor(source)
    with at.GradientTape() as tape:
        tape.watch(source)
        total = f(array, source).sum()
    array[...] = 1
    np.testing.assert_array_equal(tape.gradient(total, source), expected)
