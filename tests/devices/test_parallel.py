"""Replicas on threads give what one process gives on the whole batch."""

import functools
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from parallel_support import trained

import autotape as at
from autotape import nn

either_way = pytest.mark.parametrize("run", [lambda f: f, at.function], ids=["eager", "compiled"])
rng = np.random.default_rng(0)
X, W = rng.normal(size=(7, 3)), rng.normal(size=(3, 3))
alone = functools.cache(trained)


@pytest.fixture
def device():
    return at.ParallelDevice(3)


def whole(device, tensor):
    return np.concatenate(device.unpack(tensor))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("count", "rows"), [(1, 12), (2, 12), (3, 12), (2, 11), (3, 11), (3, 2)])
def test_training_ends_at_the_weights_of_one_process(count, rows, compiled):
    assert_allclose(trained(at.ParallelDevice(count), compiled, rows), alone(rows=rows), 1e-9, 1e-12)


def test_pack_and_unpack(device):
    packed = device.pack([1.0, np.float32(2), at.tensor(3)])
    assert [part.item() for part in device.unpack(2 * packed + 1)] == [3, 5, 7]
    assert (device.sum(packed).item(), device.mean(packed).item()) == (6, 2)
    assert device.mean(packed, weights=[1, 0, 3]).item() == 2.5
    assert "0: 1., 1: 2., 2: 3." in repr(packed)


def test_an_ordinary_tensor_is_on_every_replica(device):
    assert [part.item() for part in device.unpack(at.tensor(2.0))] == [2, 2, 2]
    assert (device.sum(2.0).item(), device.mean(2.0).item()) == (6, 2)


def test_shard_cuts_trees(device):
    tree = device.shard({"x": X, "rest": (np.arange(7),)}, uneven=True)
    assert [len(part) for part in device.unpack(tree["x"])] == [3, 2, 2]
    assert_array_equal(whole(device, tree["rest"][0]), np.arange(7))
    assert str(tree["x"].shape) == "(3|2|2, 3)"
    assert device.shard(X[:6]).shape == (2, 3)


def test_a_shard_is_safe_from_later_writes(device):
    x = X.copy()
    sharded = device.shard(x, uneven=True)
    x[:] = 0
    assert_array_equal(whole(device, sharded), X)


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda d: d.shard(X), "7 rows of tree do not divide among 3 .*uneven=True"),
        (lambda d: d.shard(1.0), "one number"),
        (lambda d: d.shard(d.shard(X[:6])), "parallel already"),
        (lambda d: d.pack([1, 2]), "each of 3 replicas, but got 2"),
        (lambda d: d.pack([X, X, X[0]]), "one number of axes"),
        (lambda d: d.sum(d.shard(X, uneven=True)), "shapes differ"),
        (lambda d: d.mean(d.pack([1, 2, 3]), weights=[1, 2]), "one number for each"),
        (lambda d: d.mean(d.pack([1, 2, 3]), weights=[0, 0, 0]), "more than zero"),
        (lambda d: d.pack([1, 2, 3]).numpy(), "device.sum or device.mean"),
        (lambda d: bool(d.pack([1, 2, 3])), "device.sum or device.mean"),
        (lambda d: at.Variable(0.0).assign(d.pack([1.0, 2, 3])), "Assigning .*device.sum"),
        (lambda d: at.function(at.Variable(0.0).assign)(d.pack([1.0, 2, 3])), "Assigning .*device.sum"),
        (lambda d: len(d.shard(X, uneven=True)), r"3\|2\|2.*x.shape\[0\]"),
        (lambda d: d.pack([1, 2, 3]) + at.ParallelDevice(3).pack([1, 2, 3]), "different devices"),
        (lambda d: at.ParallelDevice(0), "from 1 to"),
    ],
)
def test_misuse_names_its_cause(device, misuse, cause):
    with pytest.raises(at.AutotapeError, match=cause):
        misuse(device)


def recurrent(w, x):
    return at.scan(lambda h, column: (np.tanh(h @ w + column[:, None]), None), np.zeros_like(x), x.T)[0]


def halving(w, x):
    return at.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, np.sin(c[1] @ w) / 2), (0, x))[1]


@at.custom_gradient
def scaled_sine(x, scale):
    return np.sin(x) * scale, lambda g: (g * np.cos(x) * scale, (g * np.sin(x)).sum(0))


def written(w, x):
    y = x.copy()
    y[:, 1] += w[0, 0] * x[:, 0]
    return y


