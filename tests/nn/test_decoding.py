"""Causal attention whose queries are the last positions of the keys."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autotape as at
from autotape import nn

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
decode = partial(nn.attention, causal="last")


def operands(queries, keys):
    return [RNG.normal(size=(2, length, 3)) for length in (queries, keys, keys)]


@pytest.mark.parametrize(("queries", "keys"), [(1, 5), (4, 5), (5, 5), (6, 5), (2, 0), (130, 1100)])
def test_it_is_a_triangle_that_ends_at_the_last_key(queries, keys):
    qkv, triangle = operands(queries, keys), np.tri(queries, keys, keys - queries, bool)
    assert_allclose(decode(*qkv), nn.attention(*qkv, triangle), atol=1e-14)


def test_a_mask_applies_too():
    qkv, mask = operands(2, 4), np.array([False, True, True, True])
    assert_allclose(decode(*qkv, mask), nn.attention(*qkv, mask & np.tri(2, 4, 2, bool)), atol=1e-14)


def test_true_counts_from_the_first_key():
    q, k, v = operands(1, 4)
    assert_allclose(nn.attention(q, k, v, causal=True), v[:, :1])


@pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["eager", "compiled"])
@pytest.mark.parametrize(("row", "spoiled"), [(0, [1, 1, 1]), (3, [0, 1, 1]), (4, [0, 0, 1])])
def test_nan_reaches_only_the_queries_that_see_it(row, spoiled, wrap):
    q, k, v = operands(3, 5)
    v[:, row] = np.nan
    assert np.isnan(wrap(decode)(q, k, v))[0, :, 0].tolist() == spoiled


def test_a_layer_decodes_in_pieces_as_it_does_at_once():
    layer, x = nn.MultiHeadAttention(4, 2, 0, dtype=float), RNG.normal(size=(2, 6, 4))
    pieces = [layer(x[:, start:end], x[:, :end], causal="last") for start, end in [(0, 3), (3, 4), (4, 6)]]
    assert_allclose(np.concatenate(pieces, 1), layer(x, causal=True), atol=1e-14)


def test_other_words_are_refused():
    with pytest.raises(TypeError, match="'last' for decoding"):
        nn.attention(*operands(1, 2), causal="end")
