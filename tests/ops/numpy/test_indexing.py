"""All of NumPy's indexing and item assignment: values, gradients and errors."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

import autotape as at

many = settings(max_examples=7 * settings().max_examples)


def element_numbers(shape, start=0):
    """Distinct whole numbers, so that each element tells where it came from and sums are exact."""
    return np.arange(start, start + math.prod(shape), dtype=float).reshape(shape)


@st.composite
def indexings(draw):
    """A shape, and an index that mixes every kind of item. A few are invalid."""
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))
    common = draw(hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3))
    items, axis, has_ellipsis = [], 0, False
    for kind in draw(st.lists(st.sampled_from("iissaaamnb."), max_size=5)):
        if kind == "n":
            items.append(None)
        elif kind == "b":
            items.append(draw(st.booleans()))
        elif kind == "." and not has_ellipsis:
            has_ellipsis, axis = True, draw(st.integers(axis, len(shape)))
            items.append(...)
        elif kind == "m" and axis < len(shape):
            covered = shape[axis : axis + draw(st.integers(1, 2))]
            items.append(draw(hnp.arrays(bool, covered)))
            axis += len(covered)
        elif axis < len(shape):
            size, axis = shape[axis], axis + 1
            if kind == "s" or not size:
                items.append(draw(st.slices(size + 2)))
            elif kind == "a":
                own = draw(hnp.broadcastable_shapes(common, min_side=0, max_dims=len(common), max_side=3))
                dtype = draw(st.sampled_from([np.int8, np.int64]))
                items.append(draw(hnp.arrays(dtype, own, elements=st.integers(-size, size - 1))))
            else:
                items.append(draw(st.integers(-size, size - 1)))
    return shape, items[0] if len(items) == 1 and draw(st.booleans()) else tuple(items)


def converted(index, convert):
    if type(index) is tuple:
        return tuple(converted(item, convert) for item in index)
    return convert(index) if isinstance(index, np.ndarray) and index.size else index


forms = st.sampled_from([np.asarray, np.ndarray.tolist, at.tensor])


def totals(origins, weights, count):
    """For each numbered element, the sum of the weights of the places that it went to."""
    return np.bincount(np.ravel(origins).astype(int), np.ravel(weights), count).astype(float)


def is_valid(x, index):
    try:
        x[index]
    except IndexError:
        return False
    return True


@many
@given(indexings(), forms)
def test_reading(indexing, form):
    shape, index = indexing
    x, ours = element_numbers(shape), converted(index, form)
    if not is_valid(x, index):
        with pytest.raises(IndexError):
            at.tensor(x)[ours]
        return
    value, pullback = at.vjp(lambda t: t[ours], x)
    assert_array_equal(value, x[index], strict=True)
    weights = element_numbers(value.shape, 1)
    assert_array_equal(pullback(weights)[0], totals(x[index], weights, x.size).reshape(shape), strict=True)


@given(indexings())
def test_second_derivative_of_reading(indexing):
    shape, index = indexing
    x = element_numbers(shape)
    if is_valid(x, index):
        slope = at.grad(lambda t: np.sum(t[index] * t[index] * t[index]))
        reads = totals(x[index], np.ones_like(x[index]), x.size).reshape(shape)
        assert_array_equal(at.grad(lambda t: slope(t).sum())(x), 6 * x * reads)


@many
@given(indexings(), forms, st.booleans(), st.data())
def test_writing(indexing, form, adds, data):
    shape, index = indexing
    x, ours = element_numbers(shape), converted(index, form)
    if not is_valid(x, index):
        with pytest.raises(IndexError):
            at.tensor(x)[ours] = 1.0
        return
    picked = np.shape(x[index])
    kept = picked[data.draw(st.integers(0, len(picked))) :]
    values = element_numbers([data.draw(st.sampled_from([size, 1])) for size in kept], x.size)

    def write(target, values, index, adds):
        target = target.copy()
        if adds:
            target[index] += values
        else:
            target[index] = values
        return target

    result, pullback = at.vjp(lambda t, v: write(t, v, ours, adds), x, values)
    assert_array_equal(result, write(x, values, index, adds), strict=True)
    weights = element_numbers(shape, 1)
    expected = totals(write(x, values, index, False), weights, x.size + values.size)
    of_x, of_values = pullback(weights)
    assert_array_equal(of_x, weights if adds else expected[: x.size].reshape(shape), strict=True)
    assert_array_equal(of_values, expected[x.size :].reshape(values.shape), strict=True)


def test_many_kinds_of_reads_add_up():
    x = element_numbers((4, 3))
    indices = [0, (1, 2), np.s_[::-2], [3, 3], np.array([[0], [1]], np.uint8), ([0, 0], [1, 1]), x > 4] * 3
    gradient = at.grad(lambda t: sum(t[index].sum() for index in indices) + t.sum())(x)
    assert_array_equal(gradient, 1 + sum(totals(x[i], np.ones_like(x[i]), 12) for i in indices).reshape(4, 3))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_gather_with_repeats(dtype):
    x, index = element_numbers((50, 32)).astype(dtype), np.random.default_rng(0).integers(-50, 50, 2000)
    value, pullback = at.vjp(lambda t: t[index], x)
    assert_array_equal(value, x[index], strict=True)
    assert_array_equal(pullback(np.ones_like(value))[0], np.bincount(index % 50)[:, None] * np.ones(32))


@pytest.mark.parametrize(
    "index",
    [
        2,
        -3,
        2**70,
        (0, 3),
        (0, 0, 0),
        (..., ...),
        [0, 2],
        [-3],
        (slice(None), [3]),
        np.array([2**62]),
        ([0, 1], [0, 1, 2]),
        [True, False, True],
        np.ones((3, 2), bool),
        0.0,
        [0.0],
        "a",
    ],
    ids=str,
)
@pytest.mark.parametrize("make", [at.tensor, at.Variable])
def test_a_bad_index_raises_and_changes_nothing(index, make):
    t = make(element_numbers((2, 3)))
    with pytest.raises(IndexError):
        t[index]
    with pytest.raises(IndexError):
        t[index] = 9
    assert_array_equal(t.numpy(), element_numbers((2, 3)))


def test_an_index_error_names_the_axis_that_the_user_indexed():
    with pytest.raises(IndexError, match=r"index 7 .* size 3"):
        at.zeros((2, 3))[:, [0, 7]]


@pytest.mark.parametrize("index", [0, np.s_[:, 1:], [0, 1], np.ones((2, 3), bool)], ids=str)
def test_a_value_of_the_wrong_shape_raises_and_changes_nothing(index):
    t = at.zeros((2, 3))
    with pytest.raises(ValueError, match=r"\(4,\)"):
        t[index] = np.ones(4)
    assert not t.any()


@pytest.mark.parametrize("index", [np.s_[:], [1, 0], np.array([True, True])], ids=str)
@pytest.mark.parametrize(
    "value", [2.7, -2.7, True, np.float32(1.5), [1.5, 2.5], 300, [1, 300], np.nan, 1j], ids=str
)
def test_a_written_value_is_cast_as_in_numpy(index, value):
    expected, t = np.zeros(2, np.int8), at.zeros(2, np.int8)
    try:
        expected[index] = value
    except (OverflowError, ValueError, TypeError) as error:
        with pytest.raises(type(error)):
            t[index] = value
    else:
        t[index] = value
        assert_array_equal(t.numpy(), expected, strict=True)


def test_any_object_with_an_integer_value_is_an_index():
    class Position:
        def __index__(self):
            return 1

    t = at.tensor([5, 6, 7])
    assert t[at.tensor(1) : np.int8(3)].tolist() == [6, 7]
    assert t[range(2)].tolist() == [5, 6]
    assert t[Position()].item() == 6


@pytest.mark.parametrize("shape", [(0,), (0, 3), (4, 0), (0, 0), (0, 2), (2, 0)])
def test_an_empty_axis_of_a_mask_fits_any_size(shape):
    x, mask = np.ones((4, 3)), np.zeros(shape, bool)
    if 2 in shape:
        with pytest.raises(IndexError, match="did not match"):
            at.tensor(x)[mask]
        return
    written = at.tensor(x)
    written[mask] = 7
    assert written[mask].shape == x[mask].shape and (written == 1).all()
    assert not at.grad(lambda x: x[mask].sum())(x).any()
