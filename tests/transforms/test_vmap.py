"""`at.vmap` gives what a loop over the examples gives."""

import collections
import dataclasses
import itertools

import numpy as np
import pytest
import scipy.linalg
from function_support import assert_same, registry_restored  # noqa: F401
from transform_support import MODES, WRAPPED, WRAPPERS, cases, looped, normal, with_rule

import autotape as at

XS = normal(4, 3)


def assert_batches(f, *args, in_axes=0, mode=lambda f: f):
    """Values, and gradients by the first argument with the tape outside and inside."""
    assert_same(mode(at.vmap(f, in_axes))(*args), looped(f, in_axes)(*args))

    def total(g):
        return at.grad(lambda *args: np.sum(np.sin(g(*args))))

    assert_same(mode(total(at.vmap(f, in_axes)))(*args), total(looped(f, in_axes))(*args))
    assert_same(mode(at.vmap(total(f), in_axes))(*args), looped(total(f), in_axes)(*args))


def written(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def added(x, index, value):
    x = x.copy()
    x[index] += value
    return x


@cases(
    "f",
    {
        "broadcast": lambda x: x[0] * x[:, :1] + x[1, 2] + np.ones((2, 1, 1)),
        "reductions": lambda x: x.sum(0) * x.max() + x.prod(-1, keepdims=True) - x.std(0) + x.min((0, 1)),
        "reduction of a scalar": lambda x: x[0, 0].sum() + x[1, 1].max() + x.sum(()),
        "positions": lambda x: x * x.argmax() + x.argmin(0) + np.argsort(x, -1),
        "shapes": lambda x: np.broadcast_to(x.T.reshape(-1, 1, 2), (2, 6, 3, 2)).swapaxes(0, -1),
        "slices": lambda x: x[::-1, None, 1::2] + x[..., -1, None, None],
        "joins": lambda x: np.stack([np.concatenate([x, np.ones((1, 4))]), np.eye(4)], -1),
        "lists": lambda x: at.array([[x[0, 0], 1.0], [2.0, x[1, 1] ** 2]]),
        "softmax": lambda x: at.nn.softmax(x, 0) + at.nn.log_softmax(x) + at.logsumexp(x),
        "cross entropy": lambda x: at.nn.cross_entropy(x, np.array([0, 3, 1])) * x[0, 0],
        "shared mask": lambda x: x[np.array([True, False, True])],
        "write through a mask": lambda x: written(x, x > 0, 0.5),
        "write of a slice": lambda x: written(x, np.s_[1:, ::2], x[0, 0] ** 2),
        "write into zeros": lambda x: added(at.zeros((2, 4)), 1, x[0]),
        "constant": lambda x: np.ones(2),
    },
)
def test_ops_on_one_example(f):
    assert_batches(f, normal(2, 3, 4))


@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0), (-1, 0)], ids=str)
def test_products_of_every_rank(in_axes):
    for shapes in itertools.product([(3,), (2, 3), (2, 1, 3)], [(3,), (3, 2), (2, 3, 4), (5, 1, 3, 2)]):
        args = [
            normal(*shape) if axis is None else np.moveaxis(normal(2, *shape), 0, axis)
            for shape, axis in zip(shapes, in_axes, strict=True)
        ]
        assert_batches(np.matmul, *args, in_axes=in_axes)


@cases(
    "f",
    {
        "row": lambda x, i: x[i[0]],
        "repeated rows": lambda x, i: x[i],
        "last axis": lambda x, i: x[..., i],
        "separated": lambda x, i: x[i, :, i[0]],
        "outer": lambda x, i: x[:, i[:, None], [0, 2]],
        "take": lambda x, i: np.take(x, i, 1),
        "take_along_axis": lambda x, i: np.take_along_axis(x[0], i[:, None], 1),
        "assign": lambda x, i: written(x, i[0], x[1] ** 2),
        "assign repeatedly": lambda x, i: written(x, np.s_[:, i], x**2),
        "assign a constant": lambda x, i: written(x, (i, slice(None), i[0]), 7.0),
        "add": lambda x, i: added(x, (i, 0), x[0, 0]),
        "labels": lambda x, i: at.nn.cross_entropy(x[0], i % 3),
    },
)
@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0)], ids=str)
def test_batched_indices(f, in_axes):
    args = normal(2, 3, 3, 3), np.array([[-1, 0, 2], [1, 1, 0]])
    assert_batches(
        f, *[x[0] if axis is None else x for x, axis in zip(args, in_axes, strict=True)], in_axes=in_axes
    )


