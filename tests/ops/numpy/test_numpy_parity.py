"""The same call on tensors and on arrays gives the same values, dtypes and error classes."""

import inspect
import itertools
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DTYPES = [np.dtype(code) for code in "?bBhHiIlLefdFD"]
SHARED = [name for name in at.__all__ if inspect.isfunction(getattr(at, name)) and hasattr(np, name)]
UFUNCS = sorted({f.__name__ for name in SHARED if isinstance(f := getattr(np, name), np.ufunc)})
ERRORS = (np.exceptions.AxisError, IndexError, OverflowError, TypeError, ValueError)


def assert_same(found, expected):
    if isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
        return
    assert isinstance(found, at.Tensor)
    found, expected = found.numpy(), np.asarray(expected)
    if expected.dtype.kind in "fc":
        assert_allclose(found, expected, rtol=4 * np.finfo(expected.dtype).eps, strict=True)
    else:
        assert_array_equal(found, expected, strict=True)


def check(f, *args):
    """`f` does to tensors what it does to arrays."""
    tensors = [at.tensor(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    try:
        expected = f(*[arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args])
    except ERRORS as error:
        with pytest.raises(next(kind for kind in ERRORS if isinstance(error, kind))):
            f(*tensors)
    else:
        try:
            assert_same(f(*tensors), expected)
        except Exception as error:
            error.add_note(f"with {args}")
            raise


def check_expression(expression):
    x = np.array([[1.5, -2.0, 3.25], [4.0, 0.5, -6.0]])
    f = eval(f"lambda x, n, mask, out: ({expression})", {"np": np})
    check(f, x, np.array([[1, 2, 3], [100, 120, 6]], np.int8), x > 0, np.full(3, 7.0))


@pytest.mark.parametrize("name", [name for name in SHARED if not isinstance(getattr(np, name), np.ufunc)])
def test_numpys_parameters_are_there_in_numpys_order(name):
    try:
        expected = inspect.signature(getattr(np, name)).parameters.values()
    except ValueError:
        pytest.skip("this NumPy does not publish the signature")
    ours = inspect.signature(getattr(at, name)).parameters
    for position, parameter in enumerate(expected):
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            assert list(ours)[position] == parameter.name
            assert ours[parameter.name].kind is parameter.kind
        elif parameter.kind is parameter.KEYWORD_ONLY and parameter.name != "like":
            assert parameter.name in ours


@pytest.mark.parametrize("name", UFUNCS)
def test_ufuncs_over_all_dtypes(name):
    ufunc = getattr(np, name)
    for dtypes in itertools.product(DTYPES, repeat=ufunc.nin):
        check(ufunc, *[np.array([1, 3]).astype(dtype) for dtype in dtypes])


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "and_",
        "or_",
        "xor",
        "lshift",
        "lt",
        "ge",
        "eq",
        "ne",
        "iadd",
        "itruediv",
        "ipow",
    ],
)
@pytest.mark.parametrize(
    "scalar", [True, 2, -1, 300, 2**63, 2**70, 0.5, 2.0, 1e300, 1j, np.float64(2), np.int16(2)], ids=repr
)
def test_python_scalars_are_weak_and_numpys_are_not(name, scalar):
    # With booleans, NumPy overflows on comparisons that have an answer, and `**= -1` is two mistakes at once.
    for dtype in DTYPES[1:] if scalar in (-1, 2**63, 2**70) else DTYPES:
        array = np.array([1, 3]).astype(dtype)
        check(getattr(operator, name), array, scalar)
        if not name.startswith("i"):
            check(getattr(operator, name), scalar, array)


@pytest.mark.parametrize(
    "name", ["sum", "prod", "mean", "var", "std", "max", "min", "argmax", "argmin", "any", "all"]
)
def test_reductions_over_all_dtypes_and_axes(name):
    for dtype, axis, keepdims in itertools.product(
        DTYPES, [None, 0, -1, (0, 1), (), 2, (0, 0)], [False, True]
    ):
        x = np.array([[1, 2, 6], [3, 0, 6]]).astype(dtype)
        check(lambda x, axis, keepdims: getattr(np, name)(x, axis, keepdims=keepdims), x, axis, keepdims)
        check(lambda x, axis, keepdims: getattr(x, name)(axis, keepdims=keepdims), x, axis, keepdims)


@pytest.mark.parametrize(
    "f",
    [
        np.dot,
        lambda a, b: np.stack([a, b]),
        lambda a, b: np.concatenate([a, b]),
        lambda a, b: np.where(a, a, b),
    ],
    ids=["dot", "stack", "concatenate", "where"],
)
def test_other_functions_promote_as_numpy_does(f):
    for dtypes in itertools.product(DTYPES, repeat=2):
        check(f, *[np.array([0, 3]).astype(dtype) for dtype in dtypes])


