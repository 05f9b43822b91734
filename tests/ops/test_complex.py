"""Complex values: writes into their parts, convolution, and the kernels of large arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from transform_support import MODES, cases, normal

import autotape as at
from autotape.ops.declare import LARGE
from autotape.testing import check_gradients

Z, X = normal(3, 4) + 1j * normal(3, 4, seed=1), normal(4, seed=2)


def assigned(z, x):
    z.real = x
    z.imag *= 2


def sliced(z, x):
    z.imag[1, ::2] = x[:2]
    z[2].real[...] = x
    z[0, 1:].imag += x[0]


def through_other_views(z, x):
    z.T.real[1:, 0] = x[:3]
    z.imag.T[::2] = x[1:]
    z.reshape(-1).imag[[0, 5]] = x[2:]


def seen_by_views(z, x):
    part, row = z.real, z[1]
    part[1] = x
    z[0] = row * 1j
    part *= z.imag


def in_a_loop(z, x):
    for i in range(3):
        for j in range(4):
            z.real[i, j] = z.imag[i, j] * x[j]
            z.imag[i, j] += z.real[i, j - 1]


def as_an_output(z, x):
    np.multiply(z.real, x, out=z.imag)


WRITES = cases(
    "write",
    {f.__name__: f for f in (assigned, sliced, through_other_views, seen_by_views, in_a_loop, as_an_output)},
)


def on_a_copy(write):
    def f(z, x):
        z = z.copy()
        write(z, x)
        return z

    return f


@WRITES
@MODES
def test_a_write_into_a_part_is_numpys(write, mode):
    f = on_a_copy(write)
    assert_allclose(mode(f)(at.tensor(Z), at.tensor(X)), f(Z, X))
    batch = mode(at.vmap(f))(np.stack([Z, 2 * Z]), np.stack([X, -X]))
    assert_allclose(batch[1], f(2 * Z, -X))


@WRITES
def test_a_write_into_a_part_has_derivatives(write):
    f = on_a_copy(write)
    check_gradients(f, Z, X)
    tangent = at.jvp(f, (Z, X), (Z * 1j, X**2))[1]
    ends = [f(Z + h * Z * 1j, X + h * X**2) for h in (1e-6, -1e-6)]
    assert_allclose(tangent, (ends[0] - ends[1]) / 2e-6, atol=1e-7)


@WRITES
def test_a_compiled_function_writes_into_the_parts_of_numpys_arrays(write):
    def f(x):
        z = np.full((3, 4), 1 + 2j)
        write(z, x)
        return z

    assert_allclose(at.function(f)(X), f(X))
    ours, theirs = Z.copy(), Z.copy()
    at.function(write)(ours, X)
    write(theirs, X)
    assert_allclose(ours, theirs)


def test_parts_of_variables_scalars_and_real_tensors():
    v, scalar, real = at.Variable(Z), at.tensor(1 + 2j), at.tensor(X)
    v.imag[0] = np.inf
    v.real = 3
    scalar.imag = 5
    real.real = 1
    assert (v[0, 0], v[1, 0], scalar, real[0]) == (complex(3, np.inf), 3 + 1j * Z[1, 0].imag, 1 + 5j, 1)
    with pytest.raises(TypeError, match="no imaginary part"):
        real.imag = 1
    with pytest.raises(ValueError, match="read-only"):
        real.imag[0] = 1


@MODES
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("conv", [at.nn.conv2d, at.nn.conv_transpose2d])
def test_complex_convolution(mode, conv, groups):
    (a, b), (c, d) = normal(2, 1, 4, 5, 2), normal(2, 2, 3, 2 // groups, 2, seed=1)

    def f(x, w):
        return conv(x, w, stride=2, padding=1, groups=groups)

    assert_allclose(mode(f)(a + 1j * b, c + 1j * d), f(a, c) - f(b, d) + 1j * (f(a, d) + f(b, c)), atol=1e-13)
    assert_allclose(mode(f)(a, c + 1j * d), f(a, c) + 1j * f(a, d), atol=1e-13)
    check_gradients(mode(f), a + 1j * b, c + 1j * d, order=1)


@pytest.mark.parametrize("dtype", ["F", "D"])
@pytest.mark.parametrize("size", [LARGE - 1, LARGE, 100])
@pytest.mark.parametrize("f", [np.exp, np.sqrt, np.sin, np.cos, np.sinh, np.cosh])
def test_large_arrays_agree_with_numpy(f, size, dtype):
    z = ((normal(size) + 1j * normal(size, seed=1)) * np.geomspace(1e-8, 10, size)).astype(dtype)
    z[:4] = 0, complex(-1, -0.0), complex(-1, 0.0), complex(-0.0, 3)
    assert_allclose(f(at.tensor(z)), f(z), rtol=8 * np.finfo(dtype).eps)
    z[:4] = np.inf, complex(0, -np.inf), complex(np.nan, 0), 1000 + 1000j
    with np.errstate(all="ignore"):
        assert_array_equal(f(at.tensor(z)), f(z))