@MODES
def test_an_index_cannot_reach_into_the_next_example(mode):
    for f in (lambda x, i: x[i], lambda x, i: written(x, i, 0.0)):
        with pytest.raises(IndexError):
            mode(at.vmap(f))(XS, np.array([3, 0, 0, 0]))


def guarded_root(x):
    return at.cond(x[0] > 0, lambda x: np.sqrt(x[0]) * x, lambda x: np.log(-x[0]) + x, x)


def doubled_until_large(x):
    return at.while_loop(lambda x: np.sum(x**2) < 9, lambda x: 2 * x + 0.1 * np.sin(x), x)


@cases(
    "f",
    {
        "cond": guarded_root,
        "cond, all one way": lambda x: at.cond(x[0] > -99, np.sin, np.cos, x),
        "cond, shared": lambda x: at.cond(at.tensor(False), lambda: np.ones(3), lambda: x**2),
        "while_loop": doubled_until_large,
        "scan": lambda x: at.scan(lambda c, a: (c * a + 1, c), 0.5, x, reverse=True)[1],
        "scan, batch arrives late": lambda x: at.scan(
            lambda c, _: ((c[1], c[2], c[0] * x[0]), c[0]), (1.0, 2.0, 3.0), length=5
        )[1],
        "cond in scan": lambda x: at.scan(lambda c, _: (guarded_root(c), None), x, length=2)[0],
        "while_loop in cond": lambda x: at.cond(x[0] > 0, doubled_until_large, np.sin, x),
    },
)
def test_control_flow(f):
    assert_batches(f, XS * [[1], [-1], [0.1], [9]])


@pytest.mark.parametrize("f", [guarded_root, doubled_until_large])
def test_batched_predicates_compile_and_nest(f):
    assert_batches(f, XS, mode=at.function)
    assert_batches(at.vmap(f), normal(2, 2, 3))


def test_a_branch_that_is_not_taken_may_be_out_of_range():
    table = at.tensor([1.0, 2.0])
    f = at.vmap(lambda i: at.cond(i < 2, lambda: table[i], lambda: -table[0]))
    assert_same(f(np.array([5, 1, 0])), np.array([-1.0, 2, 1]))


def test_nested_vmaps_keep_their_axes_apart():
    ys = normal(4, 3, seed=1)
    assert_same(at.vmap(lambda x: at.vmap(lambda y: x @ y)(ys))(XS), XS @ ys.T)
    assert_same(at.vmap(lambda x: at.vmap(lambda y: x)(ys), out_axes=1)(XS), np.stack([XS] * 4))
    picks = np.array([2, 0, 0, 1])
    assert_same(at.vmap(at.vmap(lambda x, i: x[i], (None, 0)), (0, None))(XS, picks), XS[:, picks])
    assert_same(at.vmap(at.vmap(lambda x, i: x[i], (0, None)), (None, 0))(XS, picks), XS[:, picks].T)


@WRAPPED
def test_a_custom_gradient_sees_one_example(wrap):
    normalised = with_rule(lambda g: g / np.sqrt(np.sum(g**2)))
    assert_batches(wrap(lambda x: normalised(x) * x), XS)


@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0)], ids=str)
@pytest.mark.parametrize("style", ["positional", "keyword", "closure"])
def test_a_custom_gradient_with_a_limit_for_each_example(style, in_axes):
    clipped = at.custom_gradient(lambda x, limit: (x, lambda g: np.clip(g, -limit, limit)))
    f = {
        "positional": at.custom_gradient(lambda x, limit: (x, lambda g: (np.clip(g, -limit, limit), None))),
        "keyword": lambda x, limit: clipped(x, limit=limit),
        "closure": lambda x, limit: with_rule(lambda g: np.clip(g, -limit, limit))(x),
    }[style]
    args = XS, np.array([0.1, 0.2, 0.5, 2.0])
    assert_batches(
        f, *[x[0] if axis is None else x for x, axis in zip(args, in_axes, strict=True)], in_axes=in_axes
    )


@MODES
def test_an_opaque_op_runs_once_for_each_example(mode):
    @at.define_op("solved", shape=lambda a, b: [b, ((), b.dtype)])
    def solved(a, b):
        assert (a.shape, b.shape) == ((3, 3), (3,))
        return scipy.linalg.solve(a, b), b.sum()

    @at.register_gradient("solved")
    def solved_gradient(g, a, out):
        u = solved(a.T, g[0])[0]
        return -u[:, None] * out[0], u + g[1]

    for in_axes, a in [((0, 0), normal(4, 3, 3)), ((0, None), normal(3, 3))]:
        assert_batches(lambda b, a: np.add(*solved(a, b)), XS, a + 4 * np.eye(3), in_axes=in_axes, mode=mode)


