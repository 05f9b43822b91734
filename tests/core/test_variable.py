"""Variables: assignment, and what tapes and earlier reads see of it."""

import copy
import operator
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autotape as at

ASSIGNMENTS = {
    "assign": (lambda v, x: v.assign(x), [3, 3]),
    "assign_add": (lambda v, x: v.assign_add(x), [9, 12]),
    "assign_sub": (lambda v, x: v.assign_sub(x), [3, 6]),
    "+=": (operator.iadd, [9, 12]),
    "*=": (operator.imul, [18, 27]),
    "/=": (operator.itruediv, [2, 3]),
    "item": (lambda v, x: operator.setitem(v, 0, x), [3, 9]),
    "mask": (lambda v, x: operator.setitem(v, np.array([False, True]), x), [6, 3]),
    "view": (lambda v, x: operator.setitem(v[::-1], 0, x), [6, 3]),
    "fill": (lambda v, x: v.fill(x), [3, 3]),
    "out": (lambda v, x: np.add(np.ones(2), x, out=v), [4, 4]),
}
each_assignment = pytest.mark.parametrize(("assign", "expected"), ASSIGNMENTS.values(), ids=ASSIGNMENTS)


@each_assignment
@pytest.mark.parametrize("value", [3, 3.0, np.float64(3), at.tensor(3.0)], ids=repr)
def test_assignment_keeps_shape_and_dtype(assign, expected, value):
    v = at.Variable([6, 9], np.float32)
    assign(v, value)
    assert (v.tolist(), v.dtype) == (expected, np.float32)


@each_assignment
def test_earlier_reads_keep_their_values(assign, expected):
    v = at.Variable([6.0, 9.0])
    reads = [v[:], v.T, v.reshape(2), v.copy(), +v, at.tensor(v), at.stop_gradient(v), np.asarray(v)]
    assign(v, 3.0)
    assert v.tolist() == expected
    assert [read.tolist() for read in reads] == [[6, 9]] * len(reads)


@each_assignment
def test_backward_sees_the_value_that_forward_saw(assign, expected):
    v = at.Variable([6.0, 9.0])
    with at.GradientTape() as outer:
        with at.GradientTape() as inner:
            y = v * v * v
        with outer.stop_recording():
            assign(v, 3.0)
        first = inner.gradient(y, v)
    assert v.tolist() == expected
    assert first.tolist() == [108, 243]
    assert outer.gradient(first, v).tolist() == [36, 54]


@each_assignment
def test_assigning_a_recorded_value_raises_and_changes_nothing(assign, expected):
    v, w = at.Variable([6.0, 9.0], trainable=False), at.Variable(1.5)
    with at.GradientTape():
        with pytest.raises(at.GradientError, match="stop_gradient"):
            assign(v, w * 2)
        assert v.tolist() == [6, 9]
        assign(v, at.stop_gradient(w * 2))
    assert v.tolist() == expected


def test_assigning_a_recorded_value_from_another_thread_raises():
    v, w = at.Variable(0.0), at.Variable(1.5)
    with at.GradientTape(), ThreadPoolExecutor(1) as pool, pytest.raises(at.GradientError):
        pool.submit(v.assign, w * 2).result()


def test_making_a_variable_of_a_recorded_value_raises():
    with at.GradientTape(), pytest.raises(at.GradientError, match="stop_gradient"):
        at.Variable(at.Variable(1.0) * 2)


def test_uses_before_and_after_an_assignment_both_count():
    v = at.Variable(2.0)
    with at.GradientTape() as tape:
        y = v * v
        v += 3
        y = y + v * v
    assert tape.gradient(y, v).item() == 14


@pytest.mark.parametrize("value", [1.0, [1.0, 2.0]])
def test_in_place_operators_keep_the_variable(value):
    v = same = at.Variable(value)
    v -= 1
    assert v is same
    assert v.tolist() == np.subtract(value, 1).tolist()
    assert type(v + 1) is at.Tensor


def test_chained_and_augmented_item_assignment():
    v = at.Variable(np.zeros((2, 2)))
    v[0][1] = 5
    v[1] += 2
    v[:, 0] -= 1
    assert v.tolist() == [[-1, 5], [1, 2]]


@pytest.mark.parametrize("method", ["assign", "assign_add", "assign_sub"])
@pytest.mark.parametrize(
    ("value", "builtin"),
    [
        ([1, 2, 3], ValueError),
        ([[1, 2]], ValueError),
        (0.5, TypeError),
        ([1j, 2], TypeError),
        ("1", TypeError),
    ],
)
def test_a_misfit_is_refused(method, value, builtin):
    v = at.Variable([1, 2])
    with pytest.raises(builtin):
        getattr(v, method)(value)
    assert (v.tolist(), v.dtype) == ([1, 2], np.int64)


def test_a_refusal_names_the_variable():
    with pytest.raises(at.AutotapeError, match=r"\(3,\).*'bias'.*\(2,\)"):
        at.Variable([1.0, 2.0], name="bias").assign(np.ones(3))


def test_assignment_copies():
    array, tensor, v, w = np.ones(2), at.ones(2), at.Variable(np.zeros(2)), at.Variable(np.zeros(2))
    v.assign(array)
    w.assign(tensor)
    array[0] = tensor[0] = 9
    assert v.tolist() == w.tolist() == [1, 1]


def test_a_stale_slice_cannot_overwrite_a_later_assignment():
    v = at.Variable([1.0, 2.0])
    head = v[:1]
    v.assign([5.0, 6.0])
    with pytest.raises(at.AutotapeError, match="assigned since"):
        head += 1
    assert v.tolist() == [5, 6]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])
def test_duplicates_keep_name_and_trainability(duplicate):
    twin = duplicate(at.Variable([1.0], trainable=False, name="scale"))
    assert repr(twin) == "Variable([1.], dtype=float64, name='scale', trainable=False)"
