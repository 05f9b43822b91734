"""Convolution and pooling over three spatial axes."""

from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape import nn

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 5, 4, 6, 4))
NONE = ((0, 0),) * 3


def windows(x, size, stride, pairs, dilation=(1, 1, 1), fill=0.0):
    """(batch, depth, height, width, channels, *size)."""
    padded = np.pad(x, [(0, 0), *pairs, (0, 0)], constant_values=fill)
    spans = (np.array(size) - 1) * dilation + 1
    every = sliding_window_view(padded, spans, (1, 2, 3))
    return every[tuple(slice(None, None, step) for step in (1, *stride, 1, *dilation))]


@pytest.mark.parametrize(
    ("shape", "stride", "padding", "pairs", "dilation", "groups"),
    [
        ((2, 3, 2, 4, 3), (1, 1, 1), "valid", NONE, (1, 1, 1), 1),
        ((2, 3, 3, 2, 6), (2, 1, 2), (1, (0, 2), 0), ((1, 1), (0, 2), (0, 0)), (2, 1, 2), 2),
        ((3, 2, 3, 1, 4), (2, 2, 2), "same", ((1, 1), (0, 0), (0, 1)), (1, 1, 1), 4),
    ],
)
def test_convolution_matches_plain_numpy(shape, stride, padding, pairs, dilation, groups):
    w, cut = RNG.normal(size=shape), windows(X, shape[:3], stride, pairs, dilation)
    parts = zip(np.split(cut, groups, 4), np.split(w, groups, 4), strict=True)
    expected = np.concatenate([np.einsum("...cijk,ijkco->...o", *part) for part in parts], -1)
    assert_allclose(nn.conv3d(X, w, stride, padding, dilation, groups), expected, atol=1e-13, strict=True)


@pytest.mark.parametrize(("pool", "plain"), [(nn.max_pool3d, np.nanmax), (nn.avg_pool3d, np.nanmean)])
@pytest.mark.parametrize(
    ("size", "stride", "pairs"),
    [((2, 2, 3), None, NONE), ((3, 2, 2), (1, 2, 1), NONE), ((3, 2, 3), (2, 2, 2), ((1, 1), (0, 1), (2, 0)))],
)
def test_pooling_matches_plain_numpy(pool, plain, size, stride, pairs):
    expected = plain(windows(X, size, stride or size, pairs, fill=np.nan), (-3, -2, -1))
    assert_allclose(pool(X, size, stride, pairs), expected, atol=1e-14, strict=True)


def test_ties_share_the_gradient_over_the_whole_window():
    x = np.array([1.0, 1, 0, 0, 1, 0, 0, 0]).reshape(1, 2, 2, 2, 1)
    assert_allclose(at.grad(lambda x: nn.max_pool3d(x, 2).sum())(x), x / 3)


@pytest.mark.parametrize(
    "f", [lambda n: nn.conv3d(X, np.ones((n, 1, 1, 4, 1))), lambda n: nn.max_pool3d(X, (n, 1, 1))]
)
def test_a_window_may_fill_the_depth_and_no_more(f):
    assert f(5).shape[1] == 1
    with pytest.raises(at.AutotapeError, match="padded input"):
        f(6)


def test_layers():
    conv = nn.Conv3d(4, 2, (1, 2, 3), padding="same", rng=0)
    assert repr(conv).startswith("Conv3d(4, 2, (1, 2, 3), padding='same')")
    assert_array_equal(conv(X), nn.conv3d(X.astype("f4"), conv.weight, padding="same"), strict=True)
    assert_array_equal(nn.MaxPool3d(2)(X), nn.max_pool3d(X, 2))
    assert_array_equal(nn.AvgPool3d(3, 2, 1)(X), nn.avg_pool3d(X, 3, 2, 1))
    assert conv(X[:0]).shape == (0, 5, 4, 6, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(nn.avg_pool3d, X[0], 2), "batch, depth, height, width, channels"),
        (partial(nn.conv3d, X, np.ones((1, 1, 4, 1))), "3 size"),
        (partial(nn.conv3d, X, np.ones((1, 1, 1, 3, 1))), "has 4 channels"),
        (partial(nn.Conv3d, 1, 1, (2, 2)), "or 3 of them"),
        (partial(nn.MaxPool3d, 2, padding=(1, 1)), "for each axis"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(at.AutotapeError, match=message):
        call()
