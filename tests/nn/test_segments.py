import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape.nn import segment_max, segment_sum

pytestmark = pytest.mark.filterwarnings("error")
X, IDS = 9 * np.random.default_rng(0).normal(size=(6, 2, 3)), np.array([3, 0, 3, 1, 0, 3])
both_ways = pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["eager", "compiled"])
both_kinds = pytest.mark.parametrize("f", [segment_sum, segment_max])


@pytest.mark.parametrize("rows", [6, 0])
@pytest.mark.parametrize(("dtype", "lowest"), [("f8", -np.inf), ("i1", -128), ("?", False)])
def test_matches_plain_numpy(dtype, lowest, rows):
    x, ids = X[:rows].astype(dtype), IDS[:rows]
    parts = [x[ids == i] for i in range(4)]
    assert_allclose(segment_sum(x, ids, 4), np.array([part.sum(0) for part in parts]), strict=True)
    assert_array_equal(
        segment_max(x, ids, 4), np.array([p.max(0, initial=lowest) for p in parts]), strict=True
    )


@both_ways
def test_ties_infinities_and_nan_are_as_in_max(wrap):
    rows = [[0.1] * 3, [2, 1, 2], [1e308] * 3, [np.inf, 0, np.inf], [-np.inf] * 3, [1, np.nan, 2]]
    x, ids, upstream = np.array(rows).T, np.tile(np.arange(6), 3), np.arange(1.0, 7)

    def both(f):
        value, pullback = at.vjp(f, x)
        return value, pullback(upstream)[0]

    found, expected = wrap(lambda: both(lambda x: segment_max(x.ravel(), ids, 6)))(), both(lambda x: x.max(0))
    assert_array_equal(found[0], expected[0])
    assert_allclose(found[1], expected[1], rtol=1e-15)


@both_kinds
def test_ids_may_be_batched(f):
    ids = np.stack([IDS, IDS[::-1]])
    assert_allclose(at.vmap(lambda ids: f(X, ids, 4))(ids), [f(X, each, 4) for each in ids])


@both_ways
@both_kinds
def test_ids_out_of_range_raise(f, wrap):
    f = wrap(f)
    assert f(X[:2], np.array([0, 3]), 4).shape == (4, 2, 3)
    for bad in (-1, 4):
        with pytest.raises(at.AutotapeError, match="from 0 to 3"):
            f(X[:2], np.array([0, bad]), 4)


@both_kinds
@pytest.mark.parametrize(
    ("ids", "count", "message"),
    [(IDS * 1.0, 4, "integer ids"), (IDS[:5], 4, "one id for each row"), (IDS, 0, "n_segments")],
)
def test_mistakes_are_named(f, ids, count, message):
    with pytest.raises(at.AutotapeError, match=message):
        f(X, ids, count)
