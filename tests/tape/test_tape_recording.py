"""What a tape watches, and what it keeps for the backward pass."""

import numpy as np
import pytest
from tape_support import assert_right_or_refused, watching

import autotape as at

# Watching


def test_watched_variables():
    a, b, frozen, by_hand = (at.Variable(1.0, trainable=flag) for flag in (True, True, False, False))
    with watching(by_hand, at.ones(1)) as tape:
        b * frozen + a * b
    assert list(map(id, tape.watched_variables())) == [id(by_hand), id(b), id(a)]


def test_watching_variables_can_be_switched_off():
    a, b = at.Variable(2.0), at.Variable(3.0)
    with watching(a, watch_accessed_variables=False) as tape:
        y = a * b * float(b)
    with pytest.raises(at.GradientError, match="watch_accessed_variables"):
        tape.gradient(y, [a, b])
    assert tape.gradient(y, a).item() == 9


@pytest.mark.parametrize("mode", ["auto", "zero", "none", "error"])
@pytest.mark.parametrize("early", [lambda x, w: x * x, lambda x, w: x * w, lambda x, w: np.exp(x[None])[0]])
def test_a_late_watch_raises(mode, early):
    x, w = at.tensor(2.0), at.Variable(3.0)
    with at.GradientTape() as tape:
        h = early(x, w)
        tape.watch(x)
        y = h * x
    with pytest.raises(at.GradientError, match=r"before tape\.watch"):
        tape.gradient(y, x, unconnected_gradients=mode)


def test_a_late_watch_is_harmless_where_the_early_use_does_not_matter():
    x = at.tensor(2.0)
    with at.GradientTape(persistent=True) as tape:
        h = x * x
        tape.watch([x, h])
        y, z = x * 3, h * h
    assert tape.gradient(y, x).item() == 3
    assert tape.gradient(z, h).item() == 8


def test_a_variable_made_trainable_between_two_uses():
    w = at.Variable(2.0, trainable=False)
    with at.GradientTape() as tape:
        h = w * w
        w.trainable = True
        y = h * w
    assert_right_or_refused(lambda: tape.gradient(y, w), 12)


def test_stop_recording_makes_constants_for_its_own_tape_alone():
    w = at.Variable(2.0)
    with at.GradientTape() as outer, at.GradientTape() as inner:
        with inner.stop_recording():
            with inner.stop_recording():
                pass
            h = w * w
        y = h * w
    assert (inner.gradient(y, w).item(), outer.gradient(y, w).item()) == (4, 12)


def test_reset_forgets_everything():
    w, x = at.Variable(2.0), at.tensor(1.0)
    with watching(x) as tape:
        h = w * w
        tape.reset()
        assert tape.watched_variables() == ()
        y = h * w * x
    with pytest.raises(at.GradientError, match="never watched"):
        tape.gradient(y, x)
    assert tape.gradient(y, w).item() == 4
    tape.reset()
    with tape:
        y = w * 5
    assert tape.gradient(y, w).item() == 5


# Operands that change between forward and backward

USES = {
    "multiply": lambda w, a: w * a,
    "power": lambda w, a: a**w,
    "matmul": lambda w, a: a @ w,
    "dot with a batch": lambda w, a: np.dot(w, a[None]),
    "where": lambda w, a: np.where(a, w, 0),
    "clip": lambda w, a: np.clip(w, a, None),
    "0-d": lambda w, a: w * a[0, 0, ...],
    "transpose": lambda w, a: w * at.transpose(a),
    "reshape": lambda w, a: w * at.reshape(a, (2, 2)),
    "split": lambda w, a: w * at.split(a, 2)[0],
    "broadcast_to": lambda w, a: w * at.broadcast_to(a, (2, 2)),
    "real": lambda w, a: w * at.real(a),
    "astype": lambda w, a: w * at.astype(a, float, copy=False),
    "stop_gradient": lambda w, a: w * at.stop_gradient(a),
    "max over no axis": lambda w, a: w * at.max(a, ()),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_numpy_operand_may_be_overwritten(use):
    w, array = at.Variable([[1.5, 2.5], [0.5, 4.5]]), np.array([[1.0, 2.0], [3.0, 4.0]])
    with at.GradientTape(persistent=True) as tape:
        y = use(w, array)
    before = tape.gradient(y, w).tolist()
    array[...] = 0
    assert tape.gradient(y, w).tolist() == before


@pytest.mark.parametrize("index", [[0, 0], np.array([0, 0]), at.tensor([0, 0]), np.array([True, False])])
def test_an_index_may_be_overwritten(index):
    w, index = at.Variable([1.0, 2.0]), index.copy()
    with at.GradientTape() as tape:
        y = w[index]
    index[:] = [1, 1]
    assert tape.gradient(y, w).tolist() == [y.size, 0]
