"""A compiled or batched function does what the function does, or says that it cannot."""

import gc
import tracemalloc
import weakref

import numpy as np
import pandas
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape.errors import TraceError

X = np.arange(24.0).reshape(2, 3, 4)


def writing(make, cut=lambda y: y.reshape(-1)):
    def f(x):
        y = make(x)
        flat = cut(y)
        flat[1] = 99
        y[0, 0] = -1
        return y, flat

    return f


KNOWN_ORDER = [
    writing(lambda x: x * 2),
    writing(lambda x: x.T.copy()),
    writing(lambda x: x @ x.T),
    writing(lambda x: np.tanh(x[:, ::2]), np.ravel),
    writing(lambda x: x * 2, lambda y: y.T.reshape(-1)),
    writing(lambda x: x.T * 2, lambda y: y.reshape(2, 2, 3)),
    writing(lambda x: x.T * 2, lambda y: y.flatten()),
]
UNKNOWN_ORDER = [
    writing(lambda x: x.T * 2),
    writing(lambda x: np.pad(x.T, 1)),
    writing(lambda x: np.roll(x.T, 1, 0)),
    writing(lambda x: np.zeros_like(x.T)),
    writing(lambda x: np.copy(x.T), np.ravel),
    writing(lambda x: np.exp(x.T / 9), lambda y: y.T.reshape(-1)),
]


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b)


@pytest.mark.parametrize("f", KNOWN_ORDER)
def test_a_write_after_a_reshape(f):
    assert_same(at.function(f)(X[0]), f(X[0]))
    assert_same(at.vmap(f)(X), map(np.stack, zip(*map(f, X), strict=True)))


@pytest.mark.parametrize("f", UNKNOWN_ORDER)
def test_a_write_that_depends_on_an_unknown_memory_order(f):
    assert_same(f(at.tensor(X[0])), f(X[0]))
    compiled = at.function(f)
    with pytest.warns(RuntimeWarning, match="runs uncompiled") as warned:
        for _ in range(2):
            assert_same(compiled(X[0]), f(X[0]))
    assert len(warned) == 1
    with pytest.raises(TraceError, match=r"\.copy\(\)"):
        at.vmap(f)(X)


def test_an_argument_in_another_memory_order():
    f, fortran = KNOWN_ORDER[0], np.asfortranarray(X[0])
    compiled = at.function(f)
    for _ in range(3):
        compiled(X[0])
    with pytest.warns(RuntimeWarning, match="C order"):
        assert_same(compiled(fortran), f(fortran))
    with pytest.raises(TraceError):
        at.vmap(f)(np.asfortranarray(X))


def counted(s):
    flag = s > 0
    flag += s > 1
    return flag


@pytest.mark.parametrize(
    "f",
    [
        lambda s: (s > 0) + (s > 1),
        lambda s: sum([s > 0, s == 2, s != 2, s <= 5]),
        lambda s: (s > 0) - (s > 3),
        lambda s: -(s > 0),
        lambda s: ((s > 0) & (s < 3)) + ((s > 5) | True),
        lambda s: 0.1 ** ((s > 0) + (s > 1)),
        lambda s: (s > 0) * s,
        counted,
        lambda s: 2 ** (100 * (s > 0)) / 1e30,
        lambda s: (1 + (s > 0)) ** -1,
        lambda s: round(s, 1) + divmod(s, 2)[0] + s.real,
    ],
)
def test_python_numbers_stay_python_numbers(f):
    def scaled(x, s):
        return x * f(s)

    assert_allclose(
        at.function(scaled)(np.ones(2, "f"), 2.0), scaled(np.ones(2, "f"), 2.0), 1e-6, strict=True
    )


def test_the_complement_of_a_python_bool_is_pythons():
    assert at.function(lambda s: ~(s > 0))(1.0) == -2


def test_keys_that_are_equal_but_of_other_types():
    def f(table):
        return {type(key).__name__: x * 2 for key, x in table.items()}

    compiled = at.function(f)
    for key in (1, True, 1.0, 1, True):
        assert list(compiled({key: np.ones(1)})) == [type(key).__name__]


