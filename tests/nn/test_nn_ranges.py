"""Layers, losses and optimisers in float16, and on values whose squares leave the range."""

import copy

import numpy as np
import pytest
from network_support import MODES, assert_rounded, normal, value_and_gradients
from numpy.testing import assert_allclose

import autotape as at
from autotape import nn, optim

pytestmark = pytest.mark.filterwarnings("error")


def in_mode(compiled, f):
    return at.function(f) if compiled else f


# float16

LABELS = np.arange(70_000) % 3
HALF_FUNCTIONS = {
    "mse": (lambda x: nn.mse_loss(x, np.where(LABELS.reshape(-1, 1), 0.0, 260.0)), (70_000, 1)),
    "huber": (lambda x: nn.huber_loss(x, np.zeros(x.shape)), (300, 300)),
    "binary": (lambda x: nn.binary_cross_entropy_with_logits(x, np.ones(x.shape), pos_weight=2), (300, 300)),
    "examples": (lambda x: nn.cross_entropy(x, LABELS, weights=[1, 2, 3], ignore_index=1), (70_000, 3)),
    "classes": (lambda x: nn.cross_entropy(x, LABELS[:2], label_smoothing=0.1), (2, 70_000)),
    "average": (lambda x: nn.avg_pool2d(x, 256), (1, 256, 256, 2)),
    "ties": (lambda x: nn.max_pool2d(at.minimum(x, -9) + (x - at.stop_gradient(x)), 256), (1, 256, 256, 2)),
    "gelu": (lambda x: nn.gelu(x, approximate=True), (50,)),
    "silu": (nn.silu, (50,)),
    "dropout": (lambda x: nn.dropout(x, 0.3, rng=0), (50,)),
    "batch norm": (lambda x: nn.batch_norm(x, None, None, training=True), (2, 200, 200, 2)),
}


@pytest.mark.parametrize("name", HALF_FUNCTIONS)
def test_a_function_of_float16_is_that_of_float64_rounded(name):
    f, shape = HALF_FUNCTIONS[name]
    x = normal(*shape, dtype="f2")
    g = (1024 + 100 * normal(*f(x).shape)).astype("f2")
    expected = value_and_gradients(f, g.astype(float), x.astype(float))
    assert_rounded(value_and_gradients(f, g, x), expected, "f2", ulps=1)


@MODES
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda dtype: nn.Linear(2, 2, 0, dtype=dtype), (5000, 2)),
        (lambda dtype: nn.Conv2d(1, 2, 3, rng=0, dtype=dtype), (1, 72, 72, 1)),
        (lambda dtype: nn.LayerNorm(4, dtype=dtype), (5000, 4)),
        (lambda dtype: nn.LSTM(2, 2, rng=0, dtype=dtype), (1000, 4, 2)),
        (lambda dtype: nn.GRU(2, 2, rng=0, dtype=dtype), (1000, 4, 2)),
    ],
    ids=["linear", "convolution", "layer norm", "lstm", "gru"],
)
def test_a_float16_layer_is_the_float64_one_rounded(compiled, make, shape):
    half, double, x = make(np.float16), make(float), normal(*shape, dtype="f2")
    for narrow, wide in zip(half.variables, double.variables, strict=True):
        wide.assign(narrow)

    def results(layer):
        with at.GradientTape() as tape:
            y = layer(x)
            y = y[0] if isinstance(y, tuple) else y
            total = y.astype(float).sum()
        return y, *tape.gradient(total, layer.variables)

    found, expected = in_mode(compiled, lambda: results(half))(), results(double)
    assert_rounded(list(map(np.asarray, found)), list(map(np.asarray, expected)), "f2", ulps=1)


# Normalisation

NORMS = {
    "layer": nn.layer_norm,
    "rms": nn.rms_norm,
    "batch": lambda x, eps: nn.batch_norm(x, None, None, training=True, eps=eps),
}
EACH_NORM = pytest.mark.parametrize("name", NORMS)
SIZES = {"f4": [1e-30, 1e-16, 1e-14, 1e18, 1e20, 1e30], "f8": [1e-200, 1e150, 1e200]}


@EACH_NORM
@pytest.mark.parametrize("dtype", SIZES)
@pytest.mark.parametrize("mode", ["small", "large", "compiled", "batched", "forward"])
def test_a_norm_does_not_depend_on_the_size_of_its_input(name, dtype, mode):
    shape = (1800 if mode == "large" else 5, 19)
    x, g = (normal(*shape, dtype=dtype, seed=seed) for seed in range(2))

    def f(x):
        return NORMS[name](x, eps=0.0)

    def run(x):
        if mode == "forward":
            return at.jvp(f, (x,), (g,))
        value, pullback = at.vjp((lambda x: at.vmap(f)(x[None])[0]) if mode == "batched" else f, x)
        return value, *pullback(g)

    run = in_mode(mode == "compiled", run)
    expected = list(map(np.asarray, run(x)))
    for size in SIZES[dtype]:
        value, slope = map(np.asarray, run(x * size))
        assert_rounded([value, slope * size], expected, dtype)


@EACH_NORM
@MODES
@pytest.mark.parametrize(("dtype", "size"), [("f4", 1e30), ("f8", 1e200)])
def test_a_huge_row_leaves_the_others_their_eps(name, compiled, dtype, size):
    x = np.array([[size, -size], [1, -1]], dtype)
    turn = np.transpose if name == "batch" else lambda x: x
    found = turn(in_mode(compiled, lambda x: NORMS[name](x, eps=3.0))(turn(x)))
    assert_allclose(found, [[1, -1], [0.5, -0.5]], rtol=1e-6)


