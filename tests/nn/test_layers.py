import copy
import pickle

import numpy as np
import pytest
from function_support import counted
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

import autotape as at
from autotape import nn
from autotape.testing import check_gradients

pytestmark = pytest.mark.filterwarnings("error")
DOUBLE = {"dtype": np.float64}
MASK = np.array([[1, 0, 1], [1, 1, 0]], bool)[:, None, None]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def plain_conv1d(x, w, b):
    return np.einsum("nlck,kco->nlo", sliding_window_view(x, 3, 1)[..., ::2], w) + b


def plain_conv2d(x, w, b):
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 2), (1, 2))
    return np.einsum("nhwcij,ijco->nhwo", windows[:, ::2, ::2], w) + b


def plain_transpose(x, w, b):
    y = np.zeros((len(x), 6, 6, 3))
    for i, j in np.ndindex(2, 2):
        y[:, 2 * i : 2 * i + 3, 2 * j : 2 * j + 3] += np.einsum("nc,ijco->nijo", x[:, i, j], w)
    return y + b


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def plain_attention(inputs, w, b, w_out, b_out, seen=True):
    parts = zip(inputs, np.split(w, 3, 1), np.split(b, 3), strict=True)
    q, k, v = ((x @ w + b).reshape(*x.shape[:2], 2, 2) for x, w, b in parts)
    shares = softmax(np.where(seen, np.einsum("nqhd,nkhd->nhqk", q, k) / np.sqrt(2), -np.inf), -1)
    return np.einsum("nhqk,nkhd->nqhd", shares, v).reshape(inputs[0].shape) @ w_out + b_out


def plain_lstm(x, w, u, b, d):
    h = c = np.zeros((len(x), len(u)))
    rows = []
    for row in x.swapaxes(0, 1):
        i, f, g, o = np.split(row @ w + b + h @ u + d, 4, 1)
        c = expit(f) * c + expit(i) * np.tanh(g)
        h = expit(o) * np.tanh(c)
        rows.append(h)
    return np.stack(rows, 1)


def plain_gru(x, w, u, b=0, d=0):
    h, rows = np.zeros((len(x), len(u))), []
    for row in x.swapaxes(0, 1):
        (r, z, n), (hr, hz, hn) = np.split(row @ w + b, 3, 1), np.split(h @ u + d, 3, 1)
        h = (1 - expit(z + hz)) * np.tanh(n + expit(r + hr) * hn) + expit(z + hz) * h
        rows.append(h)
    return np.stack(rows, 1)


def case(make, shape, plain, call=lambda layer, x: layer(x)):
    return make, shape, plain, call


def outputs(layer, x):
    return layer(x)[0]


