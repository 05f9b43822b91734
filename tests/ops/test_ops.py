"""Every built-in op, and every public composite, under check_op. A new op is tested by being declared."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autotape as at
from autotape.core.registry import OPS
from autotape.testing import (
    PROPERTY_NAMES,
    axes,
    broadcastable_shapes,
    check_gradients,
    check_op,
    indices,
    shapes,
    tensors,
)

# Ops that run graphs get their attributes from a trace, so they are checked through the composites below.
BUILT_IN = [name for name in at.registered_ops() if OPS[name].body is None]


@pytest.fixture
def depth(pytestconfig):
    """The options of check_op for a number of examples. A quick run keeps to order 1 and small inputs."""
    small = {"magnitudes": (1, 30), "properties": [name for name in PROPERTY_NAMES if "large" not in name]}
    return lambda n: (
        {"order": 1, "max_examples": n // 4, **small} if pytestconfig.option.quick else {"max_examples": n}
    )


@pytest.mark.parametrize("name", BUILT_IN)
def test_op(name, depth):
    check_op(name, **depth(8))


def inputs(*sizes, **options):
    return st.tuples(*[tensors(size, **options) for size in sizes])


def broadcasting(count, **options):
    return broadcastable_shapes(count).flatmap(lambda group: inputs(*group, **options))


FILLED = shapes(min_dims=1, min_side=1)
WITH_AXIS = FILLED.flatmap(lambda shape: st.tuples(tensors(shape), axes(len(shape))))
MASK = np.array([[True, False, True], [True, True, False]])

# Written with NumPy's functions wherever they exist, so that NumPy's result is checked too.
COMPOSITES = {
    "array": (lambda x, y: at.array([[x, y], [y, 2.0]]), inputs((), ())),
    "array_split": (lambda x: np.array_split(x, 3, axis=1), inputs((2, 4))),
    "broadcast_arrays": (np.broadcast_arrays, broadcasting(2)),
    "clip": (np.clip, broadcasting(3)),
    "concatenate_flat": (lambda x, y: np.concatenate([x, y], axis=None), inputs((2, 2), (3,))),
    "cond": (lambda x, y: at.cond(x.sum() > y, np.multiply, np.hypot, x, y), inputs(2, ())),
    "cross_entropy": (at.nn.cross_entropy, st.tuples(tensors((3, 4)), tensors(3, domain=range(4)))),
    "divmod": (np.divmod, broadcasting(2, domain=(0, 9))),
    "dot": (np.dot, inputs((2, 3), (2, 3, 2)) | inputs((2, 3), (3,)) | inputs((), (2,))),
    "expand_dims": (lambda x: np.expand_dims(x, (0, -1)), inputs(None)),
    "function": (at.function(lambda x, w: np.tanh(x @ w).sum(0)), inputs((2, 3), (3, 2))),
    "full": (lambda x: at.full((2, 3), x), inputs(()) | inputs(3)),
    "gelu": (at.nn.gelu, None),
    "gelu_approximate": (lambda x: at.nn.gelu(x, approximate=True), None),
    "linspace": (lambda start, stop: np.linspace(start, stop, 4), broadcasting(2)),
    "log_softmax": (at.nn.log_softmax, WITH_AXIS),
    "logsumexp": (at.logsumexp, WITH_AXIS),
    "logsumexp_of_nothing": (lambda x: np.exp(at.logsumexp(x, 1)), inputs((2, 0))),
    "max": (np.max, WITH_AXIS),
    "max_where": (lambda x: np.max(x, 1, initial=0.5, where=MASK), inputs((2, 3))),
    "mean": (np.mean, WITH_AXIS),
    "mean_where": (lambda x: np.mean(x, 0, where=MASK), inputs((2, 3))),
    "min": (np.min, WITH_AXIS),
    "moveaxis": (lambda x: np.moveaxis(x, 0, -1), inputs(FILLED)),
    "power_of_any_base": (lambda x: (x**0, x**1, x**2, x**3), None),
    "prod": (np.prod, WITH_AXIS),
    "prod_where": (lambda x: np.prod(x, 1, initial=2, where=MASK), inputs((2, 3))),
    "ravel": (np.ravel, inputs(None)),
    "reshape_fortran": (lambda x: np.reshape(x, (3, -1), order="F"), inputs((2, 3))),
    "scan": (lambda c, xs: at.scan(lambda c, x: (np.sin(c) * x, c + x), c, xs), inputs(2, (3, 2))),
    "silu": (at.nn.silu, None),
    "softmax": (at.nn.softmax, WITH_AXIS),
    "split": (lambda x: np.split(x, [1, 3]), inputs((4, 2))),
    "squeeze": (np.squeeze, inputs(None)),
    "std": (np.std, WITH_AXIS),
    "sum": (np.sum, WITH_AXIS),
    "sum_where": (lambda x: np.sum(x, 1, initial=2, where=MASK), inputs((2, 3))),
    "swapaxes": (lambda x: np.swapaxes(x, 0, -1), inputs(FILLED)),
    "take": (lambda x, i: np.take(x, i, axis=1), st.tuples(tensors((2, 3)), tensors(domain=range(-3, 3)))),
    "take_along_axis": (
        lambda x, i: np.take_along_axis(x, i, axis=1),
        st.tuples(tensors((2, 3)), tensors((2, 4), domain=range(3)).map(np.asarray)),
    ),
    "var": (np.var, WITH_AXIS),
    "var_ddof": (lambda x: np.var(x, 1, ddof=1, keepdims=True), inputs((2, 3))),
    "where": (lambda x, y: np.where(x > 0, np.sqrt(x), y), broadcasting(2)),
    "while_loop": (
        lambda x, y: at.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, np.sin(s[1]) * y), (0, x))[1],
        inputs(2, 2),
    ),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_composite(name, depth):
    check_op(*COMPOSITES[name], **depth(15))


@pytest.mark.parametrize("name", ["var", "std", "clip"])
def test_composite_with_free_shapes(name, depth):
    """Without a strategy, the check also grows the inputs."""
    f = (lambda x, high: np.clip(x, -1, high)) if name == "clip" else getattr(np, name)
    check_op(f, **depth(4))


INDEXED = shapes().flatmap(lambda shape: st.tuples(tensors(shape), indices(shape)))


def test_indexing(depth):
    check_op(lambda x, index: x[index], INDEXED, **depth(60))


def test_item_assignment(depth):
    def assign(x, index, values):
        result = x.copy()
        result[index] = values
        return result * result

    def with_values(pair):
        return st.tuples(*map(st.just, pair), tensors(pair[0].numpy()[pair[1]].shape) | tensors(()))

    check_op(assign, INDEXED.flatmap(with_values), **depth(60))


COMPLEX = """absolute add arccos arccosh arcsin arcsinh arctan arctanh conjugate cos cosh divide exp exp2
    expm1 imag log log10 log1p log2 matmul mean multiply negative power prod real reciprocal sign sin sinh
    sqrt square std subtract sum tan tanh var"""


@pytest.mark.parametrize("name", COMPLEX.split())
def test_complex_gradient(name):
    rng = np.random.default_rng(0)
    z, w = rng.normal(size=(2, 3, 3)) + 1j * rng.normal(size=(2, 3, 3))
    if name in OPS and len(OPS[name].inputs) == 2:
        for pair in ((z, w), (z, abs(w)), (abs(z), w)):
            check_gradients(getattr(at, name), *pair)
    else:
        check_gradients(getattr(at, name), z)


@given(st.sampled_from(["sin", "tanh", "sigmoid", "log", "arcsin"]), st.data())
def test_fourth_derivative(name, data):
    x = data.draw(tensors(3, domain=name))
    check_gradients(getattr(at, name, at.nn.sigmoid), x, order=4)
