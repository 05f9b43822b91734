"""Mistakes as new users make them. Each leads to a message with the cause and the remedy."""

import linecache
import math
import re
import traceback
import weakref

import numpy as np
import pytest

import autotape as at
from autotape import nn


def said(tape, target, source):
    """The explanation, which must not change when the gradient has been taken."""
    before = tape.explain(target, source)
    tape.gradient(target, source, unconnected_gradients="zero")
    assert tape.explain(target, source) == before
    return before


def error_of(tape, target, source):
    with pytest.raises(at.GradientError) as caught:
        tape.gradient(target, source)
    return str(caught.value)


def line_in(message):
    file, number = re.search(r"at (\S+):(\d+)", message).groups()
    return linecache.getline(file, int(number)).strip()


def test_forgetting_to_watch():
    x = at.tensor([1.0, 2.0])
    with at.GradientTape() as tape:
        y = (x * x).sum()
    for message in (error_of(tape, y, x), said(tape, y, x)):
        assert "never watched" in message and "tape.watch" in message and "rebound" not in message


def test_watching_too_late():
    x = at.tensor([1.0, 2.0])
    with at.GradientTape() as tape:
        y = np.exp(x)
        tape.watch(x)
        z = (y * x).sum()
    for message in (error_of(tape, z, x), tape.explain(z, x)):
        assert "before tape.watch" in message and "Watch it before its first use" in message
    assert "'exp'" in tape.explain(z, x)


def test_an_integer_source():
    w = at.Variable(3)
    with at.GradientTape() as tape:
        y = w * 2.0
    for message in (error_of(tape, y, w), said(tape, y, w)):
        assert "int64, which is an integer" in message and "Cast it" in message


@pytest.mark.parametrize(
    ("cut", "cause", "remedy"),
    [
        (lambda h: at.stop_gradient(h), "crosses stop_gradient", "Remove"),
        (lambda h: h.astype(int) * 1.0, "cast to integers", "Keep it floating point"),
        (lambda h: (h.argmax() == 1) * 1.0, "'argmax' .* integers", "softmax"),
        (lambda h: (h > 0.5).mean(), "'greater' .* booleans", "sigmoid"),
        (lambda h: at.tensor(h.numpy() ** 2), r"left the tape through \.numpy\(\)", "Keep it a tensor"),
        (
            lambda h: at.tensor(math.log(h.sum().item())),
            r"left the tape through \.item\(\)",
            "Keep it a tensor",
        ),
    ],
)
def test_a_cut_is_named_with_its_line(cut, cause, remedy):
    w = at.Variable([1.0, 2.0], name="w")
    with at.GradientTape() as tape:
        loss = cut(w * 3).sum()
    for message in (error_of(tape, loss, w), said(tape, loss, w)):
        assert re.search(cause, message) and remedy in message and "(w)" in message
        assert line_in(message).startswith(("(lambda h:", "lambda h:"))


def test_rounding():
    w = at.Variable([1.2])
    with at.GradientTape() as tape:
        levels = np.round(w * 4)
        loss = (levels / 4).sum()
    message = said(tape, loss, w)
    assert "zero slope" in message and "straight through" in message
    assert line_in(message) == "levels = np.round(w * 4)"


def test_a_forward_pass_under_stop_recording():
    model = nn.Linear(2, 1, rng=0)
    with at.GradientTape() as tape:
        with tape.stop_recording():
            prediction = model(np.ones((3, 2), np.float32))
        loss = prediction.sum()
    message = error_of(tape, loss, model.trainable_variables)
    assert "'matmul'" in message and "stop_recording" in message and "sources[0] (weight)" in message
    assert line_in(message).startswith("prediction = model(")


def test_an_update_that_rebinds_a_variable():
    w = at.Variable(1.0)
    with pytest.raises(at.GradientError, match=r"`w = w - step`.*assign_sub"):
        for _ in range(2):
            with at.GradientTape() as tape:
                loss = w * w
            w = w - 0.1 * tape.gradient(loss, w)


def test_rebinding_a_watched_tensor():
    x = at.tensor(2.0)
    with at.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = x * x
        x = x + 1
        z = x * x
    assert "may have been rebound" in error_of(tape, y, x)
    assert "gradient for the new value" in tape.explain(z, x)


def test_the_last_op_after_the_block():
    w = at.Variable([1.0, 2.0])
    with at.GradientTape() as tape:
        losses = w * w
    message = error_of(tape, losses.mean(), w)
    assert "computed after the tape was open" in message and "Compute it inside" in message