CASES = {
    "conv1d": case(lambda: nn.Conv1d(2, 3, 2, dilation=2, **DOUBLE), (2, 5, 2), plain_conv1d),
    "conv2d": case(lambda: nn.Conv2d(2, 3, (3, 2), 2, 1, **DOUBLE), (2, 4, 3, 2), plain_conv2d),
    "transpose": case(lambda: nn.ConvTranspose2d(2, 3, 3, 2, 0, 1, **DOUBLE), (2, 2, 2, 2), plain_transpose),
    "max1d": case(lambda: nn.MaxPool1d(3, 1), (2, 5, 2), lambda x: sliding_window_view(x, 3, 1).max(-1)),
    "avg1d": case(lambda: nn.AvgPool1d(2), (2, 5, 2), lambda x: (x[:, 0:4:2] + x[:, 1::2]) / 2),
    "max2d": case(lambda: nn.MaxPool2d(2), (2, 4, 2, 2), lambda x: x.reshape(2, 2, 1, 4, 2).max(3)),
    "avg2d": case(lambda: nn.AvgPool2d(2), (2, 4, 2, 2), lambda x: x.reshape(2, 2, 1, 4, 2).mean(3)),
    "flatten": case(nn.Flatten, (2, 3, 2), lambda x: x.reshape(2, 6)),
    "layer_norm": case(
        lambda: nn.LayerNorm((3, 2), **DOUBLE), (2, 3, 2), lambda x, s, b: standardised(x, (1, 2)) * s + b
    ),
    "rms_norm": case(
        lambda: nn.RMSNorm(3, 0.1, **DOUBLE),
        (2, 3),
        lambda x, s: x * s / np.sqrt(np.mean(x**2, -1, keepdims=True) + 0.1),
    ),
    "batch_norm": case(
        lambda: nn.BatchNorm(2, track_running_stats=False, **DOUBLE),
        (2, 3, 2),
        lambda x, s, b: standardised(x, (0, 1)) * s + b,
    ),
    "batch_norm_eval": case(
        lambda: nn.BatchNorm(2, **DOUBLE).eval(), (3, 2), lambda x, s, b: x / np.sqrt(1 + 1e-5) * s + b
    ),
    "self_attention": case(
        lambda: nn.MultiHeadAttention(4, 2, **DOUBLE),
        (2, 3, 4),
        lambda x, *weights: plain_attention([x] * 3, *weights, np.tri(3)),
        lambda layer, x: layer(x, causal=True),
    ),
    "cross_attention": case(
        lambda: nn.MultiHeadAttention(4, 2, **DOUBLE),
        (2, 3, 4),
        lambda x, *weights: plain_attention([x[:, 1:], x, x * x], *weights, MASK),
        lambda layer, x: layer(x[:, 1:], x, x * x, MASK),
    ),
    "lstm": case(lambda: nn.LSTM(2, 3, **DOUBLE), (2, 4, 2), plain_lstm, outputs),
    "gru": case(lambda: nn.GRU(2, 3, **DOUBLE), (2, 4, 2), plain_gru, outputs),
    "reverse_gru": case(
        lambda: nn.GRU(2, 3, bias=False, reverse=True, **DOUBLE),
        (2, 4, 2),
        lambda x, *weights: plain_gru(x[:, ::-1], *weights)[:, ::-1],
        outputs,
    ),
}


@pytest.fixture(params=CASES)
def example(request):
    """A layer with random weights, a call of it, that call in NumPy, and an input."""
    make, shape, plain, call = CASES[request.param]
    layer, rng = make(), np.random.default_rng(0)
    for variable in layer.trainable_variables:
        variable.assign(rng.normal(0, 0.7, variable.shape))
    return layer, lambda x: call(layer, x), plain, rng.normal(size=shape)


@pytest.mark.parametrize("compiled", [False, True])
def test_values_and_gradients_match_plain_numpy(example, compiled):
    layer, call, plain, x = example

    def step(x):
        with at.GradientTape() as tape:
            tape.watch(x)
            y = call(x)
            loss = np.sin(y).sum()
        return y, tape.gradient(loss, [x, *layer.trainable_variables])

    y, gradients = (at.function(step) if compiled else step)(at.tensor(x))
    values = [x, *[variable.numpy() for variable in layer.trainable_variables]]
    assert_allclose(y, plain(*values), atol=1e-12, strict=True)
    for position, gradient in enumerate(gradients):
        direction = normal(*gradient.shape)
        up, down = (
            np.sin(plain(*values[:position], values[position] + h * direction, *values[position + 1 :])).sum()
            for h in (1e-6, -1e-6)
        )
        assert_allclose((gradient * direction).sum(), (up - down) / 2e-6, rtol=1e-6, atol=1e-7)


def test_second_derivatives_match_finite_differences(example):
    _, call, _, x = example
    check_gradients(lambda x: np.sin(call(x)), x, order=2)


def test_vmap_matches_a_loop(example):
    _, call, _, x = example
    xs, gradient = normal(3, *x.shape), at.grad(lambda x: np.sin(call(x)).sum())
    for f in (call, gradient):
        assert_allclose(at.vmap(f)(xs), [np.asarray(f(x)) for x in xs], atol=1e-12)


