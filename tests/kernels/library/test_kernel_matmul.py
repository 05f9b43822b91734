import itertools
from unittest import mock

import numpy as np
import pytest
from kernel_support import FLOATS, layouts, whole_numbers

from autotape.kernels.library import matmul as kernels

pytestmark = pytest.mark.parametrize("dtype", FLOATS)


def product(x, y):
    """`x @ y`, which must have come from the kernel."""
    with mock.patch.object(np, "matmul", side_effect=AssertionError("NumPy computed it")):
        return kernels.matmul(x, y)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((67, 53), (53, 71)),
        ((13, 321), (321, 257)),
        ((131, 645), (645, 17)),
        ((1201, 7), (7, 301)),
        ((400, 1), (1, 400)),
        ((1, 401), (401, 403)),
        ((401, 403), (403, 1)),
        ((1, 140_001), (140_001, 1)),
        ((5, 20_011), (20_011, 3)),
        ((2, 3, 9001), (2, 9001, 5)),
        ((70_001,), (70_001,)),
        ((263, 259), (259,)),
        ((259,), (259, 263)),
        ((3, 30_001), (30_001,)),
        ((30_001,), (30_001, 3)),
        ((5, 131, 107), (107,)),
        ((107,), (5, 107, 131)),
        ((7, 19, 33), (7, 33, 35)),
        ((7, 19, 33), (33, 35)),
        ((19, 33), (7, 33, 35)),
        ((7, 19, 33), (1, 33, 35)),
        ((5, 1, 29, 33), (3, 33, 35)),
        ((500, 1, 33), (33, 9)),
        ((5000, 3, 3), (5000, 3, 3)),
    ],
    ids=str,
)
def test_shapes_and_layouts(left, right, dtype):
    x, y = whole_numbers(left, dtype), whole_numbers(right, dtype, 1)
    expected = x @ y
    for (one, a), (other, b) in itertools.product(layouts(x).items(), layouts(y).items()):
        np.testing.assert_array_equal(product(a, b), expected, f"{one} @ {other}", strict=True)


def test_every_edge_of_the_tile(dtype):
    for m, n in zip(itertools.cycle(range(2, 15)), range(2, 80)):
        k = 2**17 // (m * n) + 1
        x, y = whole_numbers((m, k), dtype), whole_numbers((k, n), dtype, 1)
        for b in (y, np.asfortranarray(y)):
            np.testing.assert_array_equal(product(x, b), x @ y)


def test_zero_strides(dtype):
    def stretched(*shape):
        smaller = itertools.product(*[(1, size) for size in shape])
        return [np.broadcast_to(whole_numbers(s, dtype, s) + 5, shape) for s in smaller]

    for x, y in itertools.product(stretched(3, 41, 37), stretched(3, 37, 43)):
        np.testing.assert_array_equal(product(x, y), x.copy() @ y.copy())


def test_nan_and_infinity_reach_only_their_own_row_and_column(dtype):
    x, y = whole_numbers((67, 53), dtype), whole_numbers((53, 71), dtype, 1)
    x[-1, -1], x[3, 0], y[0, -1], y[-1, 5] = np.nan, np.inf, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = (x[:, :, None] * y).sum(1)
    for a, b in itertools.product(layouts(x).values(), layouts(y).values()):
        np.testing.assert_array_equal(product(a, b), expected)


@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 5)])
def test_a_long_sum_keeps_its_digits(m, n, dtype):
    x, y = np.full((m, 10**6), 0.1, dtype), np.ones((10**6, n), dtype)
    np.testing.assert_allclose(product(x, y), float(x[0, 0]) * 10**6, rtol=64 * np.finfo(dtype).eps)


def test_mixed_dtypes(dtype):
    x, y = whole_numbers((67, 53), dtype), whole_numbers((53, 71), "int16", 1)
    np.testing.assert_array_equal(product(x, y), x @ y, strict=True)


@pytest.mark.parametrize(
    ("sizes", "order", "name"),
    [
        ((1, 203, 5001), "C", "thin"),
        ((kernels.THIN, 203, 1601), "C", "thin"),
        ((kernels.THIN + 1, 203, 1601), "C", "multiply"),
        ((2, 9001, 37), "C", "thin"),
        ((2, kernels._DEEP, 301), "F", "thin_transposed"),
        ((2, kernels._DEEP - 1, 301), "F", "multiply"),
        ((7, 301, 203), "F", "thin_transposed"),
        ((kernels.THIN_TRANSPOSED, 301, 203), "F", "thin_transposed"),
        ((kernels.THIN_TRANSPOSED + 1, 301, 203), "F", "multiply"),
    ],
)
def test_products_of_few_rows(sizes, order, name, dtype):
    x, y = whole_numbers(sizes[:2], dtype), np.asarray(whole_numbers(sizes[1:], dtype, 1), order=order)
    assert kernel_of(x, y) == name
    np.testing.assert_array_equal(product(x, y), x @ y)
    np.testing.assert_array_equal(
        product(x, stack := np.stack([y.T, -y.T]).mT if order == "F" else np.stack([y, -y])), x @ stack
    )


def test_a_cached_operand_is_not_streamed(dtype):
    columns = kernels._CACHED // (np.dtype(dtype).itemsize * 128)
    x, y = np.ones((2, 128), dtype), np.ones((128, columns + 1), dtype)
    assert (kernel_of(x, y[:, :-1]), kernel_of(x, y)) == ("multiply", "thin")


def kernel_of(x, y):
    with mock.patch.object(kernels, "kernel", lambda name, *_: name.removeprefix("matmul.")):
        return kernels.plan_product(x.shape, x.strides, y.shape, y.strides, x.dtype, 2).kernel
