"""Programs on both sides of each size or count at which the source takes another path.

Values are NumPy's. Gradients are compared with a complex step through NumPy, which is exact to rounding.
"""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from scipy import special

import autotape as at
from autotape.compiler.cpu import chunks, kernel, loops
from autotape.compiler.lowering import fusion, storing
from autotape.compiler.passes import merging, rewrites
from autotape.control import composite
from autotape.devices import replicas
from autotape.graph import tracer
from autotape.kernels.library import gathers, matmul, reductions, small_linalg, strided
from autotape.kernels.runtime import launchers, probes
from autotape.kernels.runtime.native.tables import SummaryTable
from autotape.nn.attention import _BLOCK, _FEW_SCORES
from autotape.ops.declare import LARGE
from autotape.tape import array_rules, cotangents, deferred
from autotape.testing.growth import LAST_THRESHOLD
from autotape.transforms import basis


class Row(NamedTuple):
    first: int  # the least `n` that takes the other path
    shapes: Callable  # from `n` to the shapes of the arguments
    f: Callable
    reference: Callable | None = None  # if NumPy cannot run `f`
    dtype: str = "f8"
    slow: bool = False


def vector(n):
    return [(n,)]


def with_scalar(n):
    return [(), (n,)]


def counted(n):
    """For programs that take their count from the length of an argument."""
    return [(n, 3)]


def product(first, shapes, **options):
    return Row(first, shapes, operator.matmul, **options)


def places(count, size):
    return np.arange(count) ** 2 % size


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


def gelu(x):
    return x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2


def causal_attention(q, k, v):
    weights = np.exp(q @ k.mT / q.shape[-1] ** 0.5) * np.tri(q.shape[-2])
    return weights / weights.sum(-1, keepdims=True) @ v


def attention(first, shape):
    return Row(
        first,
        lambda n: [shape(n)] * 3,
        functools.partial(at.nn.attention, causal=True),
        causal_attention,
        slow=True,
    )