# Each maps the rows of x separately.
MODELS = {
    "dense": lambda w, x: np.tanh(x @ w + w[0]),
    "shared work first": lambda w, x: x @ np.exp(w.T @ w / 9),
    "reshape": lambda w, x: (x.reshape(-1, 3, 1) * w).reshape(x.shape[0], -1).mean(1),
    "lookup": lambda w, x: w[(x[:, 0] > 0).astype(int)] * x,
    "fancy index": lambda w, x: (x @ w)[at.arange(x.shape[0]), x.argmax(1)],
    "join": lambda w, x: np.concatenate([x * w[1], x[:, ::-1]], 1).cumsum(1),
    "einsum": lambda w, x: np.einsum("bi,ij,bj->b", x, w, x),
    "norm": lambda w, x: nn.layer_norm(x, w[0], w[1]) * nn.softmax(x @ w),
    "solve": lambda w, x: np.linalg.solve(w, x.T).T,
    "write": written,
    "scan": recurrent,
    "while_loop": halving,
    "cond": lambda w, x: at.cond(w.sum() > 0, lambda: x @ w, lambda: x * w[0]),
    "vmap": lambda w, x: at.vmap(lambda row: np.tanh(w @ row)[np.argmax(row)])(x),
    "custom_gradient": lambda w, x: scaled_sine(x, w[0]),
    "recompute_grad": lambda w, x: at.recompute_grad(lambda z: np.tanh(z @ w))(x),
    "compiled call": at.function(lambda w, x: np.tanh(x @ w)),
    "jvp": lambda w, x: at.jvp(lambda z: np.sin(z @ w), (x,), (x,))[1],
    "inner gradient": lambda w, x: at.grad(lambda z: np.sin(z @ w).sum())(x),
}


@either_way
@pytest.mark.parametrize("rows", [6, 7])
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.slow
def test_gradients_match_those_of_the_whole_batch(device, model, rows, run):
    def sharded(w, x):
        return device.sum((model(w, device.shard(x, uneven=True)) ** 2).sum()) + (w**2).sum()

    found = run(at.value_and_grad(sharded, (0, 1)))(W, X[:rows])
    expected = at.value_and_grad(lambda w, x: (model(w, x) ** 2).sum() + (w**2).sum(), (0, 1))(W, X[:rows])
    at.tree_map(lambda a, b: assert_allclose(a, b, 1e-10, 1e-12), found, expected)


@either_way
def test_second_derivatives(device, run):
    x = device.shard(X, uneven=True)
    found = run(at.hessian(lambda w: device.sum(np.sin(x @ w).sum()) ** 2))(W[0])
    assert_allclose(found, at.hessian(lambda w: np.sin(X @ w).sum() ** 2)(W[0]))


@either_way
def test_collectives_are_differentiable(device, run):
    def f(a, b):
        packed = device.pack([a, b, a * b])
        first, _, last = device.unpack(packed * device.mean(packed, weights=[a, 1.0, 2.0]))
        return first + 2 * last

    def plain(a, b):
        return (a + 2 * a * b) * (a * a + b + 2 * a * b) / (a + 3)

    assert_allclose(run(at.grad(f, (0, 1)))(2.0, 5.0), at.grad(plain, (0, 1))(2.0, 5.0))


def test_a_parallel_target_is_summed_and_a_parallel_source_gets_a_parallel_gradient(device):
    w, x = at.Variable(2.0), device.pack([1.0, 2.0, 3.0])
    with at.GradientTape() as tape:
        tape.watch(x)
        y = w * x * x
    dw, dx = tape.gradient(y, [w, x])
    assert dw.item() == 14
    assert [part.item() for part in device.unpack(dx)] == [4, 8, 12]


@either_way
def test_each_replica_takes_its_own_branch(device, run):
    def f(w):
        x = device.pack([1.0, -2.0, 3.0])
        y = at.cond(x > 0, lambda: w * x, lambda: w * w)
        return device.sum(at.while_loop(lambda z: z < 10, lambda z: z * w, y))

    assert run(at.value_and_grad(f))(2.0) == (16 + 16 + 12, 32 + 32 + 12)


def test_replicas_cannot_meet_in_a_branch_that_only_some_take(device):
    x = device.pack([1.0, -2.0, 3.0])
    with pytest.raises(at.AutotapeError, match="differs between replicas"):
        at.cond(x > 0, lambda: x * device.sum(x), lambda: x)


@either_way
@pytest.mark.parametrize("rows", [6, 7])
def test_replicas_draw_what_one_process_would(device, rows, run):
    ours, theirs = at.random.Generator(1), at.random.Generator(1)
    draw = run(lambda x: x + ours.normal(size=x.shape))
    for _ in range(2):
        found = whole(device, draw(device.shard(X[:rows], uneven=True)))
        assert_allclose(found, X[:rows] + theirs.normal(size=(rows, 3)))


together = threading.Barrier(3, timeout=30)


@at.define_op("test_parallel.fragile", shape=lambda x: x)
def fragile(x):
    together.wait()  # so the replicas must run at once
    if x < 0:
        raise KeyError(float(x))
    return x


