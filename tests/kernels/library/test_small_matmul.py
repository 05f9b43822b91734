"""Products that are compiled for their shapes equal NumPy's, in every layout."""

import numpy as np
import pytest
from compiler_support import assert_as_eager, numbers, planned, steps_of

import autotape as at
from autotape.compiler.lowering.steps import Native
from autotape.kernels.library import small_matmul


@pytest.fixture
def specialised(monkeypatch):
    """Collects the number of chunks of each small product."""
    found, original = [], small_matmul.specialised

    def spy(*arguments):
        found.append((call := original(*arguments)).chunks)
        return call

    monkeypatch.setattr(small_matmul, "specialised", spy)
    return found


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 70), (70, 2)),
        ((13, 9), (9, 17)),
        ((25, 40), (40, 101)),
        ((3, 7, 11), (11, 9)),
        ((7, 11), (3, 11, 9)),
        ((2, 1, 7, 11), (3, 11, 9)),
    ],
)
def test_shapes_with_edges_and_batches(left, right, dtype, specialised):
    x, y = numbers(*left, dtype=dtype), numbers(*right, dtype=dtype)
    np.testing.assert_array_equal(at.function(np.matmul)(x, y), x @ y, strict=True)
    assert len(specialised) == 1


@pytest.mark.parametrize(
    "view",
    [lambda x: x.T, lambda x: x[::-1], lambda x: x[:, ::-1], lambda x: np.broadcast_to(x[1], x.shape)],
    ids=["transposed", "rows reversed", "columns reversed", "broadcast"],
)
def test_views_on_either_side(view, specialised):
    assert_as_eager(lambda x: (view(x) @ x, x[1::2, 2:] @ view(x)[2:, 1:]), numbers(19, 19))
    assert len(specialised) == 2


def test_chunks_cover_every_tile(specialised):
    assert_as_eager(np.matmul, numbers(601, 50), numbers(50, 43))
    assert specialised[0] > 1


def test_a_nan_stays_in_its_row_and_an_infinity_in_its_column():
    x, y = numbers(13, 9), numbers(9, 11)
    x[12, 8], y[8, 10] = np.nan, np.inf
    assert_as_eager(np.matmul, x, y)


def test_tiny_products_are_fused_and_large_ones_go_to_the_eager_kernel(specialised):
    assert not steps_of(planned(np.matmul, numbers(2, 2), numbers(2, 2)), Native)
    for m, k, n in [(20, 600, 500), (3, 50_000, 5)]:
        assert steps_of(planned(np.matmul, numbers(m, k), numbers(k, n)), Native)
        assert_as_eager(np.matmul, numbers(m, k), numbers(k, n))
    assert specialised == []


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("varying", ["m", "k", "n", "bmkn"])
def test_sizes_that_vary_meet_every_edge_of_a_tile(varying, dtype, compilations):
    product = at.function(np.matmul)
    for size in [20, 21, *range(5, 71), 2100]:
        b, m, k, n = (size + i if name in varying else 9 for i, name in enumerate("bmkn"))
        if size < 2100 or len(varying) == 1:
            x, y = numbers(b, m, k, dtype=dtype), numbers(*[b] * ("b" in varying), k, n, dtype=dtype)
            np.testing.assert_array_equal(product(x, y), x @ y, strict=True)
    assert len(compilations) == 2
