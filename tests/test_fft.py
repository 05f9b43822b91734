"""at.fft against numpy.fft, and its derivatives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autotape as at
from autotape.testing import check_gradients, check_op, shapes, tensors

ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
MANY_AXES = [name + suffix for name in ONE_AXIS[:4] for suffix in "2n"]
NORMS = st.sampled_from([None, "backward", "ortho", "forward"])
DTYPES = st.sampled_from(["float64", "float32", "complex128", "complex64", "int32", "bool"])


def sample(shape, dtype):
    real, imaginary = 3 * np.random.default_rng(0).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def require_numpys(name, x, *args):
    function = getattr(np.fft, name)
    try:
        expected = function(x, *args)
    except (ValueError, TypeError, IndexError) as error:
        with pytest.raises(next(c for c in (IndexError, ValueError, TypeError) if isinstance(error, c))):
            function(at.tensor(x), *args)
        return
    np.testing.assert_array_equal(function(at.tensor(x), *args).numpy(), expected, strict=True)
    spec = at.eval_shape(lambda x: function(x, *args), x)
    assert (spec.shape, spec.dtype) == (expected.shape, expected.dtype)


@pytest.mark.parametrize("name", ONE_AXIS)
@given(shapes(min_dims=1, min_side=1, max_side=6), DTYPES, st.none() | st.integers(0, 9), NORMS, st.data())
def test_one_axis(name, shape, dtype, n, norm, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    require_numpys(name, sample(shape, dtype), n, axis, norm)


@pytest.mark.parametrize("name", MANY_AXES)
@given(DTYPES, st.lists(st.integers(-3, 2), min_size=1, max_size=3), NORMS, st.data())
def test_many_axes(name, dtype, axes, norm, data):
    sizes = st.tuples(*[st.sampled_from([-1, 1, 2, 3, 6, 7]) for _ in axes])
    require_numpys(name, sample((3, 4, 5), dtype), data.draw(st.none() | sizes), axes, norm)


@pytest.mark.parametrize("name", MANY_AXES)
def test_default_axes(name):
    for shape in [(2, 3, 5), (4,)]:
        require_numpys(name, sample(shape, float))
    x, function = sample((2, 3, 5), float), getattr(at.fft, name)
    np.testing.assert_array_equal(function(x, (4, 3), None), function(x, (4, 3), (1, 2)))


@pytest.mark.parametrize("name", ["fftshift", "ifftshift"])
@pytest.mark.parametrize("axes", [None, 0, -1, (1, 2), (2, 2), 3])
def test_shifts(name, axes):
    for shape in [(3, 4, 5), (1, 0, 2)]:
        require_numpys(name, sample(shape, "float32"), axes)


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
def test_frequencies(name):
    ours, theirs = getattr(at.fft, name), getattr(np.fft, name)
    for n in (1, 4, 7):
        np.testing.assert_array_equal(ours(n, 0.3).numpy(), theirs(n, 0.3), strict=True)
    assert ours(4, dtype=at.float32, device="cpu").dtype == np.float32
    check_op(lambda d: ours(5, d), st.tuples(tensors((), domain=(0.5, 3))), max_examples=2)
    with pytest.raises(ValueError, match="number of points"):
        ours(2.5)


@pytest.mark.parametrize("name", ONE_AXIS + MANY_AXES + ["fftshift", "ifftshift"])
def test_derivatives(name):
    function = getattr(np.fft, name)
    choices = [()] if "shift" in name else [(n, 0, "ortho") for n in (2, 3, 8, 9)]
    if name in MANY_AXES:
        choices = [((2, 5), (1, 0), "forward"), ((4, 2), (1, 0), None)]
    check_op(lambda x: function(x, *choices[0]), st.tuples(tensors((4, 3))), max_examples=1)
    x = sample((4, 3), float if name.startswith(("rfft", "ihfft")) else complex)
    for args in choices:
        check_gradients(lambda x, args=args: function(x, *args) ** 2, x)


@pytest.mark.parametrize("name", ONE_AXIS)
def test_an_empty_axis_is_padded_with_zeros(name):
    value, pullback = at.vjp(lambda x: getattr(at.fft, name)(x, 4), at.ones((2, 0)))
    assert value.size and not value.any()
    assert pullback(at.ones_like(value))[0].shape == (2, 0)


def test_out_and_bad_options():
    x, out = sample((4,), float), at.zeros(3, complex)
    assert np.fft.rfft(at.tensor(x), out=out) is out
    np.testing.assert_array_equal(out, np.fft.rfft(x))
    with pytest.raises(ValueError, match="norm must be"):
        at.fft.hfft(x, norm="unit")
    with pytest.raises(ValueError, match="one size for each axis"):
        at.fft.fftn(x, (2, 2), (0,))
