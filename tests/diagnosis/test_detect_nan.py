"""`detect_nan` names the op and the line at which a NaN arises, and raises no false alarm."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from parallel_support import trained

import autotape as at

either_way = pytest.mark.parametrize("run", [lambda f: f, at.function], ids=["eager", "compiled"])


def alarm(f, *arguments, **options):
    with pytest.raises(FloatingPointError) as caught, at.detect_nan(**options):
        f(*arguments)
    return str(caught.value)


def length(x):
    squares = x * x
    roots = np.sqrt(squares)
    return roots.sum()


def on_replicas(x):
    device = at.ParallelDevice(2)
    return device.sum(length(device.shard(x)))


@pytest.mark.parametrize(
    "gradient",
    [
        at.grad(length),
        at.function(at.grad(length)),
        at.grad(at.function(length)),
        at.vmap(at.grad(length)),
        at.grad(lambda x: at.vmap(length)(x).sum()),
        at.grad(at.recompute_grad(length)),
        at.function(at.grad(lambda x: at.scan(lambda c, row: (c + length(row), None), 0.0, x)[0])),
        at.grad(on_replicas),
    ],
)
def test_both_lines_of_a_nan_in_the_backward_pass(gradient):
    message = alarm(gradient, np.array([1.0, 0.0]))
    first = length.__code__.co_firstlineno
    assert message.startswith(f"the gradient of 'multiply' at {__file__}:{first + 1} (`squares = x * x`)")
    assert f"came from the gradient of 'sqrt' at {__file__}:{first + 2}" in message


@either_way
def test_a_forward_nan_has_its_inputs_summarised(run):
    message = alarm(run(lambda x: np.log(x - 2)), at.tensor([3.0, 1.0, 4.0]))
    assert message.startswith(f"'log' at {__file__}:") and "x: float64[3], from -1 to 2; -1 at [1]" in message


@either_way
def test_an_overflow_is_traced_back(run):
    softmax, x = run(lambda x: np.exp(x) / np.exp(x).sum()), at.tensor([1.0, 800.0])
    assert "'divide'" in alarm(softmax, x) and "infinity came from 'exp'" in alarm(softmax, x)
    assert alarm(softmax, x, infinities=True).startswith("'exp'")


def test_infinities_in_gradients_are_an_option():
    gradient = at.grad(np.sqrt)
    assert "gradient of 'sqrt'" in alarm(gradient, 0.0, infinities=True)
    with at.detect_nan():
        assert gradient(0.0) == np.inf


def test_opposite_infinities_in_a_sum_of_gradients():
    assert "adding up the gradient that 'sqrt'" in alarm(at.grad(lambda x: np.sqrt(x) - np.sqrt(2 * x)), 0.0)


@either_way
def test_what_the_zero_rule_removes_is_no_alarm(run):
    def masked(x):
        return np.where(x > 0, np.sqrt(x), 0).sum()

    x = np.array([0.0, 4.0])
    with at.detect_nan(infinities=True):
        assert_array_equal(run(at.grad(masked))(x), [0, 0.25])
    with at.detect_nan():
        assert at.jvp(run(masked), (x,), (np.ones(2),))[1] == 0.25


def test_missing_data_may_be_masked_but_not_computed_with():
    x = at.tensor([1.0, np.nan, 3.0])
    with at.detect_nan():
        assert np.nanstd(x[::-1]) == 1 and np.fmax(x, 0).sum() == 4 and not np.isclose(x, 1)[1]
    assert "'multiply'" in alarm(lambda: x * 2) and "was given a NaN" in alarm(lambda: x * 2)


def test_a_parameter_outside_its_domain():
    assert "negative scale" in alarm(at.stats.norm.logpdf, np.ones(2), 0, at.Variable(-1.0))


def test_a_custom_gradient_is_named_by_its_call():
    @at.custom_gradient
    def faulty(x):
        return x + 1, lambda g: g * np.nan

    assert "at.grad(lambda x: faulty(x))" in alarm(at.grad(lambda x: faulty(x)), 1.0)


def test_a_forward_pass_outside_the_block_has_no_line():
    x = at.Variable(0.0)
    with at.GradientTape() as tape:
        y = length(x)
    assert "ran outside detect_nan" in alarm(tape.gradient, y, x)


def test_a_block_inside_a_compiled_function_changes_no_variable_if_it_raises():
    calls = at.Variable(0)

    @at.function
    def f(x):
        calls.assign_add(1)
        with at.detect_nan():
            return np.sqrt(x)

    assert f(4.0) == 2
    with pytest.raises(FloatingPointError, match="'sqrt'"):
        f(-4.0)
    assert calls == 1


def test_training_is_unchanged():
    with at.detect_nan():
        found = trained(compiled=True)
    assert_allclose(found, trained(), rtol=1e-10, atol=1e-12)


def test_it_ends_with_its_block():
    alarm(np.sqrt, at.tensor(-1.0))
    with np.errstate(invalid="ignore"):
        assert np.isnan(np.sqrt(at.tensor(-1.0)))
