"""What the checks say that they did, and the Variables that they find."""

import numpy as np
import pytest
from hypothesis import strategies as st
from scipy import special

import autotape as at
from autotape.testing import PROPERTY_NAMES, check_gradients, check_op

X = np.array([0.5, -1.0, 2.0])
AT_X = st.just(X)


def test_every_property_is_either_checked_or_skipped_with_a_reason(define):
    report = check_op(define(lambda x: np.sin(x), lambda g, x: g * np.cos(x)), AT_X)
    for name in PROPERTY_NAMES:
        words = name.replace("_", " ")
        assert (words in report.checked) != (words in report.skipped)
    assert report.checked["compiling changes nothing"] == "on 1 example(s)"
    assert report.skipped["large and tiny inputs"] == "the strategy chooses the inputs"
    assert "Skipped:" in str(report) and all(report.skipped.values())


def test_what_cannot_be_compiled_or_batched_is_said_to_be_so():
    @at.custom_gradient
    def f(x):
        return np.sin(x), lambda g: g * special.cosdg(np.degrees(x).numpy()[np.flatnonzero(x * 0 + 1)])

    with pytest.warns(RuntimeWarning) as caught:
        report = check_op(f, AT_X)
    assert [str(w.message).partition(":")[0] for w in caught] == [
        "f cannot be batched",
        "f cannot be compiled",
    ]
    assert {"compiling changes nothing", "batching changes nothing"} <= report.skipped.keys()


def test_a_missing_second_derivative_fails_only_if_it_was_asked_for(define):
    op = define(lambda x: np.sin(x), lambda g, x: g * np.cos(x.numpy()))
    for check in (
        lambda **order: check_op(op, AT_X, **order),
        lambda **order: check_gradients(op, X, **order),
    ):
        assert "left the tape" in check().skipped["derivatives of order 2"]
        with pytest.raises(AssertionError, match="left the tape"):
            check(order=2)


def test_check_gradients_reports_sources_and_kinks():
    w, fixed = at.Variable(2.0, name="w"), at.Variable(1.0, trainable=False, name="fixed")
    report = check_gradients(lambda x: abs(x) * w * fixed, np.array([0.0, 1.0]), order=1)
    assert report.checked == {"derivatives of order 1": "by w, x"}
    assert {"derivatives of order 1 of 1 of 2 values", "derivatives by fixed"} <= report.skipped.keys()


def amplifier(gain, factor):
    @at.custom_gradient
    def amplify(x):
        return gain**2 * x, lambda g, variables: (g * gain**2, [factor * gain * np.sum(g * x)])

    return amplify


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_the_gradient_of_a_captured_variable_is_checked(dtype, wrap):
    gain = at.Variable(1.5, dtype, name="gain")
    for check in (lambda f: check_gradients(f, X), lambda f: check_op(f, AT_X)):
        check(wrap(amplifier(gain, 2)))
        with pytest.raises(AssertionError, match="order 1 with respect to gain is wrong"):
            check(wrap(amplifier(gain, 2.001)))
    assert (gain.item(), gain.dtype) == (1.5, dtype)


def test_a_variable_that_the_body_of_an_op_reads_is_found(define):
    w = at.Variable(2.0, name="w")
    with pytest.raises(AssertionError, match="with respect to w"):
        check_gradients(define(lambda x: x * w.item(), lambda g: 2 * g), X)


def test_a_model_is_checked_and_left_as_it_was():
    nn, x = at.nn, np.random.default_rng(0).normal(size=(5, 3))
    model = nn.Sequential(
        nn.Linear(3, 4, rng=0), nn.BatchNorm(4), nn.Dropout(0.5, rng=1), nn.Linear(4, 1, rng=2)
    )
    before = [v.numpy() for v in model.variables]
    report = check_gradients(lambda: np.tanh(model(x)).sum())
    assert len(report.checked) == 2
    for variable, value in zip(model.variables, before, strict=True):
        np.testing.assert_array_equal(variable, value, strict=True)


@pytest.mark.parametrize("options", [{"magnitudes": (5, 9)}, {"properties": ["speed"]}, {"properties": []}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        check_op("sin", **options)


def test_a_seed_repeats_the_inputs(define):
    seen = []
    op = define(lambda x: seen.append(x.tobytes()) or x, lambda g: g)
    runs = []
    for seed in (1, 1, 2):
        check_op(op, seed=seed, properties=["calls_are_repeatable"])
        runs.append(set(seen))
        seen.clear()
    assert runs[0] == runs[1] != runs[2]
