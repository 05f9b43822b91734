"""Groups, settings that change, freezing in mid-run, accumulated gradients and averaged weights."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autotape as at
from autotape import nn, optim

MODES = pytest.mark.parametrize("mode", [lambda f: f, at.function], ids=["eager", "compiled"])
X = np.random.default_rng(0).normal(size=(8, 2))


def network():
    return nn.Sequential(nn.Linear(2, 2, 0, dtype=float), np.tanh, nn.Linear(2, 2, 1, dtype=float))


def gradients(model, x=X, variables=None):
    with at.GradientTape() as tape:
        loss = np.mean((model(x) - 1) ** 2)
    return tape.gradient(loss, model.trainable_variables if variables is None else variables)


def set_trainable(layer, value):
    for variable in layer.variables:
        variable.trainable = value


def assert_same(first, second):
    for a, b in zip(first.variables, second.variables, strict=True):
        assert_allclose(a, b, 1e-10, 1e-14)


@MODES
@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop])
def test_groups_act_as_separate_optimisers_do(mode, kind):
    model, twin = network(), network()
    biases = [v for name, v in model.named_variables().items() if name.endswith("bias")]
    head = optim.Group(model[2], learning_rate=optim.warmup(0.1, 3), weight_decay=0.5)
    optimizer = kind(model, 0.01, weight_decay=0.2, groups=[head, optim.Group(biases, weight_decay=0)])
    settings = zip([0.01, 0.01, *[optim.warmup(0.1, 3)] * 2], [0.2, 0, 0.5, 0], strict=True)
    singles = [
        kind(v, rate, weight_decay=decay) for v, (rate, decay) in zip(twin.variables, settings, strict=True)
    ]
    step = mode(lambda: optimizer.step(gradients(model)))
    for count in range(6):
        if count == 2:
            optimizer.groups[1].weight_decay = singles[1].weight_decay = singles[3].weight_decay = 0.3
        if count == 4:
            head.learning_rate = singles[2].learning_rate = singles[3].learning_rate = 0.05
        step()
        for single, g in zip(singles, gradients(twin), strict=True):
            single.step(g)
        assert_same(model, twin)


def test_bad_groups_are_refused():
    model = network()
    for stranger in (network(), [model[0].weight, at.Variable(1.0)]):
        with pytest.raises(ValueError, match="was not given"):
            optim.SGD(model, 0.1, groups=[optim.Group(stranger, learning_rate=1)])
    with pytest.raises(ValueError, match="needs Variables, and"):
        optim.Group(model)
    with pytest.raises(TypeError, match="Group"):
        optim.SGD(model, 0.1, groups=[{"params": model}])
    with pytest.raises(AttributeError, match="made with: weight_decay"):
        optim.Group(model, weight_decay=0).learning_rate = 0.1


@MODES
def test_settings_change_between_steps_with_few_traces(mode):
    w, u = at.Variable(1.0), at.Variable(1.0)
    sgd, adam = optim.SGD(w, 0.1, 0.9), optim.Adam(u, 0.1)
    step = mode(lambda: (sgd.step(1.0), adam.step(2.0)))
    expected, velocity, other, mean, square = 1.0, 0.0, 1.0, 0.0, 0.0
    for count in range(1, 20):
        sgd.momentum, sgd.weight_decay = momentum, decay = 0.9 - count / 50, (count > 2) * count / 100
        adam.betas, adam.eps = (momentum, 0.99), decay
        step()
        velocity = momentum * velocity + 1 + decay * expected
        expected -= 0.1 * velocity
        mean, square = momentum * mean + (1 - momentum) * 2, 0.99 * square + 0.01 * 4
        other -= 0.1 * mean / (1 - momentum**count) / (np.sqrt(square / (1 - 0.99**count)) + decay)
        assert_allclose([w, u], [expected, other])
    assert (sgd.momentum, adam.betas[1]) == (momentum, 0.99) and "3 trace" not in repr(step)


def test_a_bad_setting_changes_nothing():
    adam = optim.Adam(at.Variable(1.0))
    for betas in ((0.5, 1.0), 0.5):
        with pytest.raises(ValueError, match="betas"):
            adam.betas = betas
    assert adam.betas == (0.9, 0.999)


@MODES
def test_freezing_and_unfreezing_in_mid_run(mode):
    model, twin = network(), network()
    set_trainable(model[0], False)
    optimizer = optim.AdamW(model, 0.1, groups=[optim.Group(model[0], learning_rate=0.01)])
    singles = [optim.AdamW(twin[0], 0.01), optim.AdamW(twin[2], 0.1)]
    step = mode(lambda: optimizer.step(optim.clip_by_global_norm(gradients(model), 100)[0]))
    for flags in [(False, True), (True, True), (True, False), (False, True), (True, True)]:
        for layer, flag in zip(model[::2], flags, strict=True):
            set_trainable(layer, flag)
        for _ in range(3):
            step()
            found = gradients(twin)
            for single, flag, part in zip(singles, flags, (found[:2], found[2:]), strict=True):
                single.step(part if flag else [None, None])
            assert_same(model, twin)


def test_gradients_that_could_be_for_either_layer_are_refused():
    model = network()
    set_trainable(model[0], False)
    optimizer = optim.SGD(model, 0.1)
    set_trainable(model[0], True)
    set_trainable(model[2], False)
    with pytest.raises(ValueError, match="cannot tell"):
        optimizer.step([g.numpy() for g in gradients(model)])
    assert_same(model, network())


def test_a_run_with_all_of_these_resumes(tmp_path):
    def start():
        model = network()
        set_trainable(model[0], False)
        optimizer = optim.Adam(model, groups=[optim.Group(model[0], learning_rate=optim.warmup(0.1, 9))])
        run = {
            "model": model,
            "optimizer": optimizer,
            "sum": optim.Accumulator(model),
            "mean": optim.Average(model, 0.5),
        }
        set_trainable(model[0], True)
        return run

    def advance(run):
        run["sum"].add(gradients(run["model"]))
        run["optimizer"].step(run["sum"].take())
        run["mean"].update()
        run["sum"].add(gradients(run["model"], X[:3]))

    advance(first := start())
    at.checkpoint.save(tmp_path / "run", first)
    runs = [first, at.checkpoint.restore(tmp_path / "run", start()), copy.deepcopy(first)]
    for run in runs:
        advance(run)
        run["mean"].assign()
        assert_same(run["model"], first["model"])


def test_pickles_of_the_first_release_step_as_they_did_there():
    w, optimizers = pickle.loads((Path(__file__).parents[1] / "fixtures/optimisers-0.1.pickle").read_bytes())
    for optimizer in optimizers:
        optimizer.step([w * 1])
    assert_allclose(w, [-0.39780513703707915, -0.4630236505530663], 1e-12)


def test_an_optimiser_with_groups_pickles():
    model = network()
    optimizer = optim.SGD(model, 0, groups=[optim.Group(model[2], learning_rate=0.1)])
    twin, other = pickle.loads(pickle.dumps((model, optimizer)))
    optimizer.step(gradients(model))
    other.step(gradients(twin))
    assert_same(model, twin)
    assert model[2].bias.any()


@MODES
def test_accumulated_batches_are_one_large_batch(mode):
    model, twin = network(), network()
    optimizer, other, total = optim.AdamW(model, 0.1), optim.AdamW(twin, 0.1), optim.Accumulator(model)
    add = mode(lambda x: total.add(gradients(model, x), len(x)))
    finish = mode(lambda: optimizer.step(optim.clip_by_global_norm(total.take(), 0.5)[0]))
    for _ in range(3):
        add(X[:5]), add(X[5:]), finish()
        other.step(optim.clip_by_global_norm(gradients(twin), 0.5)[0])
        assert_same(model, twin)
    with pytest.raises(ValueError, match="nothing has been added"):
        finish()
    with pytest.raises(ValueError, match="stands where"):
        total.add(gradients(model, X, model.variables[::-1]))


@MODES
def test_an_accumulator_tells_an_unused_variable_from_a_zero_gradient(mode):
    unused, flat = variables = [at.Variable(1.0), at.Variable(1.0)]
    optimizer, total = optim.SGD(variables, 0.5, weight_decay=1), optim.Accumulator(variables)

    @mode
    def step():
        with at.GradientTape() as tape:
            loss = 0 * flat
        total.add(tape.gradient(loss, variables))
        optimizer.step(total.take())

    step(), step()
    assert (unused.item(), flat.item()) == (1, 0.25)


@MODES
@pytest.mark.parametrize(("decay", "expected"), [(0.75, 0.75 * (0.75 * 1 + 0.25 * 2) + 0.25 * 6), (None, 3)])
def test_an_average_of_weights(mode, decay, expected):
    w = at.Variable(9, np.float16)
    average = optim.Average(w, decay)
    with average.applied():
        assert w.item() == 9
    update = mode(lambda: average.update())
    for value in (1, 2, 6):
        w.assign(value)
        update()
    with pytest.raises(ValueError, match="Leave the block"), average.applied():
        assert w.item() == expected
        update()
    assert w.item() == 6


@MODES
def test_a_variable_is_found_in_what_a_module_returns(mode):
    model, twin = network(), network()
    head = model[2].trainable_variables

    @mode
    def count(x):
        own = model.variables
        rest = [v for v in own if v not in head]
        found = [
            twin[0].bias in own or twin[0].bias in own[1:] + head,
            model[0].bias in own[1:] + head,
            own.index(model[2].bias),
            len(rest),
        ]
        return x * np.array(found) + 0 * sum(v.sum() for v in own[:1] + rest)

    assert count(np.ones(4)).tolist() == [0, 1, 3, 2]
    head.remove(model[2].bias)
    assert count(np.ones(4)).tolist() == [0, 1, 3, 3]


def test_such_a_list_may_be_an_argument():
    model, twin = network(), network()
    f = at.function(lambda tree: sum(v.sum() for v in tree["own"]) + (twin[0].bias in tree["own"]))
    assert_allclose(f({"own": model.variables}), sum(v.sum() for v in model.variables))


@MODES
@pytest.mark.parametrize("form", ["inside the tape", "around the tape", "cond"])
def test_the_untaken_branch_is_not_stepped(mode, form):
    a, b = variables = [at.Variable(1.0), at.Variable(1.0)]
    optimizer = optim.SGD(variables, 0.5, weight_decay=1)

    def gradients_of(loss):
        with at.GradientTape() as tape:
            value = loss()
        return tape.gradient(value, variables)

    @mode
    def step(k):
        if form == "inside the tape":
            found = gradients_of(lambda: a * 3 if k > 0 else b * 3)
        elif form == "cond":
            found = at.cond(k > 0, lambda: gradients_of(lambda: a * 3), lambda: gradients_of(lambda: b * 3))
        else:
            found = gradients_of(lambda: a * 3) if k > 0 else gradients_of(lambda: b * 3)
        optimizer.step(found)

    step(at.tensor(1))
    assert (a.item(), b.item()) == (-1, 1)


def test_groups_restore_in_any_order(tmp_path):
    model = network()
    groups = [optim.Group(model[0], learning_rate=0.1), optim.Group(model[2], learning_rate=0.2)]
    at.checkpoint.save(tmp_path / "run", optim.SGD(model, 1, groups=groups))
    groups[0].learning_rate = 9
    at.checkpoint.restore(tmp_path / "run", optim.SGD(model, 1, groups=groups[::-1]))
    assert [group.learning_rate for group in groups] == [0.1, 0.2]


def test_a_batch_of_no_weight_counts_for_nothing():
    total = optim.Accumulator(at.Variable(1.0))
    total.add(np.nan, 0), total.add(3.0, 2)
    assert total.take() == 3


@MODES
def test_an_average_follows_its_decay_and_refuses_writes_that_it_would_undo(mode):
    w = at.Variable(1.0)
    average = optim.Average(w, 0.9)
    update = mode(lambda: average.update())
    update()
    average.decay = 0.5
    w.assign(9.0)
    update()
    with pytest.raises(ValueError, match="assigned inside"), average.applied():
        assert w.item() == 5
        w.assign(0.0)
    assert w.item() == 9


def test_such_a_list_is_a_list_in_trees():
    model = network()
    tree = {"a": model[0].variables, "b": (model[2].variables,)}
    found = gradients(model, X, tree)
    assert type(found["a"]) is list
    optim.SGD(tree, 0.1).step(found)
    assert len(at.tree_map(np.add, found, tree)["b"][0]) == 2
