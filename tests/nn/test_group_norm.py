from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autotape as at
from autotape import nn

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
X, (SCALE, BIAS) = RNG.normal(size=(2, 3, 4, 6)), RNG.normal(size=(2, 6))


def plain(x, groups, eps=1e-5):
    axes = tuple(range(1, x.ndim))
    parts = [part - part.mean(axes, keepdims=True) for part in np.split(x, groups, -1)]
    return np.concatenate([part / np.sqrt(part.var(axes, keepdims=True) + eps) for part in parts], -1)


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize("x", [X, X[:, 0, 0]], ids=["images", "rows"])
def test_matches_plain_numpy(x, groups):
    expected = plain(x, groups, 0.1) * SCALE + BIAS
    assert_allclose(nn.group_norm(x, groups, SCALE, BIAS, 0.1), expected, atol=1e-14, strict=True)


def test_squares_may_overflow():
    assert_allclose(nn.group_norm(X * 1e200, 3), plain(X, 3, 0), atol=1e-14)


def test_layer():
    layer = nn.GroupNorm(3, 6, dtype=float)
    assert_allclose(layer(X), plain(X, 3), atol=1e-14)
    assert list(layer.named_variables()) == ["scale", "bias"]
    assert repr(nn.GroupNorm(3, 6, bias=False)).startswith("GroupNorm(3, 6, bias=False)")
    assert layer(X[:0]).shape == (0, 3, 4, 6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(nn.GroupNorm, 6, 3), "must divide channels"),
        (partial(nn.GroupNorm, 0, 3), "at least 1"),
        (partial(nn.GroupNorm(2, 4), X), "last axis has size 4"),
        (partial(nn.group_norm, X, 4), "groups that divide"),
        (partial(nn.group_norm, X[0, 0, 0], 2), r"\(batch, ..., channels\)"),
        (partial(nn.group_norm, X, 2, SCALE[:2]), "one number for each channel"),
        (partial(nn.group_norm, X, 2, eps=-1), "eps"),
        (partial(nn.group_norm, X * 1j, 2), "real values"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(at.AutotapeError, match=message):
        call()