def test_a_rule_that_calls_scipy_serves_a_tape_around_vmap():
    exponential = at.define_op("exponential")(lambda a: scipy.linalg.expm(a))
    at.register_gradient("exponential")(
        lambda g, a: scipy.linalg.expm_frechet(a.numpy().T, g.numpy(), compute_expm=False)
    )
    found, expected = (
        at.grad(lambda a, g=g: np.sum(g(exponential)(a) ** 2))(normal(2, 3, 3)) for g in (at.vmap, looped)
    )
    assert_same(found, expected)


@MODES
def test_per_example_gradients_of_a_module(mode):
    layer, labels = at.nn.Linear(3, 2, rng=0), np.array([0, 1, 1, 0])

    def gradients(x, label):
        with at.GradientTape() as tape:
            loss = at.nn.cross_entropy(np.tanh(layer(x[None])), label[None])
        return tape.gradient(loss, layer.trainable_variables)

    assert_same(mode(at.vmap(gradients))(XS, labels), looped(gradients)(XS, labels))


def test_a_variable_can_be_mapped_shared_and_closed_over():
    rows, w = at.Variable(XS), at.Variable([1.0, 2.0, 3.0])
    with at.GradientTape() as tape:
        y = at.vmap(lambda x, u: x * u * w, (0, None))(rows, w)
    assert_same(
        tape.gradient(y, [rows, w]), [np.tile([1.0, 4, 9], (4, 1)), 2 * XS.sum(0) * np.array([1, 2, 3])]
    )


@WRAPPED
def test_a_batched_value_cannot_be_assigned(wrap):
    total = at.Variable(np.zeros(3))

    def f(x):
        total.assign_add(x)
        return x

    with pytest.raises(at.AutotapeError, match="differs between examples"):
        at.vmap(wrap(f))(XS)
    assert_same(total.numpy(), np.zeros(3))


def test_writes_reach_neither_the_argument_nor_a_shared_tensor():
    def f(x, shared):
        shared[0] = x[0]
        return shared

    shared = at.zeros(3)
    with pytest.raises(at.AutotapeError, match="copy"):
        at.vmap(f, (0, None))(XS, shared)
    xs, ys = XS.copy(), np.zeros((4, 3))
    assert_same(at.vmap(f)(xs, ys), XS * [1, 0, 0])
    assert not ys.any() and not shared.any()


@pytest.mark.parametrize("wrap", ["plain", "function", "recompute_grad", "vmap", "scan"])
@MODES
def test_draws_differ_between_examples_and_calls(wrap, mode):
    rng = at.random.Generator(0)
    noisy = WRAPPERS[wrap](lambda x: x + rng.random(3))
    first = noisy(at.zeros(3))  # a trace from outside vmap must not be reused inside
    f = mode(at.vmap(at.vmap(noisy)))
    draws = [first, f(np.zeros((2, 4, 3))), f(np.zeros((2, 4, 3)))]
    assert len(np.unique(np.concatenate([np.ravel(draw) for draw in draws]))) == 51


@MODES
def test_examples_that_part_ways_never_share_a_draw(mode):
    rng = at.random.Generator(0)

    def chain(steps):
        def step(state):
            i, rows = state
            row = at.cond((i + steps) % 2 == 0, lambda: rng.random(3), lambda: np.append(rng.random(2), 0.0))
            return i + 1, np.where(np.arange(5)[:, None] == i, row, rows)

        return at.while_loop(lambda state: state[0] < steps, step, (0, np.zeros((5, 3))))[1], rng.random(2)

    f, steps = mode(at.vmap(chain)), np.array([5, 0, 2, 3])
    draws = np.concatenate([np.ravel(x) for x in (*f(steps), *f(steps), rng.random(9))])
    assert len(np.unique(draws[draws != 0])) == np.count_nonzero(draws) == 2 * (24 + 8) + 9


@MODES
@pytest.mark.parametrize(
    "outer", [lambda f: at.vmap(at.value_and_grad(f)), lambda f: lambda x: at.jvp(at.vmap(f), (x,), (x / x,))]
)
def test_derivatives_see_the_draws_of_a_loop_whose_length_differs(mode, outer):
    rng = at.random.Generator(0)

    def walk(x):
        return at.while_loop(lambda y: y < 9, lambda y: y * (1 + rng.random()), x)

    x = np.array([0.1, 1.0, 8.0, 10.0])
    value, slope = mode(outer(walk))(x)
    assert_same(np.asarray(slope), np.asarray(value) / x)


