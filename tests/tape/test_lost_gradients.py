"""Ways in which a gradient could get lost, or be computed from values that have changed since."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autotape as at

TRANSFORMS = {
    "grad": at.grad,
    "jacobian": at.jacobian,
    "hessian": at.hessian,
    "vjp": lambda f: lambda x: at.vjp(f, x)[1](1.0)[0],
    "jvp": lambda f: lambda x: at.jvp(f, (x,), (1.0,))[1],
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize(
    "f",
    [lambda x: at.tensor(np.sin(x.numpy())), lambda x: math.exp((2 * x).item()), lambda x: x.tolist() ** 2],
)
def test_a_function_whose_every_path_leaves_the_tape(f, transform):
    with pytest.raises(at.GradientError, match="left the tape"):
        transform(f)(1.0)


def test_values_may_be_looked_at():
    assert at.grad(lambda x: x * x.item())(3.0) == 3
    assert at.grad(lambda x: at.stop_gradient(x).item())(3.0) == 0
    assert at.grad(lambda x: np.floor(x) + 0 * x.item())(3.5) == 0
    assert at.grad(lambda x: 2.0)(3.0) == 0


def test_pickling_a_recorded_tensor_raises():
    with pytest.raises(at.GradientError, match="Pickling"):
        at.grad(lambda x: pickle.loads(pickle.dumps(x)) + x)(3.0)
    with at.GradientTape():
        assert pickle.loads(pickle.dumps(at.tensor(2.0))) == 2


@at.custom_gradient
def times(w, x):
    return w * x, lambda g: (g * x, None)


@pytest.mark.parametrize("share", [at.asarray, at.from_dlpack, lambda a: at.asarray(a[None])[0]])
@pytest.mark.parametrize(
    "product",
    [
        lambda w, x: w * x,
        lambda w, x: x[::1] @ w,
        lambda w, x: np.einsum("i,i", w, at.stop_gradient(x)),
        times,
        at.function(lambda w, x: w * x),
        at.recompute_grad(lambda w, x: w * x),
    ],
)
def test_a_shared_buffer_may_be_reused_before_the_backward_pass(share, product):
    buffer, w = np.zeros(2), at.Variable(np.ones(2))
    shared = share(buffer)
    for values in ([1.0, 2.0], [3.0, 4.0]):
        buffer[:] = values
        with at.GradientTape() as tape:
            loss = np.sum(product(w, shared))
        buffer[:] = 7
        assert tape.gradient(loss, w).tolist() == values


def test_a_watched_shared_buffer_may_be_reused():
    buffer = np.ones(2)
    x = at.asarray(buffer)
    for _ in range(2):
        buffer[:] = 1
        with at.GradientTape() as tape:
            tape.watch(x)
            y = np.sin(x)
        buffer[:] = 7
        assert_allclose(tape.gradient(y, x), np.cos([1, 1]))


def test_variables_and_copies_keep_their_values():
    buffer, assigned = np.ones(2), at.Variable(np.zeros(2))
    shared = at.asarray(buffer)
    kept = [assigned.assign(shared), at.Variable(shared), shared.copy(), at.tensor(shared)]
    buffer[:] = 7
    assert shared.tolist() == [7, 7]
    assert [x.tolist() for x in kept] == [[1, 1]] * 4


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_the_gradient_of_a_float16_mean_does_not_underflow_on_its_way(wrap):
    found = wrap(at.grad(lambda b, x: (x + b).mean()))(np.float16(0), np.ones(4_000_000, np.float16))
    assert (found, found.dtype) == (1, np.float16)


@pytest.mark.parametrize("rows", [4096, 4097, 400_000])
@pytest.mark.parametrize("table", [2, 500_000])
def test_a_compiled_scatter_add_is_accurate(rows, table):
    gradient = at.function(at.grad(lambda w, i: (w[i] * np.float32(0.1)).sum()))
    found = gradient(np.ones(table, np.float32), np.zeros(rows, int))
    assert_allclose(found[0], rows * 0.1, rtol=1e-4)
