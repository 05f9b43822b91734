"""Joining, splitting, padding, diagonals and triangles, against NumPy and under check_op."""

import itertools

import numpy as np
import pytest
from hypothesis import strategies as st

import autotape as at
from autotape.testing import check_gradients, check_op, tensors

SHAPES = [(), (1,), (4,), (0,), (2, 3), (3, 1), (0, 2), (3, 3), (2, 4, 2), (2, 0, 3)]
DTYPES = [np.float64, np.float32, np.complex64, np.int16, np.bool]
AXES = [None, 0, 1, -1]
ERRORS = (ValueError, IndexError, TypeError)


def sample(shape, dtype=float, seed=0):
    real, imaginary = np.random.default_rng(seed).integers(-20, 20, (2, *shape))
    return np.array(
        real > 0 if dtype is np.bool else real + 1j * imaginary if dtype is np.complex64 else real, dtype
    )


def agrees(f, *arrays):
    """Whether NumPy gave a result. Ours must be the same one, or an error of the same class."""
    given = list(map(at.tensor, arrays))
    try:
        want = f(*arrays)
    except ERRORS as error:
        with pytest.raises(tuple(kind for kind in ERRORS if isinstance(error, kind))):
            f(*given)
        return False
    got = f(*given)
    pairs = zip(got, want, strict=True) if isinstance(want, list | tuple) else [(got, want)]
    for ours, theirs in pairs:
        assert isinstance(ours, at.Tensor)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours.numpy(), theirs, rtol=1e-6, atol=1e-5 * (theirs.dtype.kind in "fc"))
        if theirs.ndim and theirs.size:
            is_view = ours._view is not None or any(ours is x for x in given)
            assert is_view == any(np.shares_memory(theirs, x) for x in arrays) or not all(
                map(np.ndim, arrays)
            )
    return True


def grid(*options):
    return list(itertools.product(*options))


