"""Layer and RMS normalisation against their formulas in NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from network_support import (
    FLOATS,
    MODES,
    assert_any_thread_count,
    assert_backward_sees_what_forward_saw,
    assert_rounded,
    normal,
    value_and_gradients,
)

import autotape as at
from autotape import nn
from autotape.compiler import program
from autotape.testing import check_op

BOTH = pytest.mark.parametrize("f", [nn.layer_norm, nn.rms_norm])


def plain_norm(g, x, scale, bias=None, eps=1e-5):
    """The value and the gradients in float64. With a bias it is layer normalisation, and without, RMS."""
    g, x = g.astype(float), x.astype(float)
    last, leading = tuple(range(-scale.ndim, 0)), tuple(range(x.ndim - scale.ndim))

    def centred(x):
        return x if bias is None else x - x.mean(last, keepdims=True)

    size = np.sqrt((centred(x) ** 2).mean(last, keepdims=True) + eps)
    unit = centred(x) / size
    dx = centred(g * scale - unit * (g * scale * unit).mean(last, keepdims=True)) / size
    if bias is None:
        return unit * scale, dx, (g * unit).sum(leading)
    return unit * scale + bias, dx, (g * unit).sum(leading), g.sum(leading)


def operands(f, leading, last, dtype="f8"):
    shapes = [(*leading, *last)] * 2 + [last] * (2 if f is nn.layer_norm else 1)
    return [normal(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


@BOTH
@FLOATS
@given(st.lists(st.integers(0, 4), max_size=2), st.lists(st.integers(4, 19), min_size=1, max_size=2))
def test_small_inputs(f, dtype, leading, last):
    arrays = operands(f, leading, last, dtype)
    assert_rounded(value_and_gradients(f, *arrays), plain_norm(*arrays), dtype)


@BOTH
@MODES
@pytest.mark.parametrize(
    ("leading", "last", "dtype"), [((7, 73), (67,), "f4"), ((131,), (9, 29), "f8"), ((0,), (5,), "f4")]
)
def test_large_and_strided_inputs(f, compiled, leading, last, dtype):
    g, x, *parameters = operands(f, leading, last, dtype)
    found = value_and_gradients(f, g, np.asfortranarray(x), *parameters, compiled=compiled)
    assert_rounded(found, plain_norm(g, x, *parameters), dtype)


def test_defaults_and_eps():
    x, ones = normal(3, 6, dtype="f4"), np.ones(6)
    expected = [
        plain_norm(x, x, ones, 0)[0],
        plain_norm(x, x, ones, eps=0.5)[0],
        plain_norm(x, x, ones, 2)[0],
    ]
    assert_rounded([nn.layer_norm(x), nn.rms_norm(x, eps=0.5), nn.layer_norm(x, bias=2)], expected, "f4")


def test_a_large_mean_does_not_cancel_the_variance():
    x = np.float32([[4095, 4096, 4097, 4096]])
    assert_rounded([nn.layer_norm(x)], plain_norm(x, x, np.ones(4), 0)[:1], "f4")


@BOTH
def test_squares_do_not_overflow_in_float16(f):
    g, x, *parameters = operands(f, (3,), (8,), "f2")
    assert_rounded([f(x * 1000, *parameters)], plain_norm(g, x * 1000, *parameters)[:1], "f2", ulps=2)


@BOTH
def test_a_row_of_zeros(f):
    g, x, *parameters = operands(f, (2,), (6,))
    assert_rounded(value_and_gradients(f, g, 0 * x, *parameters), plain_norm(g, 0 * x, *parameters), "f8")


@BOTH
@pytest.mark.parametrize("rows", [3, 511])
def test_the_input_may_be_overwritten_before_the_backward_pass(f, rows):
    assert_backward_sees_what_forward_saw(f, normal(rows, 67), normal(67))


@BOTH
def test_every_transform(f):
    check_op(f, st.just(tuple(operands(f, (2,), (4,))[1:])), max_examples=2)


@BOTH
@MODES
def test_a_masked_row_of_nans_gets_a_zero_gradient(f, compiled):
    x, g = normal(3, 21), normal(3, 21, seed=1)
    x[1], g[1] = np.nan, 0
    gradient = at.grad(lambda x: (f(x) * g).sum())
    found = (at.function(gradient) if compiled else gradient)(x)
    assert np.isfinite(found).all() and not found[1].any() and found[0].any()


@pytest.mark.parametrize(
    ("f", "op"), [(nn.layer_norm, "sqrt"), (lambda x: nn.gelu(x, approximate=True), "sigmoid")]
)
def test_an_override_reaches_the_parts_of_a_layer_that_is_one_op(f, op):
    gradient, x = at.grad(lambda x: f(x)[1]), np.array([0.5, -1.0, 2.0])
    with at.override_gradient(op, lambda g: g * np.nan):
        assert np.isnan(gradient(x)[1])
    assert np.isfinite(gradient(x)).all()


@BOTH
def test_a_replica_may_have_nothing_to_normalise(f):
    device = at.ParallelDevice(3)
    assert [part.size for part in device.unpack(f(device.shard(np.ones(2), uneven=True)))] == [1, 1, 0]


def test_changing_strides_and_eps_do_not_compile_again_and_again(monkeypatch):
    compiled, compile_graph = [], program.Program
    monkeypatch.setattr(program, "Program", lambda *given: compiled.append(1) or compile_graph(*given))
    for extra in range(1, 7):
        window = at.tensor(normal(4, 129 + extra, 64))[:, -129:]
        np.testing.assert_allclose(nn.layer_norm(window, eps=extra * 1e-9).std(-1), 1, 1e-7)
    assert len(compiled) == 3


def test_any_thread_count():
    arrays = operands(nn.layer_norm, (2001,), (131,), "f4")
    assert_any_thread_count(lambda: value_and_gradients(nn.layer_norm, *arrays))


@BOTH
@pytest.mark.parametrize("shape", [(3,), (1, 3, 4)])
def test_errors_name_the_shapes(f, shape):
    with pytest.raises(ValueError, match=rf"{f.__name__} .*\(3, 4\)") as caught:
        f(normal(3, 4), normal(*shape))
    assert str(shape) in str(caught.value)
