"""The functions of ops/elementary.py against NumPy, and their derivatives."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape.compiler.lowering.storing import kind_of
from autotape.compiler.program import optimise
from autotape.testing import check_op, tensors

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
UNARY = ["angle", "deg2rad", "degrees", "fabs", "nan_to_num", "rad2deg", "radians", "real_if_close", "sinc"]
BINARY = ["float_power", "fmax", "fmin", "fmod", "heaviside", "logaddexp2", "nextafter"]
TESTS = ["isneginf", "isposinf"]
FLOATS = [0.0, -0.0, 0.3, -0.3, 1, -2, 3, 7.5, 1e-30, -1e30, np.inf, -np.inf, np.nan]
ARRAYS = [
    *[np.array(FLOATS, dtype) for dtype in "fd"],
    np.array([complex(a, b) for a in (0, -1.5, np.inf, np.nan) for b in (0, 2, -np.inf)]),
    np.array([1 + 2j, -3], np.complex64),
    np.array([0, 1, -1, 5, -7, -128, 127], np.int8),
    np.array([0, 3, 200], np.uint8),
    np.array([0, -9, 4]),
    np.array([True, False]),
    np.zeros(0),
]


def assert_like_numpy(name, *inputs, **options):
    function = getattr(np, name)
    given = [at.tensor(x) if isinstance(x, np.ndarray) else x for x in inputs]
    try:
        expected = np.asarray(function(*inputs, **options))
    except (TypeError, OverflowError) as error:
        with pytest.raises(TypeError if isinstance(error, TypeError) else OverflowError):
            getattr(at, name)(*given, **options)
        return
    found = (function if given[0] is not inputs[0] else getattr(at, name))(*given, **options).numpy()
    if expected.dtype.kind in "fc" and name not in ("nextafter", "fmod", "nan_to_num"):
        tolerance = 4 * float(np.finfo(expected.dtype).eps)
        near_zero = tolerance if name == "logaddexp2" else 0
        assert_allclose(found, expected, rtol=tolerance, atol=near_zero, strict=True)
    else:
        assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("name", UNARY + TESTS)
def test_one_input_as_in_numpy(name):
    for x in [*ARRAYS, -2, 0.5, True, [1.0, -2.0], np.array(3.0)]:
        assert_like_numpy(name, x)


@pytest.mark.parametrize("name", [*BINARY, "isclose"])
def test_two_inputs_as_in_numpy(name):
    for x, y in itertools.product(ARRAYS, [*ARRAYS, 0.1, 3]):
        assert_like_numpy(name, x[:, None], y)
    for y in [*ARRAYS, 2]:
        assert_like_numpy(name, 0.1, y)


def test_options_as_in_numpy():
    x = np.array(FLOATS)
    assert_like_numpy("angle", ARRAYS[3], deg=True)
    for values in ARRAYS[:5]:
        assert_like_numpy("nan_to_num", values, nan=-1, posinf=np.inf, neginf=-9.5)
    assert_like_numpy("isclose", x[:, None], x, rtol=0.5, atol=np.linspace(0, 1, x.size), equal_nan=True)
    for tol in (1e-15, 1e-3, 2, 1000):
        assert_like_numpy("real_if_close", np.array([1 + 4e-14j, 2]), tol=tol)
    assert_like_numpy("fmax", x, 1.0, dtype=np.float32)
    out = at.ones(x.size)
    assert np.fmod(at.tensor(x), 2, out, where=x > 1) is out
    assert_array_equal(out, np.fmod(x, 2, np.ones(x.size), where=x > 1))
    assert_array_equal(np.signbit(at.fmod(x[:8], 1)), np.signbit(np.fmod(x[:8], 1)))
    with pytest.raises(at.AutotapeError, match="takes 2"):
        at.fmax(x)
    assert pickle.loads(pickle.dumps(at.fmax)) is at.fmax


def test_nan_to_num_in_place():
    x = at.tensor([np.nan, 1.0])
    assert np.nan_to_num(x, copy=False) is x
    assert x.tolist() == [0, 1]
    with pytest.raises(ValueError, match="copy=True"):
        at.nan_to_num([np.nan], copy=False)


@pytest.mark.parametrize("name", [name for name in UNARY + BINARY if name != "nextafter"])
def test_derivatives(name):
    domain = (0, 9) if name in ("float_power", "fmod") else None
    shapes = [(2, 3)] if name in UNARY else [(2, 1), (3,)]
    check_op(getattr(np, name), st.tuples(*[tensors(s, domain=domain) for s in shapes]), max_examples=3)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: np.fmax(x**2, 1.0), [0, 1, 6, 0]),
        (lambda x: np.fmin(1.0, x), [0, 0.5, 0, 1]),
        (lambda x: np.nan_to_num(x**2), [0, 2, 6, 0]),
        (lambda x: np.fmod(x[1:], 2.0), [0, 1, 1, 1]),
        (lambda x: np.heaviside([0, 0, 1, 0], x), [1, 1, 0, 1]),
    ],
)
def test_skipped_entries_get_no_gradient(f, expected):
    assert at.grad(lambda x: np.sum(f(x)))(np.array([np.nan, 1, 3, 0])).tolist() == expected


@pytest.mark.parametrize("name", [*UNARY, *BINARY, *TESTS, "isclose"])
def test_they_fuse(name):
    inputs = [np.ones(9)] * (1 if name in UNARY + TESTS else 2)
    assert {kind_of(node) for node in optimise(at.function(getattr(at, name)).trace(*inputs)).nodes} <= {
        "map"
    }


def test_real_if_close_cannot_be_traced_on_complex_values():
    with pytest.raises(at.AutotapeError, match="real_if_close"):
        at.function(at.real_if_close).trace(np.array([1j]))
