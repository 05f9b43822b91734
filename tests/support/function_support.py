"""What the tests of compiled functions and of control flow share."""

import numpy as np
import pytest

import autotape as at
from autotape.core.registry import OPS
from autotape.core.tree import flatten

X = np.array([0.3, -0.7, 1.1])
X.flags.writeable = False
X32 = X.astype(np.float32)
X32.flags.writeable = False


@pytest.fixture(autouse=True)
def registry_restored():
    before = set(OPS)
    yield
    for name in set(OPS) - before:
        del OPS[name]


def assert_same(found, expected):
    """The same structure, shapes and dtypes, and values that differ by rounding in that dtype."""
    (found, structure), (expected, expected_structure) = flatten(found), flatten(expected)
    assert structure == expected_structure
    for a, b in zip(map(np.asarray, found), map(np.asarray, expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if a.dtype.kind in "fc":
            slack = np.finfo(a.dtype).eps * {2: 4, 4: 32, 8: 4096}[a.real.itemsize]
            np.testing.assert_allclose(a, b, rtol=slack, atol=slack)
        else:
            np.testing.assert_array_equal(a, b)


def tensors(tree):
    return at.tree_map(lambda leaf: at.tensor(leaf) if isinstance(leaf, np.ndarray) else leaf, tree)


def assert_compiles(f, *args):
    assert_same(at.function(f)(*args), f(*tensors(args)))


@at.function
def doubled(x):
    """Twice x."""
    return 2 * x


class Traces:
    """Its length is the number of traces that a compiled function holds."""

    def __init__(self, compiled):
        self.compiled = compiled

    def __len__(self):
        return len(self.compiled._traces)


def counted(f):
    compiled = at.function(f)
    return compiled, Traces(compiled)


def uncompiled(match=""):
    return pytest.warns(RuntimeWarning, match=f"runs uncompiled: .*{match}")


def summed_grad(f):
    """The derivative of the sum of `f`, which can be applied to its own result."""
    return at.grad(lambda x: np.sum(f(x)))


# A transform of `f`, with the tape inside the compiled function or around it.
PLACES = pytest.mark.parametrize(
    "place",
    [lambda transform, f: at.function(transform(f)), lambda transform, f: transform(at.function(f))],
    ids=["tape inside", "tape outside"],
)
