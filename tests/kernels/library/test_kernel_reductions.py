import itertools

import numpy as np
import pytest
from kernel_support import FLOATS, layouts, whole_numbers

from autotape.kernels.library.reductions import reduce

pytestmark = pytest.mark.parametrize("dtype", FLOATS)
UFUNCS = [np.add, np.maximum, np.minimum]
SHAPES = [(100_003,), (4097, 3), (3, 4097), (259, 1031), (13, 1, 17, 19), (1, 2049), (2, 257, 33)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("ufunc", UFUNCS)
def test_every_set_of_axes_in_every_layout(ufunc, shape, dtype):
    x = whole_numbers(shape, dtype)
    if ufunc is not np.add:  # distinct values, all on the far side of the zeros that pad a vector
        x = np.random.default_rng(0).uniform(1, 2, shape).astype(dtype) * (1 if ufunc is np.minimum else -1)
    stored = {**layouts(x), "broadcast": np.broadcast_to(x[:1], shape), "rolled": np.moveaxis(x, 0, -1)}
    axes = [a for count in range(x.ndim) for a in itertools.combinations(range(x.ndim), count + 1)]
    for (name, array), axis, keepdims in itertools.product(stored.items(), axes, (False, True)):
        expected = ufunc.reduce(array, axis, keepdims=keepdims)
        np.testing.assert_array_equal(reduce(ufunc, array, axis, keepdims), expected, name, strict=True)


@pytest.mark.parametrize("ufunc", UFUNCS)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_special_value_counts_wherever_it_lies(value, ufunc, dtype):
    x = whole_numbers((150, 149), dtype)
    np.fill_diagonal(x, value)
    for axis in (0, 1):
        np.testing.assert_array_equal(reduce(ufunc, x, (axis,), False), ufunc.reduce(x, axis))


@pytest.mark.parametrize("shape", [(10**6,), (10**6, 3)], ids=str)
def test_a_long_sum_keeps_its_digits(shape, dtype):
    x = np.full(shape, 0.1, dtype)
    expected = float(x.flat[0]) * 10**6
    np.testing.assert_allclose(reduce(np.add, x, (0,), False), expected, rtol=32 * np.finfo(dtype).eps)


@pytest.mark.parametrize("ufunc", [np.add, np.maximum])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reducing_an_axis_of_one_gives_a_new_array(ufunc, keepdims, dtype):
    x = np.ones((4096, 1), dtype)
    result = reduce(ufunc, x, (1,), keepdims)
    assert result.shape == x.shape[: 1 + keepdims] and not np.shares_memory(result, x)