SERIES = pandas.Series([1.0, np.nan, 2.0, 4.0], index=[3, 2, 1, 0])
FRAME = pandas.DataFrame(np.arange(8.0).reshape(4, 2), columns=["a", "b"])
with pytest.warns(PendingDeprecationWarning):
    MATRIX = np.matrix([[1.0, 2.0], [3.0, 4.0]])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    ("f", "table"),
    [
        (lambda w, s: w * s.std(), SERIES),
        (lambda w, s: w * np.sum(s), SERIES),
        (lambda w, s: w * s[0], SERIES),
        (lambda w, s: (w[0] * np.exp(s) + 1).mean(), SERIES),
        (lambda w, s: (s - np.tile(w, 2)).var(), SERIES),
        (lambda w, x: w * x.a.sum(), FRAME),
        (lambda w, x: w * x.max(), FRAME),
        (lambda w, m: m * w[:, None], MATRIX),
        (lambda w, m: m**2 + w, MATRIX),
    ],
)
def test_a_table_keeps_its_own_rules(f, table):
    w = np.array([1.0, 2.0])
    with pytest.warns(RuntimeWarning, match=type(table).__name__):
        assert_allclose(at.function(f)(w, table), f(w, table))


def test_a_number_times_a_table_is_a_table():
    with pytest.warns(RuntimeWarning, match="Series"):
        assert at.function(lambda w, s: np.sum(w * s))(2.0, SERIES) == 14


def test_a_table_that_is_only_data_is_compiled():
    w = at.Variable([1.0, 2.0])
    loss = at.function(lambda x, y: np.mean((at.matmul(x / 2, w) - y) ** 2))
    for y in (FRAME.a, FRAME.b):
        assert_allclose(loss(FRAME, y), np.mean((FRAME.to_numpy() / 2 @ [1, 2] - y) ** 2))
    assert "1 trace" in repr(loss)


def test_a_matrix_times_a_tensor_is_refused():
    for product in (lambda t: MATRIX * t, lambda t: t * MATRIX):
        with pytest.raises(TypeError, match="Write @"):
            product(at.ones((2, 2)))


def test_minimize_finds_scipys_optimum_or_raises():
    def f(p, s):
        return (p[0] - s.std()) ** 2

    assert_allclose(
        at.minimize(f, [0.0], args=(SERIES,)).x, scipy.optimize.minimize(f, [0.0], SERIES).x, 1e-5
    )
    with pytest.raises(ValueError, match="rules of a Series"):
        at.minimize(lambda p, s: ((s * p[0]).std() - 1) ** 2, [3.0], args=(SERIES.dropna(),))
    with pytest.raises(ValueError, match="rules of a Series"):
        at.curve_fit(lambda x, a: a * x.std() + 0 * x, SERIES.dropna(), np.ones(3), [1.0])


@pytest.mark.parametrize(
    ("draw", "good", "bad"),
    [
        (lambda rng, p: rng.choice(2, p=p), [0.5, 0.5], [np.nan, 0.5]),
        (lambda rng, p: rng.choice(2, p=p), [0.5, 0.5], [0.7, 0.5]),
        (lambda rng, p: rng.choice(2, 2, False, p), [0.5, 0.5], [1.0, 0.0]),
        (lambda rng, s: rng.normal(0, s), [1.0], [-1.0]),
        (lambda rng, high: rng.uniform(0, high), [1.0], [-1.0]),
        (lambda rng, high: rng.integers(high), [1], [0]),
        (lambda rng, high: rng.integers(high, dtype=np.int8), [1], [300]),
    ],
)
def test_traced_parameters_of_a_draw_are_checked(draw, good, bad):
    rng = at.random.Generator(0)
    compiled = at.function(lambda x: draw(rng, x))
    compiled(np.array(good))
    state = rng.__getstate__()
    with pytest.raises(ValueError):
        compiled(np.array(bad))
    assert rng.__getstate__() == state


def written(x, i):
    y = x.copy()
    y[i] = 1


@pytest.mark.parametrize("unused", [at.take, written, lambda x, i: at.nn.cross_entropy(x[None], i)])
@pytest.mark.parametrize("place", ["plain", "branch", "loop"])
def test_an_unused_bad_index_raises(unused, place):
    def f(x, i):
        def body(*_):
            unused(x, i)
            return None, None

        runs = {
            "branch": lambda: at.cond(x[0] > 0, body, body),
            "loop": lambda: at.scan(body, None, length=2),
        }
        runs.get(place, body)()
        return x * 2

    compiled = at.function(f)
    assert compiled(np.ones(2), np.array([1])).tolist() == [2, 2]
    with pytest.raises(IndexError):
        compiled(np.ones(2), np.array([9]))


class Negative(Exception):
    def __init__(self, what, where):
        super().__init__(f"{what} in {where}")


def refuse(x):
    raise Negative("a negative number", "the root")


