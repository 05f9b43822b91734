"""Upsampling and adaptive pooling."""

import math
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape import nn

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 3, 4, 2))
every_rank = pytest.mark.parametrize(
    ("sides", "sizes"),
    [((5,), (8,)), ((1,), (3,)), ((6, 5), (3, 1)), ((4, 7), (4, 3)), ((2, 5, 3), (5, 2, 6))],
)


def along_each_axis(line, x, sizes):
    for axis, count in enumerate(sizes, 1):
        x = np.apply_along_axis(line, axis, x, count)
    return x


def nearest(line, count):
    return line[np.arange(count) * len(line) // count]


def by_edges(line, count):
    return np.interp((np.arange(count) + 0.5) / count, (np.arange(len(line)) + 0.5) / len(line), line)


def by_corners(line, count):
    return np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(line)), line)


def means(line, count):
    return [
        line[i * len(line) // count : math.ceil((i + 1) * len(line) / count)].mean() for i in range(count)
    ]


@every_rank
@pytest.mark.parametrize(
    ("plain", "options"), [(nearest, ()), (by_edges, ("linear",)), (by_corners, ("linear", True))]
)
def test_upsampling_matches_plain_numpy(sides, sizes, plain, options):
    x = RNG.normal(size=(2, *sides, 3))
    expected = along_each_axis(plain, x, sizes)
    assert_allclose(nn.upsample(x, sizes, None, *options), expected, atol=1e-14, strict=True)
    assert_allclose(nn.Upsample(sizes, None, *options)(x), expected, atol=1e-14)


@every_rank
def test_adaptive_pooling_matches_plain_numpy(sides, sizes):
    x, rank = RNG.normal(size=(2, *sides, 3)), len(sides)
    expected = along_each_axis(means, x, sizes)
    assert_allclose(getattr(nn, f"adaptive_avg_pool{rank}d")(x, sizes), expected, atol=1e-14, strict=True)
    assert_allclose(getattr(nn, f"AdaptiveAvgPool{rank}d")(sizes)(x), expected, atol=1e-14)


@pytest.mark.parametrize(
    ("scale", "mode", "expected"),
    [
        (0.34, "nearest", [0]),
        (1.3, "linear", [0, 1, 2]),
        (1.5, "linear", [0, 1 / 2, 7 / 6, 11 / 6]),
        (2.3, "nearest", [0, 0, 1, 1, 2, 2]),
        (2.5, "nearest", [0, 0, 0, 1, 1, 2, 2]),
        (2.25, "linear", [0, 1 / 6, 11 / 18, 19 / 18, 3 / 2, 35 / 18]),
    ],
)
def test_a_scale_counts_as_given_unless_it_rounds_to_a_copy_or_a_doubling(scale, mode, expected):
    assert_allclose(nn.upsample(np.arange(3).reshape(1, 3, 1), scale=scale, mode=mode).ravel(), expected)


def test_nearest_keeps_integers_and_takes_a_scale_for_each_axis():
    labels = np.arange(6, dtype=np.uint8).reshape(1, 2, 3, 1)
    assert_array_equal(nn.upsample(labels, scale=(3, 1)), labels.repeat(3, 1), strict=True)


def test_infinity_stays_within_its_windows():
    x = np.array([1, np.inf, 1, 1, 1]).reshape(1, 5, 1)
    assert nn.upsample(x, 9, None, "linear", True).ravel().tolist() == [1, *[np.inf] * 3, *[1] * 5]
    assert nn.adaptive_avg_pool1d(x, 3).ravel().tolist() == [np.inf, np.inf, 1]


def test_none_keeps_a_side():
    assert_allclose(nn.AdaptiveAvgPool2d((None, 1))(X), X.mean(2, keepdims=True))


def test_layers_show_their_settings():
    assert repr(nn.Upsample(scale=2, mode="bilinear")) == "Upsample(scale=2, mode='bilinear'), 0 parameters"
    assert repr(nn.AdaptiveAvgPool2d(1)) == "AdaptiveAvgPool2d(1), 0 parameters"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (nn.Upsample, "either a size or a scale"),
        (partial(nn.Upsample, 2, 2), "either a size or a scale"),
        (partial(nn.Upsample, 0), "positive"),
        (partial(nn.Upsample, 2.0), "integers"),
        (partial(nn.Upsample, scale=np.inf), "finite"),
        (partial(nn.Upsample, scale=True), "booleans"),
        (partial(nn.Upsample, scale="linear"), "takes a number"),
        (partial(nn.Upsample, 2, mode="bicubic"), "mode must be"),
        (partial(nn.Upsample, 2, align_corners=True), "no effect"),
        (partial(nn.upsample, X, scale=0.33), "empty side"),
        (partial(nn.upsample, X, (2, 2, 2)), "or 2 of them"),
        (partial(nn.upsample, X[0], 2, mode="bilinear"), "2 spatial axes"),
        (partial(nn.upsample, X[0, 0], 2), "1 or 2 or 3 spatial axes"),
        (partial(nn.upsample, X[None, None], 2), "1 or 2 or 3 spatial axes"),
        (partial(nn.AdaptiveAvgPool2d, 0), "from 1 up"),
        (partial(nn.AdaptiveAvgPool3d, (1, 2)), "or 3 of them"),
        (partial(nn.adaptive_avg_pool1d, X, 1), "batch, length, channels"),
        (partial(nn.adaptive_avg_pool2d, X * 1j, 1), "real values"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(at.AutotapeError, match=message):
        call()