PLACES = [0, -1, 7, [1], [2, 0, 2], [], slice(None, None, 2), np.array([True, False, True])]
# The arguments that follow the array.
OPTIONS = {
    "append": grid([2.5, np.ones((1, 3), np.float32)], AXES),
    "atleast_1d": [()],
    "atleast_2d": [()],
    "atleast_3d": [()],
    "delete": grid(PLACES, AXES),
    "diag": grid([0, 1, -2, 5]),
    "diagflat": grid([0, -1]),
    "diagonal": grid([0, 1, -1, 4], [0, -1], [1, 0]),
    "dsplit": grid([2, [1]]),
    "flip": grid([*AXES, (0, 1), ()]),
    "fliplr": [()],
    "flipud": [()],
    "hsplit": grid([2, [1, 3]]),
    "insert": grid(PLACES, [1.5, [7, 8, 9], [[7], [8]]], AXES),
    "matrix_transpose": [()],
    "repeat": grid([0, 2, [3], [2, 0, 1]], AXES),
    "roll": grid([0, 1, -7, (1, 2)], [*AXES, (0, 1), (0, 0)]),
    "rollaxis": grid([0, 1, -1], [0, 2, 3, -1, -4]),
    "rot90": grid([0, 1, 2, -1], [(0, 1), (-1, 0), (1, 1)]),
    "tile": grid([0, 2, (), (2, 1), (1, 0, 2, 2)]),
    "trace": grid([0, -1], [0], [1, 2], [None, np.complex128]),
    "tril": grid([0, 1, -2]),
    "triu": grid([0, 1, -2]),
    "unstack": [()],
    "vsplit": grid([2, [1]]),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_one_array_matches_numpy(name):
    cases = zip(grid(SHAPES, OPTIONS[name]), itertools.cycle(DTYPES[:4] + DTYPES[2:]))
    function = getattr(np, name)
    assert sum(agrees(lambda x, o=o: function(x, *o), sample(shape, dtype)) for (shape, o), dtype in cases)


JOINS = {
    "atleast_3d": np.atleast_3d,
    "block_row": lambda x, y: np.block([x, y, x]),
    "block": lambda x, y: np.block([[x, y], [y, x]]),
    "block_deep": lambda x, y: np.block([[[x]], [[y]]]),
    "column_stack": lambda x, y: np.column_stack((x, y)),
    "dstack": lambda x, y: np.dstack((x, y)),
    "hstack": lambda x, y: np.hstack((x, y), dtype=np.float32),
    "meshgrid": lambda x, y: np.meshgrid(x, y, x),
    "meshgrid_sparse": lambda x, y: np.meshgrid(x, y, indexing="ij", sparse=True, copy=False),
    "select": lambda x, y: np.select([x > 3, y < 0, x > 0], [x, 2.5, y], -1),
    "vstack": lambda x, y: np.vstack((x, y)),
}


@pytest.mark.parametrize("name", JOINS)
def test_two_arrays_match_numpy(name):
    pairs = grid(SHAPES, SHAPES)
    assert sum(agrees(JOINS[name], sample(a, np.float32), sample(b, np.int16, 1)) for a, b in pairs)


MODES = [
    ("constant", {}),
    ("constant", {"constant_values": (1.5, -2)}),
    ("edge", {}),
    ("linear_ramp", {}),
    ("linear_ramp", {"end_values": (5, -3)}),
    *[(mode, {}) for mode in ("maximum", "minimum", "mean", "median", "wrap")],
    *[(mode, {"stat_length": (2, 9)}) for mode in ("maximum", "mean", "median")],
    *[(mode, {"reflect_type": kind}) for mode in ("reflect", "symmetric") for kind in ("even", "odd")],
]


@pytest.mark.parametrize(("mode", "options"), MODES)
def test_pad_matches_numpy(mode, options):
    widths = [0, 1, (2, 0), (13, 7), ((0, 0), (3, 5)), -1, 1.5]
    for shape, width, dtype in grid(SHAPES[1:], widths, [np.float32, np.int16]):
        agrees(lambda x, width=width: np.pad(x, width, mode, **options), sample(shape, dtype))
    check_gradients(
        lambda x: np.pad(x, (7, 2), mode, **options), np.random.default_rng(0).normal(size=(2, 3))
    )


def test_pad_by_axis_and_empty():
    x = sample((2, 3))
    np.testing.assert_array_equal(at.pad(x, {-1: (1, 2)}, "empty"), np.pad(x, ((0, 0), (1, 2))))


COMPOSITES = {
    "atleast": (lambda x: (np.atleast_1d(x), np.atleast_2d(x), np.atleast_3d(x)), ()),
    "joins": (
        lambda x, y: [f([x, y]) for f in (np.hstack, np.vstack, np.dstack, np.column_stack, np.block)],
        (2,),
        (2,),
    ),
    "splits": (lambda x: (np.hsplit(x, 2), np.vsplit(x, [1]), np.dsplit(x, 1), np.unstack(x)), (2, 2, 1)),
    "edits": (
        lambda x, y: (np.append(x, y), np.delete(x, 1, 1), np.insert(x, [3, 0, 1], y, 1)),
        (2, 3),
        (3,),
    ),
    "flips": (
        lambda x: (np.flip(x), np.fliplr(x), np.flipud(x), np.rot90(x), np.matrix_transpose(x)),
        (2, 3),
    ),
    "rolls": (lambda x: (np.roll(x, 2), np.roll(x, (1, -1), (0, 1)), np.rollaxis(x, 1)), (2, 3)),
    "repeats": (lambda x: (np.repeat(x, 2, 0), np.repeat(x, [0, 3, 1], 1), np.tile(x, (2, 1, 2))), (2, 3)),
    "no_repeats": (lambda x: x.sum() + np.repeat(x, 0).sum() + np.tile(x, 0).sum(), (2,)),
    "meshgrid": (np.meshgrid, (2,), (3,)),
    "select": (lambda x, y: np.select([x > 1, x < -1], [np.log(x), y], x), (4,), ()),
    "pad_constant": (lambda x, c: np.pad(x, (1, 2), constant_values=c), (2, 1), (2,)),
    "pad_ramp": (lambda x, c: np.pad(x, (3, 2), "linear_ramp", end_values=c), (2,), ()),
    "pad_periodic": (lambda x: [np.pad(x, (1, 5), mode) for mode in ("wrap", "reflect", "symmetric")], (3,)),
    "pad_statistics": (lambda x: [np.pad(x, 2, mode) for mode in ("edge", "mean", "maximum")], (3,)),
    "diagonals": (lambda x: (np.diag(x[0], 1), np.diagflat(x[0], -1), np.trace(x, 0, 2, 0)), (2, 2, 3)),
    "triangles": (lambda x: (np.tril(x), np.triu(x, 1)), (2, 2, 3)),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_composite(name):
    f, *shapes = COMPOSITES[name]
    with np.errstate(all="ignore"):
        check_op(f, st.tuples(*map(tensors, shapes)), max_examples=3)


def test_tri():
    np.testing.assert_array_equal(at.tri(3, 4, -1, np.int8), np.tri(3, 4, -1, np.int8), strict=True)


def test_fill_diagonal():
    def filled(x, values, wrap):
        x = x.copy()
        np.fill_diagonal(x, values, wrap)
        return x

    for shape, count, wrap in grid(
        [(3, 3), (7, 2), (2, 4), (2, 2, 2), (2, 3, 2), (3,)], [0, 1, 2, 9], [False, True]
    ):
        agrees(lambda x, v, wrap=wrap: filled(x, v, wrap), sample(shape), sample((count,), seed=1))
    check_op(lambda x, v: filled(x, v, True), st.tuples(tensors((5, 2)), tensors(3)), max_examples=3)


def test_diagonal_is_a_read_only_view():
    x = at.zeros((3, 4))
    view = np.diagonal(x.T[1:], 1)
    x += np.arange(12).reshape(3, 4)
    assert view.tolist() == [5, 10]
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 1


def test_results_do_not_alias_the_callers_array():
    x = np.ones((2, 2))
    results = [f(x) for f in (at.atleast_1d, at.block, at.diagonal, at.flip)]
    results += [at.roll(x, 0), at.pad(x, 0), at.tile(x, 1), at.repeat(x, 1), at.einsum("ij", x)]
    x[...] = 0
    assert all(result.all() for result in results)


def test_roll_by_a_batched_shift():
    x, shifts = sample((2, 3)), np.array([-4, 0, 1])
    got = at.vmap(lambda shift: at.roll(x, shift, 1))(shifts)
    np.testing.assert_array_equal(got, [np.roll(x, shift, 1) for shift in shifts])


def test_entries_that_are_left_out_cannot_spoil_the_gradient():
    x = np.array([[4.0, -1.0], [0.0, 1.0]])
    with np.errstate(all="ignore"):
        for keep in (np.diagonal, lambda m: np.triu(np.tril(m)), lambda m: np.repeat(m, [1, 0, 0, 1])):
            got = at.grad(lambda x, keep=keep: keep(np.sqrt(x)).sum())(x)
            np.testing.assert_array_equal(got, [[0.25, 0], [0, 0.5]])


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda x: at.block([x, [x]]), ValueError, "depth"),
        (lambda x: at.block([(x, x)]), TypeError, "tuples"),
        (lambda x: at.block([]), ValueError, "empty"),
        (lambda x: at.repeat(x, -1), ValueError, "negative"),
        (lambda x: at.function(at.repeat).trace(x, at.array([1, 2])), TypeError, "depends on data"),
        (lambda x: at.select([x], [x]), TypeError, "boolean"),
        (lambda x: at.meshgrid(x, indexing="yx"), ValueError, "indexing"),
        (lambda x: at.pad(x, 1, "mirror"), ValueError, "mirror"),
        (lambda x: at.pad(x, 1, print), NotImplementedError, "mode"),
        (lambda x: at.pad(x, 1, "edge", end_values=1), ValueError, "end_values"),
    ],
)
def test_refusals(call, kind, words):
    with pytest.raises(kind, match=words) as caught:
        call(at.ones(2))
    assert isinstance(caught.value, at.AutotapeError)
