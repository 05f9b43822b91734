"""Sorting, searching, counting and sets."""

import itertools

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal
from sample_support import DTYPES, check_at, distinct, same_as_numpy, sample

import autotape as at

SHAPES = [(), (0,), (7,), (3, 4), (2, 0, 3)]


@pytest.mark.parametrize("dtype", [*DTYPES, "bool"])
def test_values_match_numpy(dtype):
    for shape, missing in itertools.product(SHAPES, (0, 0.3)):
        x = sample(shape, dtype, missing=missing)
        for axis in (None, 0, -1, 3):
            same_as_numpy(np.sort, x, axis)
            same_as_numpy(np.sort, x, axis, stable=True)
            same_as_numpy(np.argsort, x, axis, "stable")
            same_as_numpy(np.count_nonzero, x, axis, keepdims=True)
            for kth in (1, [0, -2], 9, 1.0):
                same_as_numpy(np.partition, x, kth, axis)
                same_as_numpy(np.argpartition, x, kth, axis)
        for function in (np.argwhere, np.flatnonzero, np.unique, np.unique_all, np.unique_inverse):
            same_as_numpy(function, x)
        same_as_numpy(np.unique_counts, x)
        same_as_numpy(lambda x: np.sort(np.unique_values(x)), x)
        for table in (np.sort(sample((6,), seed=1, missing=missing)), np.zeros(0), np.zeros((2, 2))):
            same_as_numpy(np.searchsorted, table, x)
            same_as_numpy(np.searchsorted, table[::-1], x, "right", np.arange(len(table))[::-1])
            same_as_numpy(np.isin, x, table, invert=not missing)


def test_unique_along_an_axis():
    for *flags, axis in itertools.product(*[(False, True)] * 3, (0, -1)):
        same_as_numpy(np.unique, np.sign(sample((9, 2))), *flags, axis)


@pytest.mark.parametrize("x", [np.int8([-128, 5, 127, 5]), np.uint8([0, 5, 9, 5]), np.array([nan, 5, 9, 5])])
def test_descending_order_is_stable(x):
    assert at.argsort(x, descending=True).tolist() == [2, 1, 3, 0]
    for stable in (None, True):
        assert_array_equal(at.sort(x, descending=True, stable=stable), x[[2, 1, 3, 0]])


@pytest.mark.parametrize("descending", [False, True])
def test_tied_gradients_follow_argsort(descending):
    x, weights = sample((40,), missing=0.1), np.arange(40.0)
    slopes = at.grad(lambda x: np.sum(at.sort(x, descending=descending) * weights))(x)
    assert_array_equal(slopes[at.argsort(x, descending=descending).numpy()], weights)


def test_gradient_of_a_long_partition_follows_its_values():
    x = distinct(2000)
    assert_array_equal(at.grad(lambda x: np.sum(np.partition(x, 700) ** 2))(x), 2 * x)


def test_bincount_matches_numpy():
    for bins, minlength in itertools.product(([3, 0, 3], [1, -1, 0], [0.5, 1, 2], [True] * 3), (0, 6, -1)):
        for weights in (None, sample((2,)), *[sample((3,), dtype) for dtype in DTYPES]):
            same_as_numpy(np.bincount, np.array(bins), weights, minlength)


def test_unique_differentiates_through_first_occurrences():
    assert_array_equal(at.grad(lambda x: np.unique(x) @ [1.0, 2.0])(np.array([5.0, 3, 5])), [2, 1, 0])


@pytest.mark.parametrize("function", [np.unique, np.unique_all, np.argwhere, np.flatnonzero, np.bincount])
def test_shapes_that_depend_on_data_are_refused(function):
    for traced in (at.function(function).trace, at.vmap(function)):
        with pytest.raises(at.AutotapeError, match="depends on data"):
            traced(at.ones((2, 2), int))


def test_searchsorted_batches_over_either_argument():
    tables, keys = np.sort(distinct(3, 5)), distinct(3, 4, seed=1)
    assert_array_equal(at.vmap(np.searchsorted)(tables, keys), list(map(np.searchsorted, tables, keys)))
    assert_array_equal(at.vmap(np.searchsorted, (None, 0))(tables[0], keys), tables[0].searchsorted(keys))


def test_derivatives():
    def f(x):
        return at.sort(x, descending=True), np.bincount([2, 0, 2, 4], x**2), x * np.isin(x, x[:2])

    check_at(f, distinct(4))