@pytest.mark.parametrize(
    ("make", "shape", "text"),
    [
        (lambda: nn.Conv1d(4, 2, 3, groups=2, rng=0), (1, 5, 4), "Conv1d(4, 2, 3, groups=2), 14"),
        (lambda: nn.Conv2d(1, 2, 3, 1, "same", rng=0), (1, 2, 2, 1), "Conv2d(1, 2, 3, padding='same'), 20"),
        (lambda: nn.LayerNorm(3, bias=False), (2, 3), "LayerNorm(3, bias=False), 3"),
        (lambda: nn.RMSNorm(3, 0.1), (2, 3), "RMSNorm(3, eps=0.1), 3"),
        (lambda: nn.BatchNorm(3, momentum=0.5), (2, 3), "BatchNorm(3, momentum=0.5), 6"),
        (lambda: nn.MultiHeadAttention(4, 2, 0), (3, 4), "MultiHeadAttention(4, 2), 80"),
        (lambda: nn.LSTM(2, 3, rng=0), (4, 2), "LSTM(2, 3), 84"),
        (lambda: nn.GRU(2, 3, rng=0, reverse=True), (4, 2), "GRU(2, 3, reverse=True), 63"),
    ],
)
def test_layers_are_float32_seeded_printable_and_picklable(make, shape, text):
    layer = make()
    assert repr(layer).startswith(f"{text} parameters")
    results = [each(normal(*shape)) for each in (layer, make(), pickle.loads(pickle.dumps(layer)))]
    for result in results[1:]:
        at.tree_map(lambda a, b: assert_array_equal(a, b.astype(np.float32), strict=True), results[0], result)


def test_initial_weights_keep_the_variance():
    assert nn.Conv2d(32, 32, 3, groups=4, rng=0)(normal(4, 8, 8, 32)).std().item() == pytest.approx(
        1, abs=0.1
    )
    assert nn.Embedding(100, 50, rng=0).weight.std().item() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("cut", [0, 2])
def test_a_state_continues_a_sequence(kind, cut):
    layer, x = kind(2, 3, rng=0, **DOUBLE), normal(2, 5, 2)
    whole, last = layer(x)
    first, state = layer(x[:, :cut])
    second, state = layer(x[:, cut:], state)
    assert_allclose(np.concatenate([first, second], 1), whole, atol=1e-14)
    assert_allclose(state, last, atol=1e-14)
    assert_array_equal(last[0] if kind is nn.LSTM else last, whole[:, -1])


@pytest.mark.parametrize("wrap", [lambda f: f, at.function, at.vmap])
def test_embedding_looks_up_rows_and_refuses_other_ids(wrap):
    layer, ids = nn.Embedding(300, 2, rng=0), np.array([[3, 0], [3, 255]], np.uint8)
    lookup = wrap(layer)
    with at.GradientTape() as tape:
        rows = lookup(ids)
    assert_array_equal(rows, layer.weight.numpy()[ids])
    assert_array_equal(tape.gradient(rows, layer.weight)[:, 0], np.bincount(ids.ravel(), minlength=300))
    for wrong in (-1, 300):
        with pytest.raises(IndexError, match=r"from 0 to 299.*\(300, 2\)"):
            lookup(np.array([0, wrong]))


def test_embedding_and_dropout_have_second_derivatives():
    check_gradients(lambda table: np.sin(nn.embedding([2, 0, 2], table)), normal(3, 2), order=2)
    check_gradients(lambda x: np.sin(nn.dropout(x, 0.3, rng=0)), normal(3, 4), order=2)


@pytest.mark.parametrize(("compiled", "rows"), [(False, 5), (True, 5), (False, 2**13)])
def test_batch_norm_learns_statistics_in_training_and_uses_them_in_evaluation(compiled, rows):
    layer, x = nn.BatchNorm(2, momentum=0.25, **DOUBLE), 3 + 2 * normal(rows, 2, 2)
    call = at.function(layer) if compiled else layer
    y, pullback = at.vjp(call, x)
    g, axes = np.cos(x), (0, 1)
    z = standardised(x, axes)
    assert_allclose(y, z, atol=1e-12)
    expected = (g - g.mean(axes) - z * (g * z).mean(axes)) / np.sqrt(x.var(axes) + 1e-5)
    assert_allclose(pullback(g)[0], expected, atol=1e-12)
    mean, variance = 0.25 * x.mean(axes), 0.75 + 0.25 * x.var(axes, ddof=1)
    layer.eval()
    assert_allclose(call(x), (x - mean) / np.sqrt(variance + 1e-5), atol=1e-12)
    assert_allclose([layer.running_mean, layer.running_var], [mean, variance], rtol=1e-12)
    assert [variable.name for variable in layer.trainable_variables] == ["scale", "bias"]


