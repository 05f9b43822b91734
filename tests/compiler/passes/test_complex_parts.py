"""Complex ops compile to real ones, and give what NumPy does."""

import itertools

import numpy as np
import pytest
from compiler_support import assert_as_eager, source

import autotape as at
from autotape.core.tree import flatten

RNG = np.random.default_rng(0)
Z, W = (RNG.standard_normal((6, 7, 2)).view(complex)[..., 0] for _ in range(2))
FUNCTIONS = {
    "arithmetic": lambda z, w: (z * w - z / w + 2 * z.conj(), -z + w.real, 1 / z, 1j * z.imag),
    "sizes": lambda z, w: (abs(z), np.sign(z), np.angle(z), np.sqrt(z), np.square(w), z**3),
    "exponentials": lambda z, w: (np.exp(z), np.sin(z), np.cos(w)),
    "logic": lambda z, w: (z == w, z != z, np.isfinite(z), np.where(z.real > 0, z, 0.5), z.astype(bool)),
    "sums": lambda z, w: (z.sum(0), w.mean(), z @ w.T, z.real @ w.T),
    "moves": lambda z, w: (
        z.T[::-1],
        z[[1, 1, 4]],
        np.concatenate([z, w.imag]),
        np.stack([z, w]).reshape(-1),
    ),
    "casts": lambda z, w: (z.astype("c8") + w, z.real.astype("c16"), z.imag.astype(int) * w),
    "loop": lambda z, w: at.scan(lambda c, row: (np.exp(0.1j * c) * row, c), z[0], w),
    "branch": lambda z, w: at.cond(z[0, 0].real > 0, lambda: z * w, lambda: z),
}


@pytest.mark.parametrize(("dtype", "rtol"), [("c16", 1e-12), ("c8", 1e-4)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_without_calls_to_python(name, dtype, rtol):
    f, z, w = FUNCTIONS[name], Z.astype(dtype), W.astype(dtype)
    assert_as_eager(f, z, w, rtol=1e-4 if name == "casts" else rtol)

    def loss(z, w):
        return sum((abs(x + 1) ** 2).sum() for x in flatten(f(z, w))[0])

    assert_as_eager(at.grad(loss, (0, 1)), z, w, rtol=1e-3 if name == "casts" else 10 * rtol)
    assert "PyObject_CallOneArg" not in source(at.grad(loss, (0, 1)), z, w)


@pytest.mark.parametrize("f", [abs, np.sqrt, np.exp, np.reciprocal, lambda z: (1 + 2j) / z])
@pytest.mark.parametrize("dtype", ["c16", "c8"])
def test_extreme_parts(f, dtype):
    info = np.finfo(dtype)
    sizes = [
        0.0,
        3.0,
        info.tiny * 16,
        *[2.0 ** (sign * info.maxexp * 3 // 8) * x for sign in (1, -1) for x in (0.9, 1.1)],
    ]
    sizes += [] if f is np.exp else [info.max / 16]
    parts = [sign * x for x in sizes for sign in (1, -1)]
    z = np.array([complex(a, b) for a, b in itertools.product(parts, parts) if a or b], dtype)
    z = z[abs(z.imag) < 4] if f is np.exp else z
    with np.errstate(all="ignore"):
        expected, found = f(z), np.asarray(at.function(f)(z))
        is_finite = np.isfinite(expected)
        assert np.array_equal(np.isfinite(found), is_finite)
        assert (abs(found - expected) <= 8 * info.eps * abs(expected) + info.tiny)[is_finite].all()


@pytest.mark.parametrize("exponent", [16, 17, 0, 0.5])
def test_powers(exponent):
    assert_as_eager(lambda z: z**exponent, Z, rtol=1e-12)
    assert "PyObject_CallOneArg" not in source(lambda z: np.power(z, exponent), Z)