@WRAPPED
def test_the_gradient_sees_the_draws_of_the_forward_pass(wrap):
    rng = at.random.Generator(0)

    def drawn_before(x):
        scale = rng.random(3)
        return wrap(lambda x: x * scale)(x)

    for f in map(at.vmap, (drawn_before, at.recompute_grad(lambda x: x * rng.random(3)))):
        y, pullback = at.vjp(f, XS)
        assert_same(pullback(XS)[0], y)
        assert_same(*at.jvp(f, (XS,), (XS,)))


def test_each_example_gets_its_own_permutation():
    rng = at.random.Generator(0)
    shuffled = at.vmap(rng.permutation)(np.tile(np.arange(20), (5, 1)))
    assert len(np.unique(shuffled, axis=0)) == 5
    assert (np.sort(shuffled) == np.arange(20)).all()


@MODES
def test_an_empty_batch(mode):
    doubled = at.define_op("doubled")(lambda x: np.tile(x, 2))

    def f(x):
        gradient = at.grad(lambda x: np.sum(guarded_root(x) + doubled_until_large(x)))(x)
        return x.reshape(-1, 1), x[x.argmax()], x @ x, doubled(x), gradient

    found = mode(at.vmap(f))(np.zeros((0, 3)))
    assert [y.shape for y in found] == [(0, 3, 1), (0,), (0,), (0, 6), (0, 3)]


def test_trees_and_their_axes():
    Pair = collections.namedtuple("Pair", "left right")
    Box = dataclasses.make_dataclass("Box", ["item", "scale"])

    def f(tree, box, *, shift):
        return {"z": Pair(tree["b"] + tree["a"] + shift, tree["a"]), "y": [box.item * box.scale, None]}

    batched = at.vmap(f, ({"a": None, "b": -1}, Box(0, None)), {"y": 0, "z": Pair(1, None)})
    found = batched({"b": XS.T, "a": XS[0]}, Box(XS, 2.0), shift=XS[1])
    assert_same(found, {"z": Pair((XS + XS[0] + XS[1]).T, XS[0]), "y": [2 * XS, None]})
    assert list(found) == ["z", "y"]


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.int8, bool])
def test_dtypes_are_those_of_one_example(dtype):
    def f(x):
        return x * 2, x[0] + 0.5, x.sum(), abs(x).mean()

    assert_same(at.vmap(f)(XS.astype(dtype)), looped(f)(XS.astype(dtype)))


def test_numpy_in_numpy_out():
    same = at.vmap(lambda x: x)
    result = same(XS)
    assert type(result) is np.ndarray and result.flags.writeable and not np.shares_memory(result, XS)
    assert isinstance(same(at.tensor(XS)), at.Tensor)
    with at.GradientTape():
        assert isinstance(same(XS), at.Tensor)


@pytest.mark.parametrize(
    "options, args, message",
    [
        ({}, (XS, XS.T), "argument 0 has 4.*argument 1 has 3"),
        ({}, (XS, {"w": XS[:1]}), "argument 1.*w.* has 1"),
        ({}, (XS, 2.0), "argument 1.*in_axes=None"),
        ({"in_axes": (0, 2)}, (XS, XS), "argument 1.*axis 2"),
        ({"in_axes": (0,)}, (XS, XS), "in_axes"),
        ({"in_axes": (0, {"v": 0})}, (XS, {"w": XS}), "in_axes.*argument 1"),
        ({"in_axes": None}, (XS, XS), "no argument is mapped"),
        ({"out_axes": None}, (XS, XS), "out_axes"),
        ({"out_axes": 2}, (XS, XS), "out_axes"),
    ],
)
def test_a_mismatch_names_the_argument(options, args, message):
    with pytest.raises(ValueError, match=message) as caught:
        at.vmap(lambda x, y: x, **options)(*args)
    assert isinstance(caught.value, at.AutotapeError)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x if x[0] > 0 else -x,
        lambda x: x[x > 0],
        lambda x: float(x[0]),
        np.asarray,
        lambda x: x.numpy(),
    ],
)
def test_the_values_of_one_example_are_refused(f):
    with pytest.raises(at.AutotapeError, match=r"test_vmap\.py.*at\.where"):
        at.vmap(f)(XS)


def test_an_example_that_escapes_is_refused():
    kept = []
    at.vmap(lambda x: kept.append(x) or x)(XS)
    for use in (lambda: kept[0] + 1, lambda: at.vmap(lambda x: x + kept[0])(XS)):
        with pytest.raises(at.AutotapeError, match="escaped"):
            use()
    with pytest.raises(at.AutotapeError, match="escaped"):
        at.vmap(lambda x: kept[0])(XS)