def test_the_forward_pass_before_the_block():
    w = at.Variable([1.0, 2.0])
    prediction = w * w
    with at.GradientTape() as tape:
        loss = prediction.sum()
    assert "run the whole forward pass inside" in error_of(tape, loss, w)


def test_a_loss_that_is_no_tensor_any_more():
    w = at.Variable(2.0)
    with at.GradientTape() as tape:
        loss = (w * w).item()
    assert "left the tape through .item()" in tape.explain(loss, w)
    assert "ndarray, not a tensor" in tape.explain(loss, np.ones(2))


def test_logging_is_not_blamed():
    used, unused = at.Variable(2.0), at.Variable(3.0)
    with at.GradientTape() as tape:
        loss, metric = used * used, unused * 2
        metric.item()
    assert "lead elsewhere" in said(tape, loss, unused)


def test_a_cut_inside_a_compiled_function():
    w, unused = at.Variable([1.0]), at.Variable(1.0)
    with at.GradientTape() as tape:
        loss = at.function(lambda x, _: np.floor(x).sum())(w * 2, unused * 2)
    assert re.search("inside the compiled code .* 'floor'", tape.explain(loss, w))
    assert not re.search("floor|stop_gradient", tape.explain(loss, unused))


def test_a_cut_inside_a_compiled_function_stops_only_its_own_source():
    a, b = at.Variable(1.0), at.Variable(2.0)
    with at.GradientTape() as tape:
        loss = at.function(lambda a, b: at.stop_gradient(a) * b)(a, b)
    assert re.match("No gradient.*'stop_gradient'", tape.explain(loss, a))
    assert (
        tape.explain(loss, b) == "The gradient flows to the source. One path from it to the target is: call."
    )


def test_sign_an_integer_target_and_swapped_arguments():
    w = at.Variable([1.0, 2.0])
    with at.GradientTape() as tape:
        signs, best, total = np.sign(w).sum(), w.argmax(), w.sum()
    assert "'sign', which has zero slope" in tape.explain(signs, w)
    assert "'argmax'" in error_of(tape, best, w)
    assert "target comes first" in tape.explain(w, total)


def test_every_way_out_is_named_beside_a_comparison():
    w = at.Variable([1.0, 2.0])
    with at.GradientTape() as tape:
        values = w.numpy()
        w.sum().item()
        loss = at.sum(values) / (w > 0).sum()
    assert re.search(r"'greater'.*\.numpy\(\) at .* and \.item\(\) at", tape.explain(loss, w))


def test_reusing_a_name_is_not_called_rebinding():
    x = [1.0, 2.0]
    x = at.tensor(x)
    with at.GradientTape() as tape:
        loss = (x * at.Variable(1.0)).sum()
    message = tape.explain(loss, x)
    x = at.tensor(0.0)
    assert "never watched" in message and "rebound" not in message


def test_a_gradient_that_flows_has_its_path_and_its_cuts():
    w = at.Variable([1.0, 2.0])
    with at.GradientTape() as tape:
        loss = (np.tanh(w) * at.stop_gradient(w)).sum()
    message = said(tape, loss, w)
    assert message.startswith("The gradient flows") and "tanh -> multiply -> sum" in message
    assert "Another path crosses stop_gradient" in message


def test_a_long_path_is_abridged():
    y = w = at.Variable(1.0)
    with at.GradientTape() as tape:
        for _ in range(2000):
            y = np.sin(y) + 1
    assert "(3988 more ops)" in said(tape, y, w)


def test_a_spent_tape_keeps_no_arrays():
    w = at.Variable(np.ones(3))
    with at.GradientTape() as tape:
        hidden = np.exp(w)
        loss = hidden.sum()
    kept = weakref.ref(hidden._data)
    del hidden
    assert "1 watched, 2 ops, 24 bytes kept" in repr(tape)
    tape.gradient(loss, w)
    assert kept() is None and "spent: 1 watched, 2 ops, 0 bytes kept" in repr(tape)


def test_an_optimiser_shows_its_settings():
    shown = repr(at.optim.AdamW([at.Variable(np.ones((2, 3)))], 0.01))
    assert "6 numbers" in shown and "learning_rate=0.01" in shown and "weight_decay=0.01" in shown


@pytest.mark.parametrize("mistake", [lambda x: x[5] if x.sum() > 0 else x[0], lambda x: x @ np.ones((3, 3))])
def test_an_error_in_tracing_shows_only_the_users_frames(mistake):
    with pytest.raises(at.AutotapeError) as caught:
        at.function(at.grad(mistake))(np.ones(2))
    assert [frame.filename for frame in traceback.extract_tb(caught.value.__traceback__)] == [__file__] * 2
