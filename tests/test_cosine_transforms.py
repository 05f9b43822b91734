"""The cosine and sine transforms against SciPy's."""

import itertools

import numpy as np
import pytest
import scipy.fft
from scipy_comparison_support import assert_compiles, assert_same, check_at

import autotape as at

X = np.random.default_rng(0).normal(size=(3, 4, 5))
NAMES = ["dct", "idct", "dst", "idst"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", [1, 2, 3, 4])
def test_options(name, kind):
    ours, theirs = getattr(at.fft, name), getattr(scipy.fft, name)
    norms, sizes = [None, "ortho", "forward"], [(None, -1), (2, 0), (7, 1)]
    for norm, orthogonalize, (n, axis) in itertools.product(norms, [None, True, False], sizes):
        arguments = (X, kind, n, axis, norm, False, None, orthogonalize)
        assert_same(ours(*arguments), theirs(*arguments))
    singles = [X.astype("f"), X.astype("e"), (X + 1j * X[::-1]).astype("F")]
    for x in [[1, 2, 4], X + 1j * X[::-1], X[:0], *singles, *[[2.0]] * (kind > 1 or "s" in name)]:
        assert_same(ours(x, kind), theirs(x, kind))
    for options in [{}, {"s": (3, -1)}, {"axes": 1, "s": 6}, {"axes": (2, 0), "norm": "ortho"}, {"axes": ()}]:
        assert_same(
            getattr(at.fft, name + "n")(X, kind, **options),
            getattr(scipy.fft, name + "n")(X, kind, **options),
        )


@pytest.mark.parametrize("options", [{"type": 5}, {"n": 0}, {"n": -1}, {"type": 1, "n": 1}, {"norm": "unit"}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=r"must be|at least"):
        at.fft.dct(X, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"), list(zip(NAMES + [n + "n" for n in NAMES], [1, 2, 1, 2, 2, 4, 2, 4], strict=True))
)
def test_derivatives(name, kind):
    check_at(lambda x: getattr(at.fft, name)(x, kind, norm="ortho"), X[0, :2, :3])


def test_compiled():
    assert_compiles(lambda x: scipy.fft.idstn(scipy.fft.dct(x, 4, norm="ortho", workers=1), s=(3, 3)), X[0])