@either_way
def test_a_failure_names_its_replica_and_leaves_the_device_usable(device, run):
    total = at.Variable(0.0)
    step = run(lambda x: total.assign_add(device.sum(fragile(x))))
    with pytest.raises(KeyError, match=r"(?s)-2.*replica 1"):
        step(device.pack([1.0, -2.0, -3.0]))
    assert total.item() == 0
    step(device.pack([1.0, 2.0, 3.0]))
    assert total.item() == 6


@either_way
def test_a_bad_index_names_its_replica(device, run):
    with pytest.raises(IndexError, match="on replica 2"):
        run(lambda i: device.sum(at.tensor(X)[i]))(device.pack([0, 1, 9]))


def test_compiled_code_tells_devices_and_ordinary_tensors_apart(device):
    doubled, other = at.function(lambda x: 2 * x), at.ParallelDevice(2)
    assert doubled(at.tensor(1.0)).item() == 2
    assert device.sum(doubled(device.pack([1.0, 2, 3]))).item() == 12
    assert other.sum(doubled(other.pack([1.0, 2]))).item() == 6


def test_large_layers_which_compile_themselves(device):
    images = rng.normal(size=(7, 64, 64, 8)).astype(np.float32)
    model = nn.Sequential(nn.Conv2d(8, 16, 3, rng=0), nn.LayerNorm(16), nn.gelu, nn.MaxPool2d(2))

    def gradients(x, combine):
        with at.GradientTape() as tape:
            loss = combine(model(x).mean((1, 2, 3)).sum())
        return tape.gradient(loss, model.trainable_variables)

    found, expected = gradients(device.shard(images, uneven=True), device.sum), gradients(images, lambda x: x)
    at.tree_map(lambda a, b: assert_allclose(a, b, 1e-3, 1e-5), found, expected)


@either_way
@pytest.mark.parametrize("rows", [6, 7])
def test_per_example_gradients_are_not_summed(device, rows, run):
    per_example = at.vmap(at.grad(lambda w, row: np.tanh(row @ w).sum()), (None, 0))
    found = run(per_example)(W, device.shard(X[:rows], uneven=True))
    assert_allclose(whole(device, found), per_example(W, X[:rows]))


def test_examples_of_a_sharded_vmap_draw_what_one_process_would(device):
    def noisy(x):
        rng = at.random.Generator(0)
        return at.vmap(lambda row: row + rng.normal(size=3))(x)

    assert_allclose(whole(device, noisy(device.shard(X, uneven=True))), noisy(X))


def test_jacobians_are_right_or_refused(device):
    def total(w):
        return device.sum(np.tanh(device.shard(X, uneven=True) @ w).sum(0))

    assert_allclose(at.jacobian(total)(W), at.jacobian(lambda w: np.tanh(X @ w).sum(0))(W))
    own = device.unpack(at.jacobian(np.sin)(device.pack(X[:3])))
    assert_allclose(own, [np.diag(np.cos(row)) for row in X[:3]])
    with pytest.raises(ValueError, match="one for each replica"):
        at.jacobian(lambda w: device.shard(X[:6]) @ w)(W)


@at.custom_gradient
def product(x, w):
    return x @ w, lambda g: (g @ w.T, x.T @ g)


@pytest.mark.parametrize("rows", [2, 7])
@pytest.mark.parametrize(
    "f",
    [
        lambda x, w: nn.LSTM(1, 2, rng=0, dtype=np.float64)((x @ w)[..., None])[0],
        lambda x, w: nn.GRU(1, 2, rng=0, dtype=np.float64)((x @ w)[..., None])[0],
        lambda x, w: np.sort(x @ w, 1) * [1, 2, 3],
        lambda x, w: np.median(x @ w, 1),
        lambda x, w: np.repeat(w[:1], x.shape[0], 0) * x,
        product,
        at.recompute_grad(lambda x, w: np.tanh(x @ w)),
    ],
    ids=["lstm", "gru", "sort", "median", "repeat", "custom_gradient", "recompute_grad"],
)
def test_functions_of_rows_on_uneven_shards(device, f, rows):
    x = device.shard(X[:rows], uneven=True)
    found = at.grad(lambda w: device.sum(f(x, w).sum()))(W)
    assert_allclose(found, at.grad(lambda w: f(at.tensor(X[:rows]), w).sum())(W))


@pytest.mark.parametrize("size", [lambda x: x.size, lambda x: 2 * x.shape[0], lambda x: (x.shape[0] + 1, 2)])
def test_draws_of_a_size_computed_from_the_rows_differ(device, size):
    first, second, _ = device.unpack(at.random.Generator(0).normal(size=size(device.shard(X[:6]))))
    assert (first != second).all()


def test_batch_norm_refuses_examples_that_may_span_replicas(device):
    normalise = at.vmap(lambda z: nn.batch_norm(z, None, None, training=True), in_axes=1)
    with pytest.raises(ValueError, match="cannot join the statistics"):
        normalise(device.shard(np.ones((6, 2, 3))))
