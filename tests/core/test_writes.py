"""In-place writes and views give NumPy's result or an error, and so do their gradients."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import autotape as at

START = np.arange(1.0, 13).reshape(2, 3, 2)
# These give a view, whatever the layout.
VIEWS = [
    "a[0] if a.ndim > 1 else a[:]",
    "a[::-1]",
    "a[..., ::2]",
    "a[..., -2:]",
    "a[None]",
    "a.T",
    "np.swapaxes(a, 0, -1)",
    "np.expand_dims(a, -1)",
    "np.array_split(a, 2)[0]",
    "a.copy()",
]
# Whether these give a view depends on the layout.
RESHAPES = ["a.reshape(-1)", "a.reshape(a.shape[::-1])", "a.reshape(-1, order='F')", "a.ravel()"]
COPIES = ["a * 2", "a.flatten()", "a[[0, -1]]"]
WRITES = [
    "a[0] = c",
    "a[..., -1] = c",
    "a[(0,) * a.ndim] += c",
    "a[[0, 0]] += c",
    "a[:] = a[::-1]",
    "a[::-1][0] = c",
    "a[np.arange(len(a)) % 2 == 0] = c",
    "a += c",
    "a *= -2",
    "a -= 2 * a[::-1]",
    "np.add(a, c, out=a)",
]


def programs(derivations):
    statements = st.sampled_from([f"made.append({d})" for d in derivations]) | st.sampled_from(WRITES)
    return st.lists(st.tuples(st.integers(0, 5), statements), min_size=2, max_size=10)


def execute(program, x, c):
    """Each step works on one of the arrays made so far, counted from the newest."""
    made = [x * 1]
    for age, statement in program:
        exec(statement, {"np": np, "made": made, "a": made[-1 - age % len(made)], "c": c})
    return made


def check_program(program):
    def loss(x, c):
        made = execute(program, x, c)
        return sum(np.sum(a * np.arange(1, a.size + 1).reshape(a.shape)) for a in made)

    found = execute(program, at.tensor(START), 100.0)
    for ours, expected in zip(found, execute(program, START, 100.0), strict=True):
        assert_array_equal(ours.numpy(), expected, strict=True)
    # The programs are linear, on whole numbers, so NumPy's values at unit inputs are the exact gradient.
    of_x, of_c = at.grad(loss, (0, 1))(START, 100.0)
    assert of_x.ravel().tolist() == [loss(unit.reshape(START.shape), 0.0) for unit in np.eye(START.size)]
    assert of_c == loss(0 * START, 1.0)


@settings(max_examples=5 * settings().max_examples)
@given(programs(VIEWS + COPIES))
def test_programs_of_views_and_writes(program):
    check_program(program)


@settings(max_examples=8 * settings().max_examples)
@given(programs(VIEWS + COPIES + RESHAPES * 2))
def test_programs_with_reshapes(program):
    with contextlib.suppress(at.AutotapeError):
        check_program(program)


SNIPPETS = {
    "chained": "a[0][1] = 50; b = a",
    "rows of a loop": "b = a\nfor row in a: row += 1",
    "slice read after a write": "b = a[1:]; a[1] = 50",
    "siblings": "b, c = a[0], a[:, 1]; c += 50",
    "swap of rows": "a[0], a[1] = a[1], a[0]; b = a",
    "swap of elements": "a[0, 0], a[1, 1] = a[1, 1], a[0, 0]; b = a",
    "flat view": "b = a.reshape(-1); b[4] = 50",
    "reshape that copies": "b = a.T.reshape(-1); a[0] = 50",
    "view of a reshape that copies": "b = a.T.reshape(2, 3); b[0][1] = 50",
    "slice of a reshape that copies": "c = a.T.reshape(-1); b = c[1:]; c[1] = 50",
    "ravel of a column": "b = a[:, 0].ravel(); b[0] = 50",
    "copy of a transposed result": "b = (a.T * 2).copy(); b.reshape(-1)[1] = 50",
    "transposed result written twice": "b = a.T * 2; c = b.T.reshape(-1); c[0] = 50; c[1] = 60",
    "real part written": "b = a.real; b[0] = 50",
    "imaginary part written": "b = a * 1j; b.imag[0] = 50",
    "real part read": "b = a.real; a[0] = 50",
    "through a 0-d view": "b = a[0, 0, ...]; b[...] = 50",
    "broadcast read after a write": "b = np.broadcast_to(a, (2, 2, 3)); a[0] = 50",
    "through a fancy index": "a[[0]][0] = 50; b = a",
    "split": "b = np.split(a, 3, axis=1)[1]; b *= 50",
    "ufunc.at": "np.add.at(a[0], [0, 0], 50); b = a",
    "matmul": "a @= np.arange(9.0).reshape(3, 3); b = a",
}


@pytest.mark.parametrize("snippet", SNIPPETS.values(), ids=SNIPPETS)
def test_numpys_result_or_an_error(snippet):
    expected = {"np": np, "a": np.arange(6.0).reshape(2, 3)}
    ours = {"np": np, "a": at.tensor(expected["a"])}
    exec(snippet, expected)
    with contextlib.suppress(at.AutotapeError):
        exec(snippet, ours)
        assert [ours[name].tolist() for name in "ab"] == [expected[name].tolist() for name in "ab"]


def test_every_reference_sees_a_write_and_the_dtype_stays():
    t = at.zeros(2, np.float32)
    holder = [t]
    t += np.ones(2)
    t[0] = np.float64(5)
    assert (holder[0].tolist(), holder[0].dtype) == ([5, 1], np.float32)


def test_a_0d_tensor_rebinds():
    t = earlier = at.tensor(1)
    t += 0.5
    assert (t.item(), earlier.item()) == (1.5, 1)


@pytest.mark.parametrize(
    ("statement", "builtin"),
    [
        ("t += 0.5", TypeError),
        ("t /= 2", TypeError),
        ("t += np.ones((2, 2), int)", ValueError),
        ("np.broadcast_to(t, (2, 2))[0] = 5", ValueError),
    ],
)
def test_a_write_that_numpy_refuses_changes_nothing(statement, builtin):
    t = at.tensor([1, 2])
    with pytest.raises(builtin):
        exec(statement, {"np": np, "t": t})
    assert t.tolist() == [1, 2]


def test_what_the_tape_saved_is_untouched():
    def f(x):
        h = np.exp(x)
        y = h * h
        h[0] = 100
        h *= 3
        return y.sum()

    assert at.grad(f)(np.zeros(2)).tolist() == [2, 2]


def test_a_recurrence_written_into_a_buffer():
    def power(x):
        buffer = at.ones(5)
        for i in range(4):
            buffer[i + 1] = buffer[i] * x
        return buffer[-1]

    assert (at.grad(power)(2.0), at.grad(at.grad(power))(2.0)) == (32, 48)


@pytest.mark.parametrize("statement", ["x[0] = 5", "x += 1", "x[:1][0] = 5", "np.exp(x, out=x)", "x.fill(5)"])
def test_writing_into_a_watched_tensor_raises(statement):
    x = at.ones(2)
    with at.GradientTape() as tape:
        tape.watch(x)
        with pytest.raises(at.GradientError, match="watched"):
            exec(statement, {"np": np, "x": x})
    assert x.tolist() == [1, 1]


def test_writing_into_a_watched_view_through_its_base_raises():
    base = at.ones(3)
    head = base[:2]
    with at.GradientTape() as tape:
        tape.watch(head)
        with pytest.raises(at.GradientError, match="watched"):
            base[0] = 5


def test_looking_at_a_view_while_not_recording_does_not_cut_it_off():
    w = at.Variable([1.0, 2.0])
    with at.GradientTape() as tape:
        h = w * 3
        head = h[:1]
        h *= 2
        with tape.stop_recording():
            assert str(head) == "[6.]"
        y = head.sum() + w.sum()
    assert tape.gradient(y, w).tolist() == [7, 1]


def test_a_view_whose_base_was_written_can_be_a_target():
    w = at.Variable([1.0, 2.0])
    with at.GradientTape() as tape:
        h = w * 3
        head, total = h[:1], w.sum()
        h *= 2
    with contextlib.suppress(at.GradientError):
        assert tape.gradient([head, total], w).tolist() == [7, 1]
