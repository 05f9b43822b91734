import numpy as np
import pytest
from kernel_support import FLOATS, layouts

from autotape.errors import LabelError
from autotape.kernels.library import rows as kernels

pytestmark = pytest.mark.parametrize("dtype", FLOATS)
SHAPES = [(5, 1), (300, 3), (301, 10), (7, 16), (9, 17), (203, 1001), (1, 100_003)]


def normal(shape, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def log_softmax(x, axis=-1):
    shifted = x.astype(np.longdouble) - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def assert_close(result, expected, dtype, scale=0.0):
    """Within 16 roundings of the result, or of the `scale` of terms that may cancel."""
    assert (result.shape, result.dtype) == (expected.shape, dtype)
    np.testing.assert_array_less(abs(result - expected), 16 * np.finfo(dtype).eps * (abs(expected) + scale))


@pytest.mark.parametrize("offset", [0, 1e4, -1e4])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_forward_and_backward(shape, offset, dtype):
    x, g = normal(shape, dtype) + offset, normal(shape, dtype, 1)
    labels, rows, row_g = np.random.default_rng(2).integers(shape[1], size=shape[0]), range(shape[0]), g[:, 0]
    logs = log_softmax(x)
    # Not exp(logs), which loses four bits where long double is double.
    powers = np.exp(x.astype(np.longdouble) - x.max(1, keepdims=True))
    weights, hot = powers / powers.sum(1, keepdims=True), labels[:, None] == np.arange(shape[1])
    assert_close(kernels.along_axis("softmax.softmax", 1, x), weights, dtype)
    assert_close(kernels.along_axis("softmax.log_softmax", 1, x), logs, dtype, 1)
    assert_close(kernels.logsumexp(x, (1,)), x[:, 0] - logs[:, 0], dtype, 1)
    assert_close(kernels.cross_entropy(x, labels), -logs[rows, labels], dtype, 1)
    assert_close(kernels.logsumexp_gradient(row_g, x, (1,)), row_g[:, None] * weights, dtype)
    expected = row_g[:, None] * (weights - hot)
    assert_close(kernels.cross_entropy_gradient(row_g, x, labels), expected, dtype, hot * abs(g[:, :1]))

    y, log_y, wide = weights.astype(dtype), logs.astype(dtype), g.astype(np.longdouble)
    expected = y * (wide - (wide * y).sum(1, keepdims=True))
    assert_close(kernels.along_axis("softmax.softmax_gradient", 1, g, y), expected, dtype, y * abs(g).max())
    expected = wide - np.exp(log_y.astype(np.longdouble)) * wide.sum(1, keepdims=True)
    assert_close(
        kernels.along_axis("softmax.log_softmax_gradient", 1, g, log_y), expected, dtype, abs(g).max()
    )


def test_other_axes_and_layouts(dtype):
    x = normal((5, 19, 7), dtype)
    for array in layouts(x).values():
        for axis in range(3):
            assert_close(
                kernels.along_axis("softmax.softmax", axis, array), np.exp(log_softmax(x, axis)), dtype
            )
        logs = log_softmax(x, (0, 2))
        assert_close(kernels.logsumexp(array, (0, 2)), (x - logs)[0, :, 0], dtype, 1)
        assert_close(kernels.logsumexp_gradient(np.ones(19, dtype), array, (0, 2)), np.exp(logs), dtype)


def test_masked_and_undefined_rows(dtype):
    inf, nan = np.inf, np.nan
    x = np.array([[-inf, 0, -inf], [-inf, -inf, -inf], [0, inf, 1], [0, nan, 1], [1e30, 0, -1e30]], dtype)
    np.testing.assert_array_equal(kernels.logsumexp(x, (1,)), np.array([0, -inf, inf, nan, 1e30], dtype))
    weights = kernels.along_axis("softmax.softmax", 1, x)
    np.testing.assert_array_equal(weights[[0, 1, 3, 4]], [[0, 1, 0], [nan] * 3, [nan] * 3, [1, 0, 0]])
    np.testing.assert_array_equal(kernels.along_axis("softmax.log_softmax", 1, x)[0], [-inf, 0, -inf])
    labels = np.ones(5, int)
    np.testing.assert_array_equal(kernels.cross_entropy(x, labels)[[0, 4]], np.array([0, 1e30], dtype))
    np.testing.assert_array_equal(kernels.cross_entropy_gradient(np.zeros(5, dtype), x, labels), 0)


@pytest.mark.parametrize("label", [np.int8(-1), np.uint8(3), np.int64(-(2**63)), np.uint64(2**64 - 1)])
def test_a_label_out_of_range(label, dtype):
    with pytest.raises(LabelError, match=f"label {label} "):
        kernels.cross_entropy(normal((2, 3), dtype), np.array([0, label], label.dtype))
