"""Attention against the whole matrix of scores in NumPy."""

import functools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from network_support import (
    FLOATS,
    MODES,
    assert_any_thread_count,
    assert_backward_sees_what_forward_saw,
    assert_rounded,
    normal,
    value_and_gradients,
)

import autotape as at
from autotape import nn
from autotape.compiler import workspace
from autotape.testing import check_op

ARRAYS = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)


def summed_to(shape, x):
    x = x.sum(tuple(range(x.ndim - len(shape))))
    return x.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)


def plain_attention(g, q, k, v, mask=None, causal=False):
    """The value, and the gradients of queries, keys, values and scores, in float64."""
    g, q, k, v = (x.astype(float) for x in (g, q, k, v))
    scale = q.shape[-1] ** -0.5
    scores = q @ k.mT * scale
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask)
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e30))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1)
    slopes = g @ v.mT
    slopes = weights * (slopes - (weights * slopes).sum(-1, keepdims=True))
    gradients = [(q, slopes @ k * scale), (k, slopes.mT @ q * scale), (v, weights.mT @ g)]
    return weights @ v, *[summed_to(x.shape, dx) for x, dx in gradients], slopes


def operands(queries, keys, dtype="f8", leading=(2, 2), shared=(2, 2), depth=5):
    """An upstream gradient, queries, keys and values."""
    shapes = (*leading, queries, 7), (*leading, queries, depth), (*shared, keys, depth), (*shared, keys, 7)
    return [normal(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def mask_of(kind, queries, keys):
    """Those with a row for each query hide every key from the last."""
    seen = normal(2, 1, queries, keys) > -0.5
    seen[..., -1, :] = False
    added = np.where(seen, normal(queries, keys, dtype="f4"), -np.inf)
    return {"none": None, "keys": np.arange(keys) % 3 != 0, "boolean": seen, "added": added}[kind]


def assert_attends(arrays, compiled=False, **options):
    found = value_and_gradients(functools.partial(nn.attention, **options), *arrays, compiled=compiled)
    assert_rounded(found, plain_attention(*arrays, **options)[:4], arrays[0].dtype)


@FLOATS
@given(
    st.integers(1, 20),
    st.integers(1, 20),
    st.sampled_from([(2, 3), (2, 1), ()]),
    st.sampled_from(["none", "keys", "boolean", "added"]),
    st.booleans(),
)
def test_short_sequences(dtype, queries, keys, shared, kind, causal):
    arrays = operands(queries, keys, dtype, (2, 3), shared)
    assert_attends(arrays, mask=mask_of(kind, queries, keys), causal=causal)


@MODES
@pytest.mark.parametrize(
    ("queries", "keys", "kind", "causal", "dtype"),
    [
        (97, 101, "none", True, "f4"),
        (97, 101, "boolean", False, "f8"),
        (301, 259, "none", True, "f4"),
        (301, 259, "keys", True, "f8"),
        (256, 331, "added", False, "f4"),
    ],
)
@pytest.mark.slow
def test_long_sequences(compiled, queries, keys, kind, causal, dtype):
    arrays = operands(queries, keys, dtype, shared=(2, 1))
    assert_attends(arrays, compiled, mask=mask_of(kind, queries, keys), causal=causal)


@pytest.mark.parametrize("length", [6, 301])
def test_an_added_mask_has_a_gradient(length):
    (g, *qkv), mask = operands(length, length), mask_of("added", length, length).astype(float)
    expected = summed_to(mask.shape, plain_attention(g, *qkv, mask)[4])
    assert_rounded(value_and_gradients(nn.attention, g, *qkv, mask)[4:], [expected], "f8")


@pytest.mark.parametrize(
    "hidden", [False, -np.inf, np.finfo(float).min], ids=["false", "infinite", "infinite in float32"]
)
@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_a_query_that_sees_nothing_gives_zeros(hidden):
    mask = np.full((4, 6), hidden is False, type(hidden))
    mask[2] = hidden
    results = value_and_gradients(functools.partial(nn.attention, mask=mask), *operands(4, 6, "f4"))
    assert all(np.isfinite(x).all() for x in results)
    for x in results[:2]:
        assert x.any((0, 1, 3)).tolist() == [True, True, False, True]


def spoiled(x, rows):
    x = x.copy()
    x[..., rows, ::2], x[..., rows, 1] = np.nan, np.inf
    return x


FORMS = pytest.mark.parametrize(
    ("length", "compiled"), [(6, False), (6, True), (97, False), (259, False)], ids=str
)


@FORMS
@pytest.mark.parametrize("kind", ["boolean", "added"])
@pytest.mark.filterwarnings("error")
def test_hidden_rows_may_hold_anything(length, compiled, kind):
    (g, q, k, v), mask = operands(length, length), mask_of(kind, length, length)
    mask[..., 2] = False if kind == "boolean" else -np.inf
    f = functools.partial(nn.attention, mask=mask)
    found = value_and_gradients(f, g, spoiled(q, -1), spoiled(k, 2), spoiled(v, 2), compiled=compiled)
    assert_rounded(found, plain_attention(g, q, k, v, mask)[:4], "f8")


@FORMS
@pytest.mark.parametrize("mask", [None, np.ones(1, bool)], ids=["causal", "masked too"])
@pytest.mark.parametrize("position", range(3), ids=["query", "key", "value"])
def test_a_later_row_spoils_only_the_queries_that_see_it(length, compiled, mask, position):
    (g, *qkv), f = operands(length, length), functools.partial(nn.attention, mask=mask, causal=True)
    bad = [spoiled(x, slice(4, None)) if i == position else x for i, x in enumerate(qkv)]
    used = value_and_gradients(f, g, *bad, compiled=compiled)
    g[..., 4:, :] = 0
    value, *gradients = value_and_gradients(f, g, *bad, compiled=compiled)
    exact, *expected = plain_attention(g, *qkv, causal=True)[:4]
    assert np.isnan(value[..., 4:, :]).all() and np.isnan(used[2][..., 0, :]).all()
    assert_rounded([value[..., :4, :], *gradients], [exact[..., :4, :], *expected], "f8")
    assert_rounded([used[1][..., :4, :]], [expected[0][..., :4, :]], "f8")


def test_hidden_rows_under_vmap_and_forward_mode():
    _, *qkv = operands(6, 6)
    f = functools.partial(nn.attention, mask=np.arange(6) != 2)
    bad = qkv[0], spoiled(qkv[1], 2), spoiled(qkv[2], 2)
    found, expected = [at.vmap(f)(*bad), at.jvp(f, bad, bad)[1]], at.jvp(f, tuple(qkv), tuple(qkv))
    assert_rounded(found, expected, "f8")


@MODES
@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_empty_operands(compiled, batch, queries, keys):
    assert_attends(operands(queries, keys, leading=(batch,), shared=(batch,)), compiled, causal=True)


def test_scores_do_not_overflow_in_float16():
    g, q, k, v = operands(4, 6, "f2")
    assert_rounded([nn.attention(q * 512, k * 512, v)], plain_attention(g, q * 512, k * 512, v)[:1], "f2", 2)


@pytest.mark.parametrize("length", [48, 200])
def test_heads_that_are_cut_from_one_projection_are_read_in_place(length):
    projection, g = normal(4, length, 3, 3, 32), normal(4, length, 3, 32)

    def loss(z, prepare):
        q, k, v = (prepare(z[:, :, i].swapaxes(1, 2)) for i in range(3))
        return (nn.attention(q, k, v, causal=True).swapaxes(1, 2) * g).sum()

    in_place, copied = (at.value_and_grad(loss)(projection, f) for f in (lambda x: x, at.Tensor.copy))
    for found, expected in zip(in_place, copied, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-12)


def test_strided_operands_and_a_scale():
    g, q, k, v = (x.swapaxes(1, 2).copy().swapaxes(1, 2)[::-1] for x in operands(97, 101))
    assert_attends([g, q, k, v])
    assert_rounded([nn.attention(q, k, v, scale=1)], plain_attention(g, q * 5**0.5, k, v)[:1], "f8")


@pytest.mark.parametrize("length", [6, 97])
def test_keys_may_be_overwritten_before_the_backward_pass(length):
    _, q, k, v = operands(length, length)
    assert_backward_sees_what_forward_saw(lambda k, q: nn.attention(q, k, v), k, q)


@pytest.mark.parametrize("mask", [None, np.tri(3, 4, -1, bool)], ids=["plain", "masked"])
def test_every_transform(mask):
    qkv = tuple(operands(3, 4, leading=(2,), shared=(2,), depth=2)[1:])
    check_op(lambda q, k, v: nn.attention(q, k, v, mask, causal=True), st.just(qkv), max_examples=2)


def test_transforms_pass_through_blocks():
    g, q, k, v = operands(520, 520, leading=(2,), shared=(), depth=3)

    def whole(q):
        return nn.softmax(at.where(np.tri(520, dtype=bool), q @ k.T / 3**0.5, -np.inf)) @ v

    def results(f):
        return at.vmap(f)(q), at.jvp(f, (q,), (q[::-1],))[1], at.hvp(lambda q: (f(q) * g).sum(), q, q[::-1])

    assert_rounded(results(lambda q: nn.attention(q, k, v, causal=True)), results(whole), "f8")


def test_any_thread_count():
    arrays = operands(301, 259, "f4", shared=(2, 1))
    f = functools.partial(nn.attention, causal=True)
    assert_any_thread_count(lambda: value_and_gradients(f, *arrays))


@MODES
@pytest.mark.slow
def test_memory_grows_linearly(compiled):
    def both_ways(g, *qkv):
        return at.vjp(functools.partial(nn.attention, causal=True), *qkv)[1](g)

    step = at.function(both_ways) if compiled else both_ways

    def peak(length):
        """The arrays that the first call keeps, which leaves out the compiler, and what the second adds."""
        arrays = operands(length, length, "f4", (2,), (2,), depth=16)
        workspace.IDLE.clear()  # which earlier programs left for this one to use
        tracemalloc.start()
        try:
            step(*arrays)
            kept = tracemalloc.take_snapshot().filter_traces([ARRAYS])
            kept = sum(trace.size for trace in kept.traces)
            tracemalloc.reset_peak()
            before = tracemalloc.get_traced_memory()[0]
            step(*arrays)
            return kept + tracemalloc.get_traced_memory()[1] - before
        finally:
            tracemalloc.stop()

    short, long = peak(400), peak(4000)
    assert long < 12 * short
    assert long < 2 * 4000**2  # a quarter of the bytes of the scores


@pytest.mark.parametrize(
    ("keys", "values", "mask", "message"),
    [
        ((2, 4, 6), (2, 4, 7), None, "one depth"),
        ((2, 4, 5), (2, 3, 7), None, "one length"),
        ((3, 4, 5), (3, 4, 7), None, "must broadcast"),
        ((2, 4, 5), (2, 4, 7), np.ones((4, 3), bool), r"mask \(4, 3\)"),
    ],
)
def test_errors_name_the_shapes(keys, values, mask, message):
    with pytest.raises(ValueError, match=message) as caught:
        nn.attention(normal(2, 3, 5), normal(*keys), normal(*values), mask)
    assert f"queries (2, 3, 5), keys {keys} and values {values}" in str(caught.value)


def test_masks_of_integers_and_complex_operands_are_refused():
    x = normal(3, 5)
    with pytest.raises(TypeError, match="mask != 0"):
        nn.attention(x, x, x, np.ones((3, 3), int))
    with pytest.raises(TypeError, match="real"):
        nn.attention(x * 1j, x, x)


@pytest.mark.parametrize(
    ("queries", "keys", "kind", "causal"),
    [
        (192, 400, "none", True),
        (193, 400, "boolean", True),
        (577, 300, "none", True),
        (260, 330, "none", "last"),
    ],
)
def test_bands_leave_out_only_hidden_keys(queries, keys, kind, causal):
    g, *arrays = operands(queries, keys)
    seen = np.tri(queries, keys, (keys - queries) * (causal == "last"), bool)
    mask = mask_of(kind, queries, keys)
    found = value_and_gradients(functools.partial(nn.attention, mask=mask, causal=causal), g, *arrays)
    assert_rounded(found, plain_attention(g, *arrays, seen if mask is None else seen & mask)[:4], g.dtype)