@pytest.mark.parametrize(
    "wrap", [lambda f: f, at.function, lambda f: lambda x: at.vmap(f)(np.array([1.0, x]))[1]]
)
def test_a_branch_raises_only_when_it_is_taken(wrap):
    for root in (lambda x: at.cond(x < 0, refuse, np.sqrt, x), lambda x: at.cond(x > 0, np.sqrt, refuse, x)):
        slope = wrap(at.grad(root))
        assert slope(4.0) == 0.25
        with pytest.raises(Negative, match="a negative number in the root"):
            slope(-1.0)


NOISE = np.random.default_rng(0)
noisy = at.define_op("test_fidelity.noisy")(lambda x: x * (NOISE.random(x.shape) < 0.5))
at.register_gradient("test_fidelity.noisy")(lambda g, x, out: g * out / x)


def in_loop(x):
    return at.scan(lambda total, _: (total + noisy(x).sum(), None), 0.0, length=1)[0]


@pytest.mark.parametrize("size", [1, 63, 64])
@pytest.mark.parametrize(
    "gradient",
    [
        at.grad(at.function(lambda x: noisy(x).sum())),
        at.function(at.grad(in_loop)),
        at.function(at.grad(lambda x: at.cond(x[0] > 0, in_loop, np.sum, x))),
        at.function(at.grad(at.recompute_grad(lambda x: noisy(x).sum()))),
    ],
)
def test_a_random_op_is_not_run_again_for_its_gradient(gradient, size):
    with pytest.raises(at.GradientError, match="different results for the same inputs"):
        gradient(np.ones(size))


def test_a_random_op_that_runs_once_has_its_gradient():
    value, gradient = at.function(at.value_and_grad(lambda x: noisy(x).sum()))(np.ones(100))
    assert value == gradient.sum()


@pytest.mark.slow
def test_a_random_elementwise_op_is_not_compiled():
    jitter = at.define_op("test_fidelity.jitter", elementwise=True)(lambda x: x * np.random.rand())
    compiled = at.function(jitter)
    with pytest.warns(RuntimeWarning, match="draws random numbers"):
        first = compiled(np.ones(3))
    assert not np.array_equal(first, compiled(np.ones(3)))


@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize(
    ("move", "axis"),
    [
        (lambda x: x.transpose(1, 0, 2), 1),
        (lambda x: np.tanh(x.T), 2),
        (lambda x: np.stack([x[:, 0], x[:, 1]]) @ np.ones((3, 3)), 1),
        (lambda x: x[None].sum(2), 1),
        (lambda x: x.reshape(1, -1, 3), 1),
        (lambda x: at.scan(lambda _, row: (None, row * 2), None, x.swapaxes(0, 1))[1], 1),
    ],
)
@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_dropout_on_replicas_is_that_of_one_process(move, axis, uneven, wrap):
    device, x = at.ParallelDevice(2), np.ones((6 + uneven, 3, 3))
    whole, sharded = at.nn.Dropout(0.5, rng=0), at.nn.Dropout(0.5, rng=0)
    parts = device.unpack(wrap(lambda x: sharded(move(x)))(device.shard(x, uneven)))
    assert_array_equal(np.concatenate(parts, axis), whole(move(x)))


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_a_draw_of_the_length_of_a_shard(wrap):
    device, rng = at.ParallelDevice(2), at.random.Generator(0)
    noise = wrap(lambda x: x + rng.normal(size=(np.shape(x)[0], 1)))(device.shard(np.zeros((10, 1))))
    assert_allclose(np.concatenate(device.unpack(noise)), at.random.Generator(0).normal(size=(10, 1)))
    with pytest.raises(at.AutotapeError, match=r"x.shape\[0\] for len"):
        wrap(lambda x: x + rng.normal(size=(len(x), 1)))(device.shard(np.zeros((10, 1))))


def in_scan(v):
    return at.scan(lambda total, _: (total + v.sum(), None), 0.0, length=2)[0]


@pytest.mark.parametrize("f", [lambda v: v * 2, lambda v: v.assign_add(1).sum(), in_scan])
def test_a_variable_that_was_an_argument_is_free_to_go(f):
    compiled, variable = at.function(f), at.Variable(np.ones(3))
    compiled(variable)
    with at.GradientTape() as tape:
        compiled(variable)
    assert all(each is variable for each in tape.watched_variables())
    reference = weakref.ref(variable)
    del variable, tape
    gc.collect()
    assert reference() is None
    assert "0 trace" in repr(compiled)


@pytest.mark.parametrize("size", [2**14, 2**14 + 1, 2**21])
def test_a_compiled_argmax_needs_little_memory(size):
    x = np.random.default_rng(0).random(size, np.float32)
    at.function(np.argmax)(x[:9])
    tracemalloc.start()
    found = at.function(np.argmax)(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == x.argmax()
    assert peak < 2**21