def depthwise(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(x, len(w), axis=1)
    return (windows * w[:, 0].T).sum(-1)


def chain(x):
    y = x[0]
    for _ in range(len(x)):
        y = y * 0.99 + x[1]
    return y


def views(x):
    y = x * 2
    for step in range(len(x)):
        y = y.T if step % 2 else y[::-1]
    return y + 1


def recurrence(w, xs):
    h = xs[0]
    for x in xs:
        h = np.tanh(h @ w + x)
    return h


def scanned(w, xs):
    return at.scan(lambda h, x: (np.tanh(h @ w + x), None), xs[0], xs)[0]


def long_body(c, x):
    for row in x:
        c = c * 0.9 + row
    return c


def matrix_chain(x):
    terms = [chr(97 + i) + chr(98 + i) for i in range(len(x))]
    return np.einsum(f"{','.join(terms)}->a{terms[-1][1]}", *x)


def regular(a):
    return a / len(a) + 2 * np.eye(len(a))


def stencil(x):
    taps = len(x) - 100
    return sum(x[i : i + 101] * (i + 1) for i in range(taps))


ROWS = {
    # Tracing
    "a mean with a scalar": Row(tracer._VAST + 1, with_scalar, lambda s, x: np.mean(x + s)),
    "a variance": Row(
        tracer._VAST + 1,
        with_scalar,
        lambda s, x: np.var(x * s),
        lambda s, x: s * s * np.mean((x - x.mean()) ** 2),
    ),
    "a broadcast constant": Row(
        tracer._VAST + 1, with_scalar, lambda s, x: x * s + np.broadcast_to(0.5, x.shape) * s
    ),
    "a mean of rows": Row(tracer._VAST // 4 + 1, lambda n: [(4,), (n, 4)], lambda b, x: (x - b).mean(0)),
    # Eager kernels
    "elementwise kernels": Row(LARGE, with_scalar, lambda s, x: np.exp(x) / (2 + s) - np.sin(x)),
    "an outer product": Row(16 * LARGE // 256, lambda n: [(n, 1), (256,)], operator.mul),
    "a whole power": Row(LARGE, vector, lambda x: x**5 + (x + 2) ** -3),
    "a large exponent": Row(16, lambda n: [(LARGE + n,)], lambda x: x ** (len(x) - LARGE)),
    "where": Row(LARGE // 4, with_scalar, lambda s, x: np.where(x.real > 0, x * x, s)),
    "comparisons": Row(8 * LARGE, vector, lambda x: x * ((x.real > -0.5) & ~(x.real >= 0.5))),
    "a reshape that copies": Row(LARGE // 4, lambda n: [(n, 4)], lambda x: x.T.reshape(-1)),
    "more loops than a kernel has": Row(
        5,
        lambda n: [(LARGE // 4, *[2] * (n - 1))],
        lambda x: x * x[(slice(None), *[slice(None, None, -1), slice(None)] * 2)[: x.ndim]],
    ),
    "reduction kernels": Row(reductions._LARGE // 4, lambda n: [(n, 4)], lambda x: x.sum(0) * x.mean()),
    "a segment of a row": Row(reductions._ROW_SEGMENT + 1, lambda n: [(2, n)], lambda x: x.sum(1)),
    "a segment of a column": Row(reductions._COLUMN_SEGMENT + 1, lambda n: [(n, 33)], lambda x: x.sum(0)),
    "a strip of columns": Row(reductions._STRIP + 1, lambda n: [(33, n)], lambda x: x.sum(0)),
    "a long sum": Row(reductions.LONG_SUM + 1, counted, lambda x: (x + 1).mean(0), dtype="f4"),
    "a long scatter": Row(
        reductions.LONG_SUM + 1, lambda n: [(5,), (n,)], lambda t, x: t[places(len(x), 5)] * x, dtype="f4"
    ),
    "gather kernel": Row(gathers._LARGE_GATHER // 16, lambda n: [(n, 16)], lambda x: x[places(len(x), 50)]),
    "scatter kernel": Row(gathers._LARGE_SCATTER, vector, lambda x: x[places(len(x), 50)]),
    "strided copies": Row(strided._LARGE // 64, lambda n: [(n, 66)], lambda x: x[:, 1:-1].copy() * x[:, 2:]),
    # Products
    "a product with a vector": product(matmul._LARGE_WITH_VECTOR // 256, lambda n: [(n, 256), (256,)]),
    "a product past dot": product(matmul._LARGE_WITH_VECTOR // 4096, lambda n: [(n, 16), (16, 16)]),
    "a product of matrices": product(matmul._LARGE_PRODUCT // 2048, lambda n: [(n, 64), (64, 32)]),
    "a product in segments": product(2 * matmul._SEGMENT, lambda n: [(5, n), (n, 7)]),
    "a product in long segments": product(256 * matmul._SEGMENT + 1, lambda n: [(n,), (n,)], slow=True),
    "a product probed at its edges": product(probes._LARGE_PRODUCT // 64, lambda n: [(n, 3), (3, 64)]),
    "a fused product": product(rewrites._TINY_PRODUCT // 16 + 1, lambda n: [(4, n), (n, 4)]),
    "a factor that leaves the cache": product(129, lambda n: [(7, n), (n, 128)]),
    "a factor that leaves L1": product(33, lambda n: [(7, n), (n, 64)]),
    "a deep small product": product(2049, lambda n: [(3, n), (n, 4)]),
    "a tall product": product(1024, lambda n: [(n, 130), (130, 130)], slow=True),
    "many operands of einsum": Row(6, lambda n: [(n, 2, 2)], matrix_chain),
    "small linear algebra": Row(
        small_linalg.LARGEST + 1,
        lambda n: [(n, n), (n, 2)],
        lambda a, b: np.linalg.solve(regular(a), b),
        slow=True,
    ),
    # The backward sweep
    "sums in place": Row(cotangents._SMALL + 1, vector, lambda x: x * x + np.sin(x) + 3 * x),
    "slices that are held back": Row(cotangents._SMALL + 1, vector, lambda x: x[:5] * x[3:8] + x[-5:]),
    "products that are put off": Row(
        deferred._MOST_ROWS // 64, lambda n: [(3, 3), (n, 64, 3)], recurrence, slow=True
    ),
    "many inputs of one op": Row(9, counted, lambda x: np.stack([row * row for row in x])),
    # The compiler
    "merged axes": Row(
        merging._WORTHWHILE // 8, lambda n: [(n, 1), (8,)], lambda a, b: np.sin((a * b).ravel())
    ),
    "constants compared by value": Row(
        1025, vector, lambda x: x * np.arange(len(x)) + x * np.arange(len(x))[::-1]
    ),
    "a short axis": Row(
        storing.SHORT + 1, lambda n: [(37, n)], lambda x: x / np.exp(x).sum(1, keepdims=True)
    ),
    "a short stride": Row(storing.SHORT + 1, lambda n: [(37 * n,)], lambda x: x[:: len(x) // 37] ** 2),
    "a small domain": Row(fusion._SMALL + 1, vector, lambda x: np.sin(x) * x.sum() + np.cos(x).mean()),
    "a long compiled sum": Row(chunks._LONG_SUM + 1, counted, lambda x: (x + 1).mean(0), dtype="f4"),
    "an operand beyond the cache": Row(
        loops._CACHED_BYTES // 512 + 1, lambda n: [(n, 64)], lambda x: x.T * 2 + 1
    ),
    "a stream that is prefetched": Row(kernel._STREAM_BYTES // 8, with_scalar, lambda s, x: x * s + 1),
    "a value too large to store": Row(2**19 + 1, vector, lambda x: (y := x * x + 1) * y.mean(), slow=True),
    "a deep expression": Row(storing._DEEPEST // 2 + 1, counted, chain),
    "a kernel of many nodes": Row(fusion._MOST_NODES // 2 + 1, counted, chain, slow=True),
    "a chain of views": Row(storing._DEEPEST + 1, counted, views),
    "many streams": Row(storing._MOST_STREAMS + 1, counted, lambda x: sum(row * row for row in x)),
    "many streams in a kernel": Row(fusion._MOST_STREAMS + 1, counted, lambda x: sum(np.sin(x)), slow=True),
    "a wide stencil": Row(133, vector, stencil, slow=True),
    "a loop of products": Row(
        rewrites._TINY_PRODUCT // 9 + 1, lambda n: [(3, 3), (4, n, 3)], scanned, recurrence, slow=True
    ),
    "a loop that is not inlined": Row(
        2,
        lambda n: [(3,), (3, 10 * n**4, 3)],
        lambda c, xs: at.scan(lambda c, x: (long_body(c, x), None), c, xs)[0],
        lambda c, xs: functools.reduce(long_body, xs, c),
        slow=True,
    ),
    "many runs of positions": Row(9, vector, lambda x: np.delete(x, np.arange(1, len(x) - 1, 2))),
    # Layers
    "a compiled activation": Row(composite.LARGE, vector, lambda x: at.nn.gelu(x, approximate=True), gelu),
    "a compiled norm": Row(composite.LARGE // 32, lambda n: [(n, 32)], at.nn.layer_norm, layer_norm),
    "a long softmax": Row(composite.LARGE, vector, at.nn.softmax, softmax),
    "compiled attention": attention(composite.LARGE // 1024, lambda n: (n, 32, 4)),
    "attention in blocks": attention(int(_FEW_SCORES**0.5) + 1, lambda n: (n, 4)),
    "attention of few blocks": attention(2 * _BLOCK + 1, lambda n: (17, n, 4)),
    "a convolution of many taps": Row(
        50, lambda n: [(1, 60, 2), (n, 1, 2)], lambda x, w: at.nn.conv1d(x, w, groups=2), depthwise, slow=True
    ),
}
MODES = {"eager": lambda f: f, "compiled": at.function}


def drawn(shapes, dtype="f8", seed=0):
    rng = np.random.default_rng(seed)
    return [np.asarray(rng.uniform(-1, 1, shape), dtype) for shape in shapes]


def value_and_gradients(f, arguments, upstream):
    """Under an upstream that is an array, and under that of a mean, which is a broadcast constant."""
    with at.GradientTape(persistent=True) as tape:
        tape.watch(arguments)
        y = f(*arguments)
        mean = y.mean()
    return y, tape.gradient(y, arguments, upstream), tape.gradient(mean, arguments)


@pytest.mark.parametrize("side", ["below", "above"])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * row.slow) for name, row in ROWS.items()]
)
def test_both_sides_of_a_threshold(name, side):
    row = ROWS[name]
    shapes, reference = row.shapes(row.first - (side == "below")), row.reference or row.f
    arrays, rounding = drawn(shapes, row.dtype), {"f8": 1e-12, "f4": 1e-6}[row.dtype]
    exact, directions = [x.astype(float) for x in arrays], drawn(shapes, seed=1)
    expected = np.asarray(reference(*exact))
    (upstream,) = drawn([expected.shape], row.dtype, seed=2)
    tangents = [
        reference(*exact[:i], exact[i] + 1e-30j * direction, *exact[i + 1 :]).imag / 1e-30
        for i, direction in enumerate(directions)
    ]
    for mode, wrap in MODES.items():
        run = wrap(functools.partial(value_and_gradients, row.f))
        y, *gradients = run([*map(at.tensor, arrays)], at.tensor(upstream))
        assert (y.shape, y.dtype) == (expected.shape, row.dtype)
        np.testing.assert_allclose(y.numpy(), expected, 0, rounding * abs(expected).max(), err_msg=mode)
        for found, weights in zip(gradients, (upstream, 1 / expected.size), strict=True):
            for g, direction, tangent in zip(found, directions, tangents, strict=True):
                assert (g.shape, g.dtype) == (direction.shape, row.dtype)
                ours, theirs = g.numpy() * direction, weights * tangent
                size = max(np.linalg.norm(ours), np.linalg.norm(theirs), abs(theirs.sum()), 1e-3)
                assert abs(ours.sum() - theirs.sum()) <= 4 * rounding * size, mode


def test_check_op_grows_past_the_thresholds_of_ops():
    in_elements = [
        tracer._VAST,
        composite.LARGE,
        16 * LARGE,
        matmul._LARGE_PRODUCT,
        _FEW_SCORES,
    ]
    assert max(*in_elements, kernel._STREAM_BYTES // 8, loops._CACHED_BYTES // 8) <= LAST_THRESHOLD


@pytest.mark.parametrize("n", [65_536, 65_537])
def test_the_compiled_gradient_of_a_mean(n):
    (x,) = drawn([n])
    assert at.function(at.grad(lambda s, x: np.mean(x + s)))(0.5, x).item() == pytest.approx(1, 1e-12)


@pytest.mark.parametrize("n", [65_536, 65_537])
@pytest.mark.parametrize("method", ["BFGS", pytest.param("trust-exact", marks=pytest.mark.slow)])
def test_a_gaussian_likelihood_is_maximised(n, method):
    x = np.random.default_rng(0).normal(1.5, 2.0, n)

    def loss(p, x):
        return np.mean(p[1] + ((x - p[0]) / np.exp(p[1])) ** 2 / 2)

    found = at.minimize(loss, np.zeros(2), method, args=(x,), tol=1e-7)
    np.testing.assert_allclose(np.asarray(found.x), [x.mean(), np.log(x.std())], atol=1e-6)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "n",
    [32, 33, *[pytest.param(int(basis._CHUNK_ELEMENTS**0.5) + i, marks=pytest.mark.slow) for i in (0, 1)]],
)
def test_a_jacobian_that_is_written_out_batched_or_in_chunks(mode, n):
    (x,) = drawn([n])
    found = MODES[mode](at.jacobian(np.sin))(x)
    np.testing.assert_allclose(found, np.diag(np.cos(x)), 1e-14)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rows", [replicas._WORTH_A_THREAD // 8 - 2, replicas._WORTH_A_THREAD // 2])
def test_replicas_with_and_without_threads(mode, rows):
    w, x = drawn([4, (rows, 4)])
    device = at.ParallelDevice(2)
    gradient = MODES[mode](at.grad(lambda w, x: np.sum(np.sin(x * w))))
    found = gradient(at.tensor(w), device.shard(x))
    np.testing.assert_allclose(found.numpy(), (x * np.cos(x * w)).sum(0), 1e-11)


def test_more_shapes_than_are_remembered():
    """Rules are specialised for shapes that come back, and kernels prepared for each layout."""
    gradient, (values,) = at.grad(lambda x: np.sum(x.sum(0) ** 2)), drawn([(2000, 4)])
    for extra in range(launchers._MOST_LAYOUTS + 2):
        x = values[: reductions._LARGE // 4 + extra]
        for _ in range(array_rules._PATIENCE + 2 if extra < array_rules._MOST_VARIANTS + 2 else 1):
            np.testing.assert_allclose(gradient(x), np.broadcast_to(2 * x.sum(0), x.shape), 0, 1e-11)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*trace")
def test_more_traces_than_are_kept():
    gradient = at.function(at.grad(lambda x: np.sum(x * x)))
    for n in [*range(1, 67), 1, 66]:
        (x,) = drawn([n])
        np.testing.assert_array_equal(gradient(x), 2 * x)


@pytest.mark.parametrize("count", [255, 257, SummaryTable.MOST_WORDS // 8, SummaryTable.MOST_WORDS])
def test_many_arguments_of_a_compiled_function(count):
    f = at.function(at.grad(lambda s, xs: np.sum(xs[0] * xs[-1] * s)))
    for seed in range(3):  # repeated calls take a shortcut, if it can describe the arguments
        xs = drawn([2] * count, seed=seed)
        assert f(at.tensor(1.0), xs).item() == pytest.approx(xs[0] @ xs[-1], 1e-12)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("n", [2**13, 2**13 + 1])
def test_a_continued_fraction_in_parts(mode, n):
    x, a, h = 3 + 2 * drawn([n])[0], np.full(n, 2.5), 1e-5
    found = MODES[mode](at.grad(lambda a: at.special.gammainc(a, x).sum()))(a)
    expected = (special.gammainc(a + h, x) - special.gammainc(a - h, x)) / (2 * h)
    np.testing.assert_allclose(found, expected, 1e-7)
