"""Tensors: making them, leaving the tape, and NumPy's dispatch."""

import copy
import math
import operator
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import autotape as at


@pytest.mark.parametrize("make", [at.tensor, at.array, at.Tensor, at.Variable, at.copy])
def test_making_a_tensor_copies(make):
    array = np.arange(3.0)
    tensor = make(array)
    array[0] = 9
    assert tensor.tolist() == [0, 1, 2]
    tensor[1] = 7
    assert array.tolist() == [9, 1, 2]


def test_asarray_shares_memory_where_it_can():
    array = np.arange(3.0)
    tensor = at.asarray(array, copy=False)
    assert np.shares_memory(np.asarray(at.asarray(array)), array)
    assert not np.shares_memory(np.asarray(at.asarray(array, copy=True)), array)
    assert at.asarray(tensor) is tensor
    assert array.flags.writeable


@pytest.mark.parametrize("data", [[1.0], np.ones(2), at.ones(2)], ids=["list", "array", "tensor"])
def test_asarray_says_when_it_must_copy(data):
    with pytest.raises(ValueError, match="copy=False"):
        at.asarray(data, np.float32, copy=False)


@pytest.mark.parametrize("make", [at.tensor, at.array, at.asarray, lambda rows: at.array(rows, np.float32)])
def test_gradients_flow_through_nested_lists(make):
    def f(x):
        return np.sum(make([[x[0], 2.0], (x[1] * x[0], x[1])]) * np.array([[1.0, 2.0], [3.0, 4.0]]))

    assert at.grad(f)(np.array([5.0, 7.0])).tolist() == [22, 19]


def test_numpy_gives_a_writable_copy_and_asarray_a_read_only_view():
    tensor = at.tensor([1.0, 2.0])
    tensor.numpy()[0] = 9
    np.array(tensor)[0] = 9
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(tensor)[0] = 9
    assert np.shares_memory(np.asarray(tensor), np.asarray(tensor))
    assert tensor.tolist() == [1, 2]


def test_an_array_taken_earlier_does_not_see_a_write():
    tensor = at.tensor([1.0, 2.0])
    earlier = np.asarray(tensor)
    tensor += 1
    assert earlier.tolist() == [1, 2]


@pytest.mark.parametrize("leave", [at.Tensor.numpy, at.Tensor.item, at.Tensor.tolist])
def test_leaving_the_tape_on_purpose(leave):
    assert at.grad(lambda x: x * leave(x * 2))(3.0) == 6


LEAKS = {
    "np.asarray": np.asarray,
    "np.array": np.array,
    "list": lambda t: np.array([t, t]),
    "sum of a list": lambda t: np.sum([t, t]),
    "float": float,
    "complex": complex,
    "np.float64": np.float64,
    "math.exp": math.exp,
    "item": lambda t: operator.setitem(np.zeros(2), 0, t),
    "slice": lambda t: operator.setitem(np.zeros(2), slice(None), t),
    "+=": lambda t: operator.iadd(np.zeros(2), t),
    "out": lambda t: np.exp(t, out=np.zeros(())),
    "fill": lambda t: np.zeros(2).fill(t),
    "np.full": lambda t: np.full(2, t),
    "np.copyto": lambda t: np.copyto(np.zeros(2), t),
    "np.add.at": lambda t: np.add.at(np.zeros(2), [0], t),
    "ndarray.dot": lambda t: np.ones(2).dot(t),
    "function without a counterpart": np.fix,
    "ufunc without a counterpart": lambda t: special.struve(1, t),
}


@pytest.mark.parametrize("leak", LEAKS.values(), ids=LEAKS)
@pytest.mark.parametrize("through", [lambda w: w, lambda w: w * 2], ids=["variable", "result"])
def test_losing_the_gradient_raises_only_while_recording(leak, through):
    w = at.Variable(1.5)
    with at.GradientTape() as tape:
        recorded = through(w)
        with pytest.raises((at.GradientError, ValueError)) as caught:
            leak(recorded)
        leak(at.stop_gradient(recorded))
        with tape.stop_recording():
            leak(recorded)
    leak(recorded)
    error = caught.value.__cause__ or caught.value
    assert isinstance(error, at.GradientError)
    assert "at.array" in str(error)