def test_batch_norm_in_float16_survives_large_values():
    y = nn.BatchNorm(1, dtype=np.float16)([[-1000.0], [1000.0]])
    assert (y.dtype, y.tolist()) == (np.float16, [[-1], [1]])


def test_dropout_keeps_the_mean_and_draws_the_same_eagerly_and_compiled():
    layer, x = nn.Dropout(0.75, 0), at.ones(2**15, np.float32)
    twin = copy.deepcopy(layer)
    compiled = at.function(twin)
    with at.GradientTape() as tape:
        tape.watch(x)
        first = layer(x)
    assert (first.dtype, set(first.tolist())) == (np.float32, {0, 4})
    assert first.mean().item() == pytest.approx(1, abs=0.04)
    assert_array_equal(tape.gradient(first, x), first)
    second = layer(x)
    assert (first != second).any()
    assert_array_equal([compiled(x), compiled(x)], [first, second])
    twin.eval()
    assert_array_equal(compiled(x), x)


def test_dropout_draws_anew_for_each_example_of_vmap():
    rows = at.vmap(nn.Dropout(0.5, 0))(np.ones((3, 64)))
    assert len(set(map(tuple, rows.tolist()))) == 3


def test_a_traced_dropout_rate_needs_one_trace():
    rng = at.random.Generator(0)
    drop, traces = counted(lambda x, rate: nn.dropout(x, rate, rng=rng))
    x = np.ones(100, np.float32)
    assert [set(drop(x, rate).tolist()) for rate in (0.0, 0.5, 1.0)] == [{1}, {0, 2}, {0}]
    with pytest.raises(ValueError, match="from 0 to 1"):
        drop(x, 1.5)
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: nn.Conv2d(3, 4, 3)(np.ones((1, 3, 8, 8))), ValueError, r"\(1, 3, 8, 8\).*8 channels"),
        (lambda: nn.Conv2d(3, 4, 3, stride=0), ValueError, "stride"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), ValueError, "groups must divide"),
        (lambda: nn.Conv1d(3, 4, 3, padding="full"), ValueError, "padding"),
        (lambda: nn.MaxPool2d((1, 2, 3)), ValueError, "size"),
        (lambda: nn.Flatten()(np.ones(3)), ValueError, r"shape \(3,\)"),
        (lambda: nn.Embedding(3, 2)([0.0]), TypeError, "float64"),
        (lambda: nn.LayerNorm(3)(np.ones((3, 1))), ValueError, r"LayerNorm\(3\).*\(3, 1\)"),
        (lambda: nn.RMSNorm(3, dtype=int), TypeError, "floating-point"),
        (lambda: nn.BatchNorm(3)(np.ones((1, 3))), ValueError, "two or more"),
        (lambda: nn.batch_norm(np.ones((2, 1)), None, None), ValueError, "running_mean"),
        (lambda: nn.batch_norm(np.ones((2, 1)), [0], [1], training=True), TypeError, "Variables"),
        (lambda: nn.Dropout(1.5), ValueError, "from 0 to 1"),
        (lambda: nn.MultiHeadAttention(5, 2), ValueError, "must divide"),
        (lambda: nn.MultiHeadAttention(4, 2)(np.ones((2, 3, 4)), mask=MASK[:, 0]), ValueError, "per head"),
        (lambda: nn.LSTM(2, 3)(np.ones((2, 4, 2)), np.ones((2, 3))), ValueError, "pair"),
        (lambda: nn.GRU(2, 3)(np.ones((2, 4, 2)), np.ones((1, 3))), ValueError, r"\(2, 3\).*\(1, 3\)"),
    ],
)
def test_mistakes_are_named(act, error, message):
    with pytest.raises(error, match=message) as caught:
        act()
    assert isinstance(caught.value, at.AutotapeError)


@pytest.mark.parametrize("rows", [2**16, 2**16 + 1])
def test_an_embedding_draws_the_same_numbers_at_any_size(rows):
    rng, twin = at.random.Generator(3), at.random.Generator(3)
    expected = twin.standard_normal((rows, 4)).astype(np.float32)
    np.testing.assert_array_equal(nn.Embedding(rows, 4, rng).weight, expected, strict=True)
    assert rng.random() == twin.random()
