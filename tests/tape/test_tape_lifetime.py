"""Opening, closing, reusing and nesting tapes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tape_support import assert_right_or_refused, watching

import autotape as at

# Using a tape again


def test_a_tape_gives_one_gradient():
    w = at.Variable(2.0)
    with at.GradientTape() as tape:
        y = w * w
    with pytest.raises(at.GradientError, match="persistent=True"), tape:
        pass
    assert tape.gradient(y, w).item() == 4
    with pytest.raises(at.GradientError, match="persistent=True"):
        tape.gradient(y, w)


@pytest.mark.parametrize("persistent", [False, True])
def test_an_open_tape_cannot_be_entered(persistent):
    with at.GradientTape(persistent) as tape, pytest.raises(at.GradientError, match="already open"), tape:
        pass


def test_a_persistent_tape_can_be_entered_again_and_notices_work_in_between():
    w = at.Variable(2.0)
    with at.GradientTape(persistent=True) as tape:
        h = w * w
    between = h * w
    with tape:
        whole, broken = h * w, between * w
    assert [tape.gradient(whole, w).item() for _ in range(2)] == [12, 12]
    with pytest.raises(at.GradientError, match="not open"):
        tape.gradient(broken, w)


def test_a_source_written_after_the_block_does_not_get_a_zero():
    x, w = at.tensor([1.0, 2.0]), at.Variable(3.0)
    with watching(x, persistent=True) as tape:
        y = x * w
    x -= 0.1 * tape.gradient(y, x)
    assert_right_or_refused(lambda: tape.gradient(y, [x, w])[0], [3, 3])


def test_an_exception_closes_the_tape():
    w = at.Variable(2.0)
    with pytest.raises(KeyError), at.GradientTape() as tape, tape.stop_recording():
        raise KeyError
    assert float(w) == 2
    assert type(at.grad(np.sin)(1.0)) is np.ndarray


# Nesting


def test_tapes_nest_to_any_order():
    w = at.Variable(0.5)

    def derivative(order):
        if not order:
            return np.exp(2 * w)
        with at.GradientTape() as tape:
            y = derivative(order - 1)
        return tape.gradient(y, w)

    assert_allclose([derivative(order).item() for order in range(6)], np.e * 2.0 ** np.arange(6), rtol=1e-14)


def test_an_inner_gradient_can_be_taken_while_both_tapes_are_open():
    w = at.Variable(2.0)
    with at.GradientTape() as outer, at.GradientTape() as inner:
        penalty = inner.gradient(w**3, w) ** 2
    assert outer.gradient(penalty, w).item() == 288


def test_tapes_may_close_in_any_order():
    w, first, second = at.Variable(2.0), at.GradientTape(), at.GradientTape()
    first.__enter__()
    second.__enter__()
    h = w * w
    first.__exit__(None, None, None)
    y = h * w
    second.__exit__(None, None, None)
    assert (first.gradient(h, w).item(), second.gradient(y, w).item()) == (4, 12)
    assert type(at.grad(np.sin)(1.0)) is np.ndarray


def test_one_tape_cannot_differentiate_its_own_gradient():
    w = at.Variable(2.0)
    with at.GradientTape(persistent=True) as tape:
        y = w**3
        total = y + tape.gradient(y, w)
    with pytest.raises(at.GradientError, match="Nest two tapes"):
        tape.gradient(total, w)


@pytest.mark.parametrize("make", [at.Variable, at.tensor])
def test_a_second_tape_that_saw_only_the_backward_pass(make):
    x = make(1.0)
    by_hand = [x] if make is at.tensor else []
    with watching(by_hand) as first:
        y = x * np.exp(x)
    with watching(by_hand) as second:
        slope = first.gradient(y, x)
    assert_right_or_refused(lambda: second.gradient(slope, x), 3 * np.e)