OPTIONS = """
np.add(x[0], 1, out=out) is out and out
np.add(x[0], 1, out, where=mask[0])
np.sqrt(x[0], out=(out,), where=mask[0])
np.add(1.0, x[0, 0], out=out)
np.add(x[0], 1, out=n[0], casting="unsafe")
np.add(n, n, dtype=np.int32)
np.multiply(x, 2, dtype=np.float32)
np.less(x, 1.75, dtype=bool)
np.add(n, 1, dtype=bool)
np.divmod(x, 2, out=(x * 0, x * 0))
np.matmul(x.T, x[:, 0], out=out)
np.sum(x, 0, out=out) is out and out
np.sum(n, dtype=np.int8)
np.sum(x, 1, initial=10, where=mask)
np.sum(x, where=mask[0])
np.prod(n, 0, float, initial=2)
np.mean(x, 1, where=mask)
np.mean(n, dtype=np.float32)
np.mean(n, dtype=int)
np.mean(x.astype(np.float16) * 0 + 60000, where=mask)
np.var(x, 1, ddof=1)
np.var(x, ddof=6)
np.var(x, correction=1, where=mask)
np.var(x, 1, mean=x.mean(1, keepdims=True))
np.std(n, 0, np.float32, keepdims=True)
x.std(0, None, None, 1, True)
np.max(x, 1, initial=3.5)
np.min(x, 1, initial=9, where=mask)
np.max(x[:0], 0, initial=1)
np.sum(x[:0], 0), np.prod(x[:0]), np.mean(x[:0]), np.all(x[:0])
np.all(x > 1, 1, where=mask), np.any(x < 0, where=mask)
np.clip(x, 0, None), np.clip(n, -1000, 5), np.clip(x, 3, 1), x.clip(max=out), np.clip(n, 1.5, 4)
np.clip(x, min=0, max=1)
np.clip(x, 0, 1, dtype=np.float32)
np.round(x, 1), np.round(n, -1), x.round()
np.where(mask, n, 0.5), np.where(mask, 1, 2), np.where(x)
np.reshape(x, (3, -1), order="F"), x.reshape(3, 2), x.reshape([6]), x.flatten("F")
x.transpose(), x.transpose(1, 0), x.transpose((0, 1)), np.moveaxis(x[None], 0, -1)
np.expand_dims(x, (0, -1)), np.squeeze(x[None, :1], 0), x[:1].squeeze()
np.concatenate([x, n], None), np.concatenate([x, x], -1, dtype=np.float32), np.stack([x, n], -1)
np.split(x, [1, 5], 1), np.array_split(x, 2, -1), np.broadcast_arrays(x, out)
np.take(x, [5, 0]), x.take([4, -1], 1, mode="wrap"), np.take(x, [9], 0, mode="clip")
x.take([0, 1, 2], None, out)
np.take_along_axis(x, np.argmax(x, 1, keepdims=True), 1)
np.dot(x, 2), np.dot(x, np.stack([x.T, x.T])), x.dot(out), out @ x.T
np.dot(x.T, x[:, 0], out)
x.astype(int), x.astype("f4", copy=False)
x.astype(np.float32, order="C", casting="same_kind")
np.zeros_like(n), np.ones_like(x, bool), np.full_like(n, 2.5, shape=(2,))
np.linspace(x[0, 0], x[1, 0], 6), np.linspace(x[0], 7, 2, False, axis=1)
"""

MISTAKES = """
x + x.T
x @ x
x @ 2
np.dot(x, x)
-mask
x & 1
n ** -1
np.add(x, 1, out=out)
np.add(x[0], 1, out=n[0])
np.add(x, 1, dtype=int)
np.add(x, n, casting="no")
np.add(x, 1, out=x, where=n)
np.add(x, 1, colour=1)
np.matmul(out, out, out=out)
np.sum(x, 1, out=out)
np.sum(x, 1.0)
np.max(x[:0])
np.max(x, where=mask)
np.argmax(x[:0])
x.reshape(4)
x.reshape(-1, -1)
x.reshape(2.0, 3)
np.reshape(x.T, 6, copy=False)
x.transpose(0, 0)
x.transpose(0)
x.swapaxes(0, 2)
x.squeeze(0)
np.expand_dims(x, 4)
np.broadcast_to(x, (3,))
np.broadcast_to(x[:1], (-1, 3))
np.concatenate([x, x.T])
np.concatenate([x, out])
np.concatenate([x, x], 2)
np.stack([x, out])
np.split(x, 2, 1)
np.take(x, 6)
np.where(mask, x)
x[::0]
x[0.5:]
bool(x)
float(x)
x.item()
len(x[0, 0])
list(x[0, 0])
range(x[0, 0])
"""


@pytest.mark.parametrize("expression", OPTIONS.strip().splitlines())
def test_options(expression):
    check_expression(expression)


@pytest.mark.parametrize("expression", MISTAKES.strip().splitlines())
def test_mistakes_raise_numpys_error_class(expression):
    check_expression(expression)


@pytest.mark.parametrize(
    "call",
    [
        "zeros((2, 0), int)",
        "ones(3, 'f4')",
        "full((2, 2), [1, 2])",
        "full(2, 1.5, int)",
        "eye(2, 3, 1)",
        "identity(2, bool)",
        "arange(5)",
        "arange(1, 2, 0.25, dtype='f4')",
        "arange(start=1, stop=4)",
        "linspace(0, 1, 4, endpoint=False)",
        "array([1, 2.5], ndmin=2)",
        "array([])",
        "array(2**63)",
        "add(1, 2.5)",
        "sqrt(4)",
    ],
)
def test_calls_without_a_tensor(call):
    assert_same(eval(f"at.{call}"), eval(f"np.{call}"))


@pytest.mark.parametrize("order", ["A", "K"])
def test_orders_that_depend_on_the_layout_are_refused(order):
    with pytest.raises(at.AutotapeError, match="order"):
        at.ones((2, 3)).T.ravel(order)


def test_gradients_follow_out_where_and_initial():
    def f(x, rest):
        out = rest * 2
        np.multiply(x, x, out=out, where=[True, False, True])
        return np.sum(out, where=[True, True, False], initial=x[2])

    gradients = at.grad(f, (0, 1))(np.array([3.0, 4.0, 5.0]), np.ones(3))
    assert [g.tolist() for g in gradients] == [[6, 0, 1], [0, 2, 0]]
