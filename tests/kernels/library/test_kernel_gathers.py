import numpy as np
import pytest
from kernel_support import FLOATS, layouts, whole_numbers

from autotape.kernels.library import gathers
from autotape.kernels.library.reductions import LONG_SUM

pytestmark = pytest.mark.parametrize("dtype", FLOATS)


@pytest.mark.parametrize(
    ("shape", "index_shapes"),
    [
        ((50,), [(20_001,)]),
        ((50, 3), [(7001,)]),
        ((50, 5), [(70, 71)]),
        ((3, 33), [(9001,)]),
        ((1, 4, 4), [(1025,)]),
        ((11, 13), [(150, 1), (151,)]),
        ((11, 13, 129), [(301,), ()]),
        ((2, 20_001), [()]),
    ],
    ids=str,
)
def test_repeated_and_negative_indices(shape, index_shapes, dtype):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape).astype(dtype)
    indices = tuple(rng.integers(-n, n, s, np.int32) for n, s in zip(shape, index_shapes, strict=False))
    for array in layouts(x).values():
        np.testing.assert_array_equal(gathers.gather(array, indices), x[indices], strict=True)

    values = rng.standard_normal(x[indices].shape).astype(dtype)
    is_long = np.broadcast(*indices).size > LONG_SUM
    added, written = np.zeros(shape, float if is_long else dtype), x.copy()
    np.add.at(added, indices, values)
    added = added.astype(dtype)
    written[indices] = values
    for array in layouts(values).values():
        np.testing.assert_array_equal(gathers.scatter_add(array, indices, shape), added, strict=True)
        np.testing.assert_array_equal(gathers.scatter(x, array, indices), written, strict=True)


@pytest.mark.parametrize("bad", [np.int8(50), np.int8(-51), np.int64(-(2**63)), np.uint64(2**64 - 1)])
def test_an_index_out_of_range(bad, dtype):
    x, values, index = whole_numbers((50, 8), dtype), np.ones((3000, 8), dtype), np.zeros(3000, bad.dtype)
    index[-1] = bad
    with pytest.raises(IndexError, match=f"index {bad} "):
        gathers.gather(x, [index])
    with pytest.raises(IndexError, match=f"index {bad} "):
        gathers.scatter_add(values, [index], x.shape)
    with pytest.raises(IndexError, match=f"index {bad} "):
        gathers.scatter(x, values, [index])
