"""Complex values through the ops: to second order, compiled, batched, in forward mode and in complex64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autotape as at
from autotape.testing import check_gradients

UNARY = """absolute angle arccos arccosh arcsin arcsinh arctan arctanh conjugate copy cos cosh exp exp2 expm1
    imag log log10 log1p log2 max mean min nan_to_num negative positive prod ravel real reciprocal sign sin
    sinc sinh sqrt square std sum tan tanh transpose var"""
BINARY = "add divide dot float_power fmax fmin matmul maximum minimum multiply power subtract"
MASK = np.array([[True, False], [True, True]])


def assigned(z, w):
    result = z * w
    result[0] = w[1]
    result[[1, 1], [0, 0]] += z[0]
    return result


def loop(z, w):
    return at.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1].conj() * w), (0, z * w))[1]


ONE = {
    **{name: getattr(at, name) for name in UNARY.split()},
    "astype": lambda z: z.real.astype(z.dtype) * z,
    "broadcast_to": lambda z: np.broadcast_to(z, (3, 2, 2)),
    "gather": lambda z: z[[0, 0, 1]] * z[:, ::-1][0],
    "integer_powers": lambda z: z**2 + z**-1 + z**0 + 2**z,
    "logsumexp": lambda z: at.logsumexp(z, 1),
    "prod_with_a_zero": lambda z: np.prod(z * MASK, 1),
    "recompute_grad": at.recompute_grad(lambda z: z * abs(z)),
    "round": lambda z: np.round(z, 1) * z,
    "sigmoid": at.nn.sigmoid,
    "softmax": at.nn.softmax,
    "log_softmax": at.nn.log_softmax,
    "softplus": at.nn.softplus,
    "split": lambda z: np.split(z, 2)[1],
    "take_along_axis": lambda z: np.take_along_axis(z, np.array([[1, 1]]), 0),
}
TWO = {
    **{name: getattr(at, name) for name in BINARY.split()},
    "assigned": assigned,
    "concatenate": lambda z, w: np.concatenate([z, w]) * np.stack([w, z]).reshape(4, 2),
    "cond": lambda z, w: at.cond(z.real.sum() > 0, np.multiply, np.divide, z, w),
    "linspace": lambda z, w: np.linspace(z, w, 3),
    "scan": lambda z, w: at.scan(lambda c, x: (c * x, abs(c) * x), z[0] * w[0], w)[1],
    "where": lambda z, w: np.where(MASK, z, w),
    "while_loop": loop,
}
Z, W, V = np.random.default_rng(1).normal(size=(3, 2, 2, 2)) @ [1, 1j]


def check(f, *inputs, compile_both=False):
    check_gradients(f, *inputs)
    positions = tuple(range(len(inputs)))

    def loss(*inputs):
        result = f(*inputs)
        return np.sum((result * (0.6 - 0.8j)).real + abs(result) ** 2)

    gradient = at.grad(loss, positions)
    directions = tuple(V if x.dtype.kind == "c" else V.real for x in inputs)

    def both_orders(*inputs):
        tangents = tuple(v.astype(x.dtype) for v, x in zip(directions, inputs, strict=True))
        first, second = at.jvp(gradient, inputs, tangents)
        return (*first, *second)

    expected = both_orders(*inputs)
    slope = sum(np.vdot(g, v).real for g, v in zip(expected, directions, strict=False))
    assert_allclose(at.jvp(loss, inputs, directions)[1], slope, rtol=1e-11, atol=1e-13)
    backward = at.vjp(gradient, *inputs)[1](directions)  # the Hessian is symmetric
    batched = at.vmap(both_orders)(*[np.stack([x + 0.1, x]) for x in inputs])
    compiled = at.function(both_orders if compile_both else gradient)(*inputs)
    for found in ((*expected[: len(inputs)], *backward), compiled, [part[1] for part in batched]):
        for a, b in zip(found, expected, strict=False):
            assert_allclose(a, b, rtol=1e-11, atol=1e-12, strict=True)
    singles = [x.astype(np.complex64 if x.dtype.kind == "c" else np.float32) for x in inputs]
    for a, b, x in zip(both_orders(*singles), expected, singles * 2, strict=True):
        assert a.dtype == x.dtype
        assert_allclose(a, b, atol=1e-5 * (1 + abs(b).max()))


@pytest.mark.parametrize("name", ONE)
def test_one_complex_input(name):
    # These mix real steps, which fuse, with complex ones, which do not.
    check(ONE[name], Z, compile_both=name in ("absolute", "angle", "sign", "std"))


@pytest.mark.parametrize("name", TWO)
def test_complex_beside_complex_and_real(name):
    check(TWO[name], Z, W)
    check_gradients(TWO[name], Z, abs(W))
    check_gradients(TWO[name], abs(Z), W)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("f", [np.abs, np.angle, np.sign, np.std, np.square, lambda z: z**2, lambda z: z**0])
def test_the_gradient_at_zero_is_zero(f):
    assert at.grad(lambda z: np.sum(f(z).real))(np.zeros(2, complex)).tolist() == [0, 0]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_branch_not_taken_contributes_zero():
    gradient = at.grad(lambda z: np.sum(np.where(z != 0, np.log(z), 0).imag))
    for run in (gradient, at.function(gradient)):
        assert run(np.array([0, 2j])).tolist() == [0, -0.5]