@MODES
@pytest.mark.parametrize("name", ["layer", "batch"])
@pytest.mark.parametrize(("dtype", "size"), [("f4", 1.1e30), ("f8", 1.1e200)])
def test_huge_equal_elements_have_no_deviation(name, compiled, dtype, size):
    g = normal(23, 23, dtype=dtype)
    x = np.full_like(g, size)
    found = value_and_gradients(lambda x: NORMS[name](x, eps=0.25), g, x, compiled=compiled)
    assert_rounded(found, [0 * g, 2 * (g - g.mean(int(name == "layer"), keepdims=True))], dtype)


def test_replicas_share_huge_statistics():
    device, x = at.ParallelDevice(2), normal(6, 3, dtype="f4")
    found = np.concatenate(device.unpack(NORMS["batch"](device.shard(x * 1e30), eps=1e-5)))
    assert_rounded([found], [(x - x.mean(0)) / x.std(0)], "f4")


def test_a_running_variance_that_overflowed_gives_nan_and_not_zeros():
    layer, x = nn.BatchNorm(2), np.float32([[1e30, 1e19], [-1e30, -1e19]])
    with np.errstate(over="ignore"):
        assert_allclose(layer(x), [[1, 1], [-1, -1]], rtol=1e-6)
    assert_allclose(layer.eval()(x)[0], [np.nan, 5**0.5], rtol=1e-6)


# Clipping


@MODES
@pytest.mark.parametrize(
    ("dtype", "size", "limit"),
    [
        *[("f8", size, 1.0) for size in (1e11, 1e12, 1e74, 1e75, 1e200, 1e307)],
        *[("f8", size, size) for size in (1e-75, 1e-77, 1e-200, 1e200)],
        ("f8", 1e300, 1e-20),
        ("f8", 1e-200, 0.0),
        ("f4", 1e37, 1e-7),
        ("f4", 1e-30, 1e-30),
        ("f2", 1e4, 1e-3),
    ],
)
def test_clipping_at_any_size(compiled, dtype, size, limit):
    gradients = [np.array([3 * size], dtype), np.array(4 * size, dtype)]
    clipped, norm = in_mode(compiled, optim.clip_by_global_norm)(gradients, limit)
    tolerance = 4 * np.finfo(dtype).eps
    assert_allclose(float(norm), 5 * size, rtol=tolerance)
    assert_allclose([x.item() for x in clipped], [0.6 * limit, 0.8 * limit], rtol=tolerance)
    assert [x.dtype for x in clipped] == [dtype] * 2


def test_clipping_a_norm_that_itself_overflows():
    clipped, norm = optim.clip_by_global_norm(np.full(40_000, 1e308), 1)
    assert norm == np.inf
    assert_allclose(clipped, 1 / 200, rtol=1e-13)


def test_clipping_under_transforms():
    def clip(g):
        return optim.clip_by_global_norm(g, 1.0)[0]

    sizes = np.array([[1e-200], [0.1], [1], [1e200]])
    assert_allclose(at.vmap(clip)(sizes * [3, 4]), np.minimum(sizes, 0.2) * [3, 4], rtol=1e-14)
    g, unit = np.array([3e200, 4e200]), np.array([1.0, 0.0])
    slopes = at.grad(lambda g: clip(g)[0])
    for found in (slopes(g), at.function(slopes)(g), at.jvp(clip, (g,), (unit,))[1]):
        assert_allclose(found, [0.128e-200, -0.096e-200], rtol=1e-14)


@MODES
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_no_leaf_passes_for_clipped_beside_one_that_is_not_finite(compiled, dtype, bad):
    clip, gradients = in_mode(compiled, optim.clip_by_global_norm), [np.array(x, dtype) for x in (bad, 50)]
    clipped, norm = clip(gradients, 1.0)
    assert_allclose([norm.item(), *[x.item() for x in clipped]], [bad, np.nan, np.nan])
    assert clip(gradients, np.inf)[0][1].item() == 50


# Optimisers


@MODES
@pytest.mark.parametrize(
    "make",
    [
        lambda w: optim.Adam(w, 0.1, (0.5, 0.5), eps=0),
        lambda w: optim.Adam(w, 0.1, (0, 0), eps=0),
        lambda w: optim.RMSprop(w, 0.1, 0.5, eps=0, momentum=0.5, centered=True),
    ],
    ids=["adam", "adam without memory", "rmsprop"],
)
def test_gradients_whose_squares_overflow_move_their_weights(compiled, make):
    """Without eps the steps do not depend on the gradients' size. The mean square comes back into range."""
    history = normal(40, 1) * 0.6 ** np.arange(40)[:, None]
    for dtype, sizes in [("f4", [1, 1e18, 2e18, 3e19, 1e21, 1e37]), ("f8", [1, 1e153, 1e155, 1e300])]:
        w = at.Variable(np.zeros(len(sizes)), dtype)
        step = in_mode(compiled, make(w).step)
        for g in history:
            step((g * sizes).astype(dtype))
        assert abs(w[0]) > 0.01
        assert_allclose(w, w[0].item(), rtol=0, atol=64 * np.finfo(dtype).eps)


def test_an_overflowed_mean_square_is_restored():
    state = {"w": (w := at.Variable(0, np.float32)), "optimizer": optim.Adam(w, 0.1)}
    twin = copy.deepcopy(state)
    state["optimizer"].step(np.float32(1e30))
    at.checkpoint.save("memory://overflowed", state)
    at.checkpoint.restore("memory://overflowed", twin)
    twin["optimizer"].step(np.float32(1e30))
    assert twin["w"].item() == pytest.approx(-0.2)
