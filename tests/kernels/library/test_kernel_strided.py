"""Strided copies and sums give NumPy's results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from autotape.kernels.library.reductions import reduce
from autotape.kernels.library.strided import contiguous, transfer

VIEWS = [np.s_[1:], np.s_[:, 2:-1, :, 1:], np.s_[::-2, :, 1], np.s_[1::2, ::3, ::2, 3:], np.s_[..., ::2]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("index", VIEWS)
def test_only_the_window_changes(index, dtype):
    target, source = (np.random.default_rng(0).integers(99, size=(2, 15, 21, 23, 37))).astype(dtype)
    expected = target.copy()
    expected[index] += source[index]
    transfer(target[index], source[index], adds=True)
    assert_array_equal(target, expected)
    for view in (source[index], source[index].swapaxes(0, 1), np.broadcast_to(source[0], source.shape)):
        assert contiguous(view).flags.c_contiguous
        assert_array_equal(contiguous(view), view)


@pytest.mark.parametrize("ufunc", [np.add, np.maximum])
@pytest.mark.parametrize("axis", [(0,), (1,), (0, 2), (0, 1, 2)])
def test_reducing_a_broadcast(ufunc, axis):
    x = np.broadcast_to(np.random.default_rng(0).random((1, 70, 1), np.float32), (9, 70, 11))
    for keepdims in (False, True):
        expected = ufunc.reduce(x.astype(float), axis, keepdims=keepdims).astype(np.float32)
        assert_allclose(reduce(ufunc, x, axis, keepdims), expected, 1e-6, strict=True)
