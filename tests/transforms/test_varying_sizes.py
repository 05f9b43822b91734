"""Once an axis has varied, one program serves all its sizes, and it still does what the function does."""

import functools
import math

import numpy as np
import pytest
from coverage_page import public_functions, sample_call

import autotape as at
from autotape import nn
from autotape.control import composite, resizable
from autotape.core.tree import flatten
from autotape.graph.evaluate import evaluate
from autotape.graph.stack import empty_stacks

rng = np.random.default_rng(0)
# Among the later ones, sizes meet each other, the models' widths and the ends of vectors.
FIRST, LATER = [(5, 7), (9, 11)], [(2, 20), (32, 17), (12, 12), (70, 33), (3, 64), (16, 32), (8, 130)]
slow = pytest.mark.slow


def floats(*shape, dtype=np.float32):
    return rng.normal(size=shape).astype(dtype)


def ids(*shape):
    return rng.integers(0, 5, shape)


def assert_same(found, wanted):
    for a, b in zip(flatten(found)[0], flatten(wanted)[0], strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        rounding = 1e-4 if a.dtype == np.float32 else 1e-10
        np.testing.assert_allclose(
            a, b, rtol=rounding, atol=rounding * abs(b).max(initial=1, where=np.isfinite(b))
        )


def check(f, make, sizes, compiled=None):
    compiled = compiled or at.function(f)
    for pair in sizes:
        arguments = make(*pair)
        assert_same(compiled(*arguments), f(*arguments))
    return compiled


def with_gradients(model, loss):
    def step(*arguments):
        with at.GradientTape() as tape:
            value = loss(*arguments)
        return value, tape.gradient(value, model.trainable_variables)

    return step


class LanguageModel(nn.Module):
    def __init__(self):
        self.table, self.positions = nn.Embedding(5, 32, rng=0), at.Variable(floats(200, 32))
        self.attention, self.norm = nn.MultiHeadAttention(32, 4, rng=0), nn.LayerNorm(32)
        self.head = nn.Linear(32, 5, rng=0)

    def forward(self, tokens):
        x = self.table(tokens) + self.positions[: tokens.shape[1]]
        return self.head(nn.gelu(self.norm(x + self.attention(x, causal=True))))


def language_model():
    model = LanguageModel()
    step = with_gradients(model, lambda x: nn.cross_entropy(model(x[:, :-1]), x[:, 1:]))
    return step, lambda b, t: [ids(b, t)]


def by_hand():
    positions, weights = floats(200, 32), floats(32, 96) / 5

    def loss(weights, x, mask):
        batch, length, width = x.shape
        parts = np.split((x + positions[:length]) @ weights, 3, axis=-1)
        q, k, v = (z.reshape(batch, length, 4, -1).transpose(0, 2, 1, 3) for z in parts)
        scores = np.where(np.tril(np.ones((length, length))) > 0, q @ k.mT / math.sqrt(width), -1e9)
        y = (nn.softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(batch, length, -1)
        y = np.concatenate([y[:, :1], 2 * y[:, 1:]], 1)
        pooled = (y * mask[..., None]).sum(1) / np.maximum(mask.sum(1, keepdims=True), 1)
        return np.diag(pooled @ pooled.T).sum() / len(x) + y[np.arange(batch), -1].std()

    return at.value_and_grad(loss), lambda b, t: [weights, floats(b, t, 32), np.float32(floats(b, t) > -1)]


def perceptron():
    model = nn.Sequential(nn.Linear(24, 40, rng=0), np.tanh, nn.Linear(40, 5, rng=0))
    step = with_gradients(model, lambda x, y: nn.cross_entropy(model(x), y))
    return step, lambda b, t: [floats(b * t, 24), ids(b * t)]


def images():
    layers = nn.Conv2d(3, 8, 3, padding="same", rng=0), nn.GroupNorm(2, 8), nn.AvgPool2d(2)
    model = nn.Sequential(*layers, nn.Upsample(scale=2), nn.AdaptiveAvgPool2d(3))
    return with_gradients(model, lambda x: (model(x) ** 2).mean()), lambda b, t: [floats(b + t, 12, 12, 3)]


def recurrent():
    model = nn.LSTM(6, 16, rng=0)
    return with_gradients(model, lambda x: (model(x)[0] ** 2).mean()), lambda b, t: [floats(b, t, 6)]


def python_recurrence():
    def loss(w, x):
        h, states = np.zeros((len(x), 6), np.float32), []
        for t in range(x.shape[1]):
            h = np.tanh(h @ w + x[:, t])
            states.append(h)
        return np.stack(states, 1).mean() + h.sum()

    return at.value_and_grad(loss), lambda b, t: [np.eye(6, dtype=np.float32) / 2, floats(b, t, 6)]


def stencil():
    def loss(u):
        v = np.zeros_like(u)
        for i in range(1, len(u) - 1):
            v[i] = u[i - 1] * u[len(u) - i] + np.sin(u[i + 1]) / len(u)
        return (v**2).sum()

    return at.value_and_grad(loss), lambda b, t: [floats(b * t, dtype=float)]


def rearranging():
    def loss(x):
        mixed = np.cumsum(x, 1) * np.roll(x, 1, 1) + np.pad(x, ((0, 0), (1, 0)))[:, :-1] + x[:, ::-1]
        return mixed.sum() + np.sort(x, 1)[:, :2].sum() + np.take_along_axis(x, x.argmax(1)[:, None], 1).sum()

    return at.grad(loss), lambda b, t: [floats(b, t, dtype=float)]


def libraries():
    def loss(x):
        return np.linalg.solve(x.T @ x + np.eye(5), x.sum(0)).sum() + abs(np.fft.fft(x, axis=0)).sum()

    return at.grad(loss), lambda b, t: [floats(b * t, 5, dtype=float)]


def contrastive():
    loss = lambda x: nn.cross_entropy(x @ x.T, np.arange(len(x)))  # noqa: E731
    return at.grad(loss), lambda b, t: [floats(b + t, 8)]


def alignment():
    return at.grad(nn.ctc_loss), lambda b, t: [floats(b, t + 12, 6), ids(b, t // 3 + 5) + 1]


def sizes_as_values():
    def f(x):
        n = len(x)
        return x.shape, n / 2, x * np.sqrt(n), x / x.shape[1] ** 0.5, np.eye(n) @ x, x[: int(n * 0.5) + 2]

    return f, lambda b, t: [floats(b + 3, t)]


def batched():
    return at.vmap(at.grad(lambda x: np.tanh(x @ x))), lambda b, t: [floats(b, t) / 8]


@pytest.mark.parametrize(
    "case",
    [
        *[perceptron, stencil, sizes_as_values, batched, python_recurrence, contrastive],
        *[
            pytest.param(case, marks=slow)
            for case in (language_model, by_hand, images, recurrent, rearranging, libraries, alignment)
        ],
    ],
)
def test_new_shapes_need_no_compiling(case, compilations):
    f, make = case()
    compiled = check(f, make, FIRST)
    for pair in LATER:
        arguments, before = make(*pair), len(compilations)
        found = compiled(*arguments)
        assert (len(compilations), len(compiled._traces)) == (before, 2), pair
        assert_same(found, f(*arguments))


@slow
def test_long_attention_goes_in_blocks_at_any_length():
    f = at.grad(lambda q: (nn.attention(q, 2 * q, q + 1, causal=True) ** 2).sum())
    compiled = check(f, lambda t: [floats(2, 2, t, 8)], [(600,), (610,), (640,), (705,)])
    assert len(compiled._traces) == 2


def looked_up(x):
    return x.sum() * {8: 2.0}.get(len(x), 3.0)


def compared(x):
    return x * 2 if len(x) == 8 else x + 1 if x.shape[0] % 3 else -x


def typed(x):
    return x * (isinstance(len(x), int) + (type(x.shape[0]) is int) + len(x).bit_length())


def listed(x):
    return np.array([x[i] for i in range(len(x))][::2]) * sum([1] * len(x))


def as_text(x):
    return x * len(str(x.shape))


def cached(x):
    return x * weights_for(len(x))


@functools.cache
def weights_for(n):
    return np.linspace(0, 1, n)


def viewed(x):
    y = x[:, None] * np.ones(9)
    y[:, : len(x)].reshape(-1)[0] = 7  # a view only if that is all of each row
    return y


@pytest.mark.filterwarnings("ignore:.*retraced")
@pytest.mark.parametrize("f", [looked_up, compared, typed, listed, as_text, cached, viewed])
def test_python_that_needs_the_number_gets_it(f):
    check(f, lambda n: [floats(n, dtype=float)], [(5,), (6,), (7,), (8,), (9,), (10,), (1,), (6,)])


def test_an_axis_whose_number_is_needed_leaves_the_others_free():
    f = lambda x: x * np.linspace(0, 1, x.shape[1])  # noqa: E731
    compiled = check(f, lambda b, t: [floats(b, t, dtype=float)], [(5, 7), (6, 9), (30, 9), (2, 9)])
    assert len(compiled._traces) == 2


def test_sizes_that_went_together_may_part():
    f = lambda x, y: x.sum() * y  # noqa: E731
    compiled = check(f, lambda a, b: [floats(a), floats(b)], [(5, 5), (6, 6), (7, 7), (8, 9), (3, 3), (4, 2)])
    assert len(compiled._traces) == 3


def test_shapes_that_do_not_fit_raise_as_ever():
    f = lambda x, y: x + y[:8]  # noqa: E731
    compiled = check(f, lambda n: [floats(n), floats(n)], [(5,), (6,), (8,), (1,), (0,)])
    with pytest.raises(ValueError, match=r"\(9,\) \(8,\)"):
        compiled(floats(9), floats(9))


def test_an_index_is_checked_against_the_present_size():
    compiled = check(lambda x, i: x[i], lambda n: [floats(n), np.array([n - 1, -n])], [(5,), (9,), (7,)])
    with pytest.raises(IndexError, match="size 7"):
        compiled(floats(7), np.array([7, 0]))


def test_sizes_are_kept_and_printed_as_numbers(capsys):
    seen = {"count": 0, "shapes": []}

    @at.function
    def f(x):
        seen["count"] += len(x)
        seen["shapes"].append(x.shape)
        print(f"{len(x)} of {x.shape}")

    for n in (5, 6, 7, 8):
        f(floats(n))
    assert seen == {"count": 26, "shapes": [(5,), (6,), (7,), (8,)]}
    assert {type(seen["count"]), type(seen["shapes"][-1][0])} == {int}
    assert capsys.readouterr().out.splitlines()[-1] == "8 of (8,)"


def test_draws_are_those_of_eager_code():
    generators = at.random.Generator(0), at.random.Generator(0)
    compiled = at.function(lambda x: nn.dropout(x, 0.5, True, generators[0]))
    for pair in FIRST + LATER:
        assert_same(compiled(x := floats(*pair)), nn.dropout(x, 0.5, True, generators[1]))
    assert len(compiled._traces) == 2


def test_a_tape_outside_may_hold_several_sizes(compilations):
    w = at.Variable(floats(6, 6))
    f = lambda x: np.tanh(x @ w).mean(0)  # noqa: E731

    def gradient(f, xs):
        with at.GradientTape() as tape:
            loss = sum((f(x) ** 2).sum() for x in xs)
        return tape.gradient(loss, w)

    compiled = at.function(f)
    gradient(compiled, [floats(n, 6) for n in (20, 30)])
    xs, before = [floats(n, 6) for n in (7, 40, 9)], len(compilations)
    assert_same(gradient(compiled, xs), gradient(f, xs))
    assert len(compilations) == before
    x = at.tensor(floats(3, 11, 6))
    assert_same(at.vmap(compiled)(x), at.vmap(f)(x))
    assert_same(at.jvp(compiled, [x[0]], [x[1]]), at.jvp(f, [x[0]], [x[1]]))


def test_a_custom_gradient_serves_tapes_inside_and_outside():
    @at.custom_gradient
    def scaled(x):
        return x * 2, lambda g: g * x * len(x)

    f = lambda x: scaled(x).sum()  # noqa: E731
    make = lambda n: [floats(n)]  # noqa: E731
    assert len(check(at.grad(f), make, [(5,), (6,), (7,), (8,)])._traces) == 2
    check(at.grad(f), make, [(5,), (6,), (7,)], at.grad(at.function(f)))


def test_a_nan_that_is_not_selected_reaches_no_gradient_at_any_size():
    f = at.grad(lambda w, x, kept: np.where(kept, x @ w, 0).sum())

    def make(n):
        x = floats(n, 7)
        x[1] = np.nan
        return [floats(7), x, np.arange(n) != 1]

    assert np.isfinite(check(f, make, [(5,), (6,), (40,)])(*make(9))).all()


@pytest.mark.parametrize(("widths", "traces"), [((2, 3, 4), 3), ((5, 3, 4, 6), 2)])
def test_a_short_later_axis_keeps_code_for_its_size(widths, traces):
    assert len(check(np.tanh, lambda n: [floats(9, n)], [(n,) for n in widths])._traces) == traces


@pytest.mark.parametrize(("batch", "traces"), [(7, 3), (8, 2)])
def test_a_last_smaller_batch_is_foreseen(batch, traces):
    sizes = [(batch, 10), (batch, 12), (5, 14)]
    assert (
        len(check(lambda x, y: x.sum(1) * y, lambda b, t: [floats(b, t), floats(b)], sizes)._traces) == traces
    )


@pytest.mark.parametrize(("limit", "value", "kept"), [("MOST_KEPT", 3, 3), ("MOST_TABLE_BYTES", 1, 1)])
def test_tables_that_were_dropped_are_made_again(limit, value, kept, monkeypatch):
    monkeypatch.setattr(resizable, limit, value)
    compiled = check(lambda x: x * 2, lambda n: [floats(n)], [(n,) for n in [*range(5, 12), *range(5, 12)]])
    assert len(list(compiled._traces)[-1]._resizable._sized) == kept


def test_a_profile_and_the_graph_show_the_present_sizes():
    compiled = check(lambda x: np.tanh(x).sum(0), lambda n: [floats(n, 6)], [(5,), (6,)])
    assert "float32[9,6]" in repr(compiled.trace(floats(9, 6)))
    with at.profile() as profile:
        compiled(floats(9, 6))
    assert "tanh" in str(profile)


EAGER_LAYERS = {
    "layer_norm": lambda x: nn.layer_norm(x),
    "attention": lambda x: nn.attention(*[x.reshape(len(x), -1, 4, 16).swapaxes(1, 2)] * 3, causal="last"),
    "gelu": nn.gelu,
    "pooling": lambda x: nn.max_pool1d(x, 2),
    "depthwise": lambda x: nn.conv1d(x, np.ones((3, 1, 64), np.float32), groups=64),
    "upsample": lambda x: nn.upsample(x, 2 * x.shape[1] + 1, mode="linear"),
}


@pytest.mark.parametrize("name", [pytest.param(x, marks=[slow] * (x != "layer_norm")) for x in EAGER_LAYERS])
def test_eager_layers_do_not_compile_for_each_shape(name, compilations, monkeypatch):
    f = at.value_and_grad(lambda x: (EAGER_LAYERS[name](x) ** 3).mean())
    for pair in [(20, 50), (21, 52), (22, 54), (23, 55)]:
        f(floats(*pair, 64))
    before, xs = len(compilations), [floats(*pair, 64) for pair in [(64, 16), (40, 40), (3, 201), (9, 64)]]
    found = list(map(f, xs))
    assert len(compilations) == before
    monkeypatch.setattr(composite, "LARGE", 2**60)
    assert_same(found, list(map(f, xs)))


def test_the_first_shapes_of_a_composite_get_code_of_their_own(compilations):
    f, counts = composite.composite()(lambda x: x * x + 1), []
    for n in range(4):
        f(floats(composite.LARGE + n))
        counts.append(len(compilations))
    assert counts == [1, 2, 3, 3]


def grown(x, n):
    """Like the sample, with `n` in place of each size 3."""
    shape, own = [n if size == 3 else size for size in x.shape], np.random.default_rng(n)
    if x.dtype.kind in "biu":
        return own.permutation(n) if x.shape == (3,) else np.resize(x, shape)
    y = np.sort(own.uniform(x.min(), x.max(), shape))
    return (y + y.mT) / (2 * n) + np.eye(n) / 2 if x.shape[-2:] == (3, 3) else y


@slow
@pytest.mark.filterwarnings("ignore")
def test_no_public_function_is_traced_for_sizes_that_it_does_not_serve():
    general = 0
    for name, function in public_functions():
        call, arrays = sample_call(name, function)
        compiled = at.function(call)
        for n in (5, 6, 7, 2, 3, 4):
            given = [grown(x, n) for x in arrays]
            try:
                wanted, graph = call(*given), compiled.trace(*given)
            except (ValueError, IndexError, TypeError, at.errors.TraceError):  # the sample needs its size
                break
            if not any(trace.axes for trace in compiled._traces):
                if n > 5:
                    break
                continue
            with empty_stacks():
                assert_same(
                    evaluate(graph, given) if len(graph.inputs) == len(given) else compiled(*given), wanted
                )
        else:
            general += 1
    assert general > 500


@pytest.mark.parametrize(
    ("f", "sizes"),
    [
        (lambda x: x * 2 ** (8 - len(x)), [9, 12]),
        (lambda x: len(x) ** (7 - len(x)), [9]),
        (lambda x: (8 - len(x)) ** 0.5, [9, 3]),
        (lambda x: np.log(x / 2 ** len(x)), [61, 62, 100]),
        (lambda x: np.log(x / len(x) ** 5), [8000]),
        (lambda x: x * (len(x) is x.size // 2 * 2), [8, 9]),
    ],
)
def test_a_formula_of_sizes_changes_its_type_as_in_python(f, sizes):
    check(f, lambda n: [np.ones(n)], [(n,) for n in [5, 6, 7, *sizes]])


@pytest.mark.parametrize("count", [len, lambda x: int(x.sum())])
def test_a_number_that_an_array_cannot_hold_raises(count):
    f = at.function(lambda x: np.array([count(x)], np.uint8))
    assert [f(np.ones(n))[0] for n in (5, 6, 255)] == [5, 6, 255]
    with pytest.raises(OverflowError):
        f(np.ones(256))
