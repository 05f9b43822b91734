"""An optimiser moves the Variables that the gradients are for, and no others."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autotape as at
from autotape import nn, optim

MODES = pytest.mark.parametrize("mode", [lambda f: f, at.function], ids=["eager", "compiled"])
CHANGES = {
    "as given": lambda gs: gs,
    "global norm": lambda gs: optim.clip_by_global_norm(gs, 0.1)[0],
    "by value": lambda gs: [at.clip(g, -0.1, 0.1) for g in gs],
    "scaled and cast": lambda gs: [(g / 4).astype(np.float32) for g in gs],
    "accumulated": lambda gs: [np.zeros(g.shape) + g + g for g in gs],
    "averaged": lambda gs: [np.mean(np.stack([g, g]), 0) for g in gs],
    "compiled apart": at.function(lambda gs: [g * 2 for g in gs]),
}
EACH_CHANGE = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


class Network(nn.Module):
    def __init__(self):
        self.body, self.head = (nn.Linear(2, 2, rng=seed, bias=False) for seed in (0, 1))

    def forward(self, x):
        return self.head(self.body(x))


def gradients_of(loss, sources):
    with at.GradientTape() as tape:
        value = loss()
    return tape.gradient(value, sources)


@MODES
@EACH_CHANGE
def test_a_gradient_never_updates_another_variable(mode, change):
    a, b = at.Variable([1.0], name="a"), at.Variable([2.0], name="b")
    optimizer = optim.SGD([a, b], 0.1)

    def swapped():
        return change(gradients_of(lambda: a * b, [b, a]))

    for step in (
        mode(lambda: optimizer.step(swapped())),
        lambda: optimizer.step(mode(swapped)()),
        lambda: mode(optimizer.step)(swapped()),
    ):
        with pytest.raises(ValueError, match="of the Variable 'b', but stands where that of 'a'"):
            step()
    assert (a.item(), b.item()) == (1, 2)


@MODES
def test_accumulated_and_per_example_gradients_keep_their_variables(mode):
    a, b = variables = [at.Variable([1.0]), at.Variable([1.0])]
    totals, optimizer = [at.Variable([0.0], trainable=False) for _ in variables], optim.AdamW(variables)

    def accumulate(xs):
        each = at.vmap(lambda x: gradients_of(lambda: a * x, variables))(xs)
        for total, gradient in zip(totals, each, strict=True):
            total.assign_add(gradient.mean(0))

    mode(accumulate)(at.ones(3))
    with pytest.raises(ValueError, match="stands where"):
        mode(optimizer.step)(totals[::-1])
    mode(optimizer.step)(totals)
    assert a.item() < b.item() == 1


def test_a_compiled_step_checks_each_call():
    a, b = at.Variable([1.0]), at.Variable([2.0])
    step = at.function(optim.SGD([a, b], 0.0).step)
    for _ in range(3):
        step(gradients_of(lambda: a * b, [a, b]))
    with pytest.raises(ValueError, match="stands where"):
        step(gradients_of(lambda: a * b, [b, a]))


@MODES
@pytest.mark.parametrize("change", [CHANGES["global norm"], at.stop_gradient])
def test_a_replaced_head_is_named(mode, change):
    model = Network()
    optimizer, old = optim.Adam(model), model.head.weight
    before = old.numpy()
    model.head = nn.Linear(2, 2, rng=2, bias=False)
    with pytest.raises(ValueError, match=r"frozen or replaced: 'head.weight'; new: 'head.weight'"):
        mode(
            lambda: optimizer.step(change(gradients_of(lambda: model(np.ones(2)), model.trainable_variables)))
        )()
    assert_allclose(old, before, 0)


def test_a_gradient_can_be_handed_to_another_variable_on_purpose():
    worker, master = at.Variable(3.0), at.Variable(1.0)
    optim.SGD([master], 0.1).step(at.stop_gradient(gradients_of(lambda: worker**2, [worker])))
    assert_allclose(master, 0.4)


@MODES
@EACH_CHANGE
@pytest.mark.parametrize("make", [optim.AdamW, lambda vs: optim.SGD(vs, 0.1, 0.9, weight_decay=0.1)])
def test_an_unused_variable_keeps_its_value_and_its_state(mode, change, make):
    a, b = variables = [at.Variable([1.0]), at.Variable([1.0])]
    optimizer = make(variables)
    optimizer.step(gradients_of(lambda: a * b, variables))
    before, state = (a.item(), b.item()), [x.tolist() for x in optimizer._slots[1].state.values()]
    mode(lambda: optimizer.step(change(gradients_of(lambda: a * a, variables))))()
    assert a.item() != before[0]
    assert b.item() == before[1]
    assert [x.tolist() for x in optimizer._slots[1].state.values()] == state


@MODES
def test_a_variable_of_the_branch_not_taken_is_skipped(mode):
    a, b = variables = [at.Variable(1.0), at.Variable(1.0)]
    optimizer = optim.SGD(variables, 0.1, weight_decay=1.0)
    step = mode(
        lambda x: optimizer.step(
            gradients_of(lambda: at.cond(x > 0, lambda: a * x, lambda: b * x), variables)
        )
    )
    step(1.0)
    assert_allclose([a, b], [0.8, 1])
    step(-2.0)
    assert_allclose([a, b], [0.8, 1.1])


@MODES
def test_zeros_that_are_a_gradient_and_what_is_added_to_zeros_count(mode):
    variables = a, b, _ = [at.Variable(1.0) for _ in range(3)]
    optimizer = optim.SGD(variables, 0.1, weight_decay=1.0)

    def step():
        first, second, third = gradients_of(lambda: a + 0 * b, variables)
        optimizer.step([first, second, third + 2])

    mode(step)()
    assert_allclose(variables, [0.8, 0.9, 0.7])


@pytest.mark.parametrize("name", ["lr", "learning_rat", "momentum", "nesterov", "param_groups"])
def test_a_setting_that_would_be_ignored_is_refused(name):
    with pytest.raises(AttributeError, match="learning_rate"):
        setattr(optim.SGD([at.Variable(1.0)], 0.1), name, 0)


@MODES
def test_a_rate_that_is_a_variable_is_followed(mode):
    w, rate = at.Variable(1.0), at.Variable(0.5)
    optimizer = optim.SGD([w], rate)
    step = mode(lambda: optimizer.step([1.0]))
    step()
    rate.assign(0.25)
    step()
    assert w.item() == 0.25


def test_a_step_that_fails_changes_nothing():
    a, b = at.Variable(1.0), at.Variable(np.inf)
    optimizer = optim.SGD([a, b], optim.warmup(0.1, 2), weight_decay=0.1)
    with pytest.raises(FloatingPointError), np.errstate(all="ignore"), at.detect_nan():
        optimizer.step([1.0, 1.0])
    assert (a.item(), optimizer._step.item()) == (1, 0)
