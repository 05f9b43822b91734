"""Whatever form the numbers come in, they give what a clean array gives, or a clear refusal."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import autotape as at


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "read-only": read_only,
    "unaligned": unaligned,
    "lists": np.ndarray.tolist,
    "pandas": lambda a: pd.DataFrame(a) if a.ndim == 2 else pd.Series(a),
}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
USES = {
    "multiply": lambda w, a: w * a,
    "reflected": lambda w, a: a - w,
    "ufunc": lambda w, a: np.maximum(a, w),
    "tanh": lambda w, a: w * at.tanh(a),
    "matmul": lambda w, a: at.matmul(a, w.T),
    "reductions": lambda w, a: w * at.sum(a, 0) + at.max(a, 1, keepdims=True),
    "logsumexp": lambda w, a: w * at.logsumexp(a, 0),
    "take": lambda w, a: w * at.take(a, np.arange(len(w))[::-1], 0),
    "concatenate": lambda w, a: np.concatenate([w, a]),
    "shared": lambda w, a: w * at.asarray(a),
}


@each_form
@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("shape", [(3, 4), (130, 140)], ids=["small", "large"])
def test_an_operand_of_any_form(form, use, shape):
    w, clean = np.random.default_rng(0).uniform(1, 2, (2, *shape))

    def outcome(operand):
        value, pullback = at.vjp(lambda t: use(t, operand), w)
        return value, *pullback(np.ones_like(value))

    for found, expected in zip(outcome(form(clean)), outcome(clean), strict=True):
        assert_allclose(found, expected, rtol=1e-14, strict=True)  # the order of a sum may follow the layout


@each_form
def test_data_assigned_values_indices_and_upstreams_of_any_form(form):
    clean, index = np.arange(6.0).reshape(2, 3), np.array([1, 0, 1])
    w, written = at.Variable(np.zeros((2, 3))).assign(form(clean)), at.zeros((2, 3))
    written[...] = form(clean)
    with at.GradientTape() as tape:
        y = w * 1
    for found in (at.tensor(form(clean)), w, written, tape.gradient(y, w, form(clean))):
        assert_array_equal(found.numpy(), clean, strict=True)
    assert_array_equal(w[form(index)].numpy(), clean[index])
    assert_array_equal(w[form(clean > 2)].numpy(), [3, 4, 5])


@pytest.mark.parametrize("name", [name for name in FORMS if name != "lists"])  # a list is a tree
def test_an_argument_of_grad_of_any_form(name):
    clean = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert_array_equal(at.grad(lambda x: np.sum(x * x))(FORMS[name](clean)), 2 * clean, strict=True)


@each_form
def test_logits_and_labels_of_any_form(form):
    logits, labels = np.random.default_rng(0).normal(size=(4, 3)), np.array([2, 0, 1, 2])
    expected = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(4), labels])
    assert_allclose(at.nn.cross_entropy(form(logits), form(labels)).item(), expected, rtol=1e-14)


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3, 0)])
@pytest.mark.parametrize(
    ("f", "slope"),
    [(np.exp, np.e), (np.sum, 1), (np.prod, 1), (np.ravel, 1), (lambda x: x * x, 2), (at.nn.relu, 1)],
)
def test_empty_and_0d_arrays(shape, f, slope):
    gradient = at.grad(lambda x: np.sum(f(x)))(np.ones(shape))
    assert_allclose(gradient, np.full(shape, float(slope)), rtol=1e-15, strict=True)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]}), [[1, 0.5], [2, 1.5]]),
        (pd.DataFrame({"a": [True, False], "b": [0.5, 1.5]}), [[1, 0.5], [0, 1.5]]),
        (pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [0.5, 1.5]}), [[1, 0.5], [np.nan, 1.5]]),
        (pd.DataFrame({"ordered": [1.0], "filled": [2.0]}), [[1.0, 2.0]]),
        (pd.Series([1, 2], dtype="Int64"), [1, 2]),
        (pd.Series([1.5, None], dtype="Float64"), [1.5, np.nan]),
        (pd.Index([3, 4]), [3, 4]),
        (range(2), [0, 1]),
        (((1, 2), [3, 4.5]), [[1, 2], [3, 4.5]]),
        (True, True),
        (np.float32(2), np.float32(2)),
    ],
)
def test_tables_sequences_and_scalars(data, expected):
    assert_array_equal(at.tensor(data).numpy(), np.array(expected), strict=True)


def test_a_frame_times_a_recorded_tensor():
    frame, w = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]}), at.Variable([1.0, 1.0])
    with at.GradientTape() as tape:
        with pytest.raises(at.GradientError):
            frame @ w  # pandas makes an array of the tensor
        y = at.matmul(frame, w)
    assert tape.gradient(y, w).tolist() == [3, 7]


MASKED = np.ma.array([1.0, 2.0], mask=[True, False])


@pytest.mark.parametrize(
    "use",
    [at.tensor, at.asarray, at.Variable, at.exp, lambda data: at.ones(2) + data],
    ids=["tensor", "asarray", "Variable", "exp", "operand"],
)
@pytest.mark.parametrize(
    ("data", "name"),
    [
        (np.array([1.0, None]), "object"),
        (None, "object"),
        (pd.DataFrame({"a": [1.0], "b": ["x"]}), "object"),
        (np.array(["1", "2"]), "string"),
        ("1.5", "string"),
        (MASKED, "masked"),
        ([MASKED, MASKED], "masked"),
        (np.array(["2020-01-01"], "datetime64[D]"), "datetime64"),
        (sparse.eye_array(2), "sparse"),
    ],
    ids=["objects", "None", "frame", "strings", "str", "masked", "masked rows", "dates", "sparse"],
)
def test_other_kinds_are_refused_by_name(use, data, name):
    with pytest.raises(TypeError, match=name) as caught:
        use(data)
    assert isinstance(caught.value, at.AutotapeError)


def test_a_requested_dtype_does_not_let_strings_in():
    with pytest.raises(TypeError, match="string"):
        at.tensor(["1.5"], float)
    with pytest.raises(TypeError, match="object"):
        at.tensor([1.5], object)


@pytest.mark.parametrize("rows", [[[1, 2], [3]], [at.ones(2), at.ones(1)]], ids=["numbers", "tensors"])
def test_ragged_lists_are_refused(rows):
    with pytest.raises(ValueError, match="shape"):
        at.tensor(rows)


@pytest.mark.parametrize("labels", [[0, 3], [-1, 0], [0, 2**40], [0.5, 1.0], [0], [[0], [1]]], ids=str)
def test_bad_labels_raise_and_leave_the_tape_usable(labels):
    w = at.Variable(np.zeros((2, 3)))
    with at.GradientTape() as tape:
        with pytest.raises(at.AutotapeError, match="label"):
            at.nn.cross_entropy(w, labels)
        loss = at.nn.cross_entropy(w, [0, 1])
    assert_allclose(tape.gradient(loss, w).numpy(), (1 / 3 - np.eye(2, 3)) / 2, rtol=1e-15)


@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize("f", [np.add, np.maximum, np.matmul, lambda a, b: np.where(a > 0, a, b)])
def test_mismatched_shapes_are_named(f, size):
    with pytest.raises(ValueError, match=rf"\({size},\).*\({size + 1},\)"):
        f(at.ones(size), at.ones(size + 1))