def test_an_outer_tape_objects_from_inside_an_inner_one():
    with pytest.raises(at.GradientError):
        at.grad(lambda x: at.grad(lambda y: y * float(x))(1.0))(2.0)


def test_printing_formatting_and_comparing_always_work():
    with at.GradientTape():
        t = at.Variable(1.25) * 2
        assert (str(t), f"{t}", f"{t:.2f}", "%.1f" % t) == ("2.5", "2.5", "2.50", "2.5")  # noqa: UP031
        assert repr(t) == "Tensor(2.5, dtype=float64)"
        assert t
        assert t > 2 >= t - 1
        assert max(t, 1.0) is t
        assert np.allclose(t, 2.5)
        assert np.array_equal(t, 2.5)
        assert np.arange(2)[np.asarray(t * np.ones(2) > 0)].tolist() == [0, 1]
        assert (np.shape(t), np.ndim(t), np.result_type(t)) == ((), 0, np.float64)
        assert t != None  # noqa: E711
        assert t != "2.5"


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (np.sin, np.cos(0.5)),
        (np.sum, 1),
        (lambda x: np.ones(3) @ (np.arange(3.0) * x), 3),
        (lambda x: np.float32(2) ** x, np.log(2) * 2**0.5),
        (lambda x: np.mean(np.stack([x, 3 * x])), 2),
        (special.expit, special.expit(0.5) * special.expit(-0.5)),
    ],
)
def test_numpy_and_scipy_calls_are_recorded(f, slope):
    assert type(f(at.tensor(0.5))) is at.Tensor
    assert_allclose(at.grad(f)(0.5), slope, rtol=1e-14)


def test_a_function_without_a_counterpart_runs_on_plain_values_and_is_named_when_it_cannot():
    assert_array_equal(np.spacing(at.tensor([1.0, 2.0])), np.spacing([1.0, 2.0]))
    with pytest.raises(at.GradientError, match=r"np\.spacing"):
        at.grad(np.spacing)(1.0)


@pytest.mark.parametrize("make", [at.tensor, at.Variable])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_duplicates_are_independent(make, duplicate):
    original = make(np.array([1, 2], np.float32))
    twin, same_twin = duplicate([original, original])
    assert twin is same_twin
    assert (type(twin), twin.dtype) == (type(original), np.float32)
    with at.GradientTape() as tape:
        tape.watch([original, twin])
        y = original * 2 + twin * 3
    assert [g.tolist() for g in tape.gradient(y, [original, twin])] == [[2, 2], [3, 3]]
    twin[0] = 9
    assert original.tolist() == [1, 2]


def test_a_pickled_view_has_its_current_values():
    base = at.zeros(3)
    view = base[1:]
    base[1] = 5
    assert pickle.loads(pickle.dumps(view)).tolist() == [5, 0]


def test_python_protocols():
    t = at.arange(6).reshape(2, 3)
    assert (len(t), t.ndim, t.size, t.nbytes, t.mT.shape) == (2, 2, 6, 48, (3, 2))
    assert [row.tolist() for row in t] == [[0, 1, 2], [3, 4, 5]]
    assert (4 in t, 7 in t, "abc"[t[0, 1]], round(at.tensor(2.5))) == (True, False, "b", 2)
    assert {t: "found"}[t] == "found"


@pytest.mark.parametrize("builtin", [RuntimeError, at.AutotapeError])
def test_gradient_errors_can_be_caught_as(builtin):
    with pytest.raises(builtin):
        at.grad(float)(1.0)


def test_a_bound_method_pickles():
    assert pickle.loads(pickle.dumps(at.array([[1.0, 2.0]]).reshape))(2).tolist() == [1, 2]
