import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import autotape as at
from autotape.data import batches


def order(**options):
    return np.concatenate(list(batches(np.arange(50), 8, **options))).tolist()


@pytest.mark.parametrize(
    ("rows", "drop_last", "sizes"),
    [
        (10, False, [4, 4, 2]),
        (10, True, [4, 4]),
        (8, True, [4, 4]),
        (3, False, [3]),
        (3, True, []),
        (0, False, []),
    ],
)
def test_sizes_and_len(rows, drop_last, sizes):
    epoch = batches(np.zeros((rows, 2)), 4, drop_last=drop_last)
    assert len(epoch) == len(sizes)
    assert [batch.shape for batch in epoch] == [(size, 2) for size in sizes]
    assert list(epoch) == []


def test_order_follows_rng():
    assert order(shuffle=False) == sorted(order(rng=0)) == list(range(50))
    assert order(rng=0) == order(rng=0) != order(rng=1)
    assert order() != order()
    rng = at.random.Generator(0)
    assert order(rng=rng) == order(rng=0) != order(rng=rng)


def test_drop_last_drops_other_rows_in_each_epoch():
    rng = at.random.Generator(0)
    assert {*order(drop_last=True, rng=rng), *order(drop_last=True, rng=rng)} == set(range(50))


def test_leaves_stay_aligned_by_position():
    n = np.arange(10)
    frame = pd.DataFrame({"n": n * 1.0, "odd": n % 2 == 1}, index=n[::-1])
    tree = {
        "n": n,
        "more": (at.tensor(n), frame, pd.Series(n, index=n + 5), pd.Series(n.astype(str))),
        "no": None,
    }
    epoch = list(batches(tree, 4, rng=0))
    assert len(epoch) == 3
    for batch in epoch:
        assert list(batch) == ["n", "more", "no"]
        rows, (tensor, table, series, text) = batch["n"], batch["more"]
        assert [type(x) for x in (rows, tensor, table, series)] == [
            np.ndarray,
            at.Tensor,
            np.ndarray,
            np.ndarray,
        ]
        assert tensor.tolist() == series.tolist() == list(map(int, text)) == rows.tolist()
        assert_array_equal(table, np.stack([rows * 1.0, rows % 2], 1), strict=True)


def test_writing_into_a_batch_leaves_the_data_alone():
    tree = np.zeros(4), at.zeros(4)
    for x, t in batches(tree, 2, shuffle=False):
        x += 1
        t += 1
    assert not tree[0].any()
    assert not tree[1].any()


def test_gradients_flow_through_batches():
    x = at.Variable(np.arange(5.0))
    with at.GradientTape() as tape:
        total = sum((batch**2).sum() for batch in batches(x, 2, rng=0))
    assert tape.gradient(total, x).tolist() == [0, 2, 4, 6, 8]


@pytest.mark.parametrize(
    ("tree", "size", "error", "message"),
    [
        ({"x": np.ones(4), "y": np.ones(3)}, 2, ValueError, r"tree\['x'\] has 4, tree\['y'\] has 3"),
        ((np.ones(2), [0, 1]), 2, TypeError, r"tree\[1\]\[0\].*np\.array"),
        (at.tensor(1.0), 2, TypeError, "no rows"),
        ((), 2, ValueError, "nothing to batch"),
        (np.ones(4), 0, ValueError, "at least 1"),
        (np.ones(4), 2.0, TypeError, "batch_size"),
    ],
)
def test_bad_input_raises_at_once_and_draws_nothing(tree, size, error, message):
    rng = at.random.Generator(0)
    with pytest.raises(error, match=message) as caught:
        batches(tree, size, rng=rng)
    assert isinstance(caught.value, at.AutotapeError)
    assert order(rng=rng) == order(rng=0)


def test_threads_share_an_epoch():
    epoch, interval = at.data.batches(np.arange(4000), 2, rng=0), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            shares = list(pool.map(list, [epoch] * 4))
    finally:
        sys.setswitchinterval(interval)
    assert sorted(row for share in shares for batch in share for row in batch) == list(range(4000))
