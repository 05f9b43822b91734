import copy
import pickle
from functools import partial

import numpy as np
import pytest
from function_support import counted
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape.optim import SGD, Adam, AdamW, RMSprop, clip_by_global_norm, cosine_decay, step_decay, warmup

pytestmark = pytest.mark.filterwarnings("error")
STATEFUL = [partial(SGD, momentum=0.9), Adam, AdamW, partial(RMSprop, momentum=0.5, centered=True)]


def plain_sgd(w, gradients, rates, momentum=0, nesterov=False, weight_decay=0):
    velocity = 0
    for g, rate in zip(gradients, rates, strict=True):
        g = g + weight_decay * w
        velocity = momentum * velocity + g
        w = w - rate * (g + momentum * velocity if nesterov else velocity)
    return w


def plain_adam(w, gradients, rates, betas=(0.9, 0.999), eps=1e-8, weight_decay=0):
    m = v = 0
    for t, (g, rate) in enumerate(zip(gradients, rates, strict=True), 1):
        g = g + weight_decay * w
        m = betas[0] * m + (1 - betas[0]) * g
        v = betas[1] * v + (1 - betas[1]) * g**2
        w = w - rate * (m / (1 - betas[0] ** t)) / (np.sqrt(v / (1 - betas[1] ** t)) + eps)
    return w


def plain_adamw(w, gradients, rates, weight_decay=0.01):
    m = v = 0
    for t, (g, rate) in enumerate(zip(gradients, rates, strict=True), 1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        w = w * (1 - rate * weight_decay) - rate * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    return w


def plain_rmsprop(w, gradients, rates, alpha=0.99, eps=1e-8, weight_decay=0, momentum=0, centered=False):
    m = v = velocity = 0
    for g, rate in zip(gradients, rates, strict=True):
        g = g + weight_decay * w
        m, v = alpha * m + (1 - alpha) * g, alpha * v + (1 - alpha) * g**2
        velocity = momentum * velocity + g / (np.sqrt(v - centered * m**2) + eps)
        w = w - rate * velocity
    return w


def state_of(optimizer, variables):
    return [variable.tolist() for variable in (*variables, *optimizer._named_variables().values())]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("kind", "reference", "options"),
    [
        (SGD, plain_sgd, {}),
        (SGD, plain_sgd, {"momentum": 0.9}),
        (SGD, plain_sgd, {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
        (Adam, plain_adam, {}),
        (Adam, plain_adam, {"betas": (0, 0.9), "eps": 0.1, "weight_decay": 0.1}),
        (AdamW, plain_adamw, {}),
        (AdamW, plain_adamw, {"weight_decay": 0.5}),
        (RMSprop, plain_rmsprop, {}),
        (RMSprop, plain_rmsprop, {"alpha": 0.9, "momentum": 0.5}),
        (RMSprop, plain_rmsprop, {"alpha": 0.9, "eps": 0.1, "centered": True}),
        (RMSprop, plain_rmsprop, {"alpha": 0.8, "weight_decay": 0.1, "momentum": 0.5, "centered": True}),
    ],
)
def test_updates_match_plain_numpy(kind, reference, options, dtype):
    rng = np.random.default_rng(0)
    starts = {"w": rng.normal(size=(3, 37)), "b": rng.normal(size=()), "empty": np.zeros(0)}
    history = [{key: rng.normal(size=w.shape) for key, w in reversed(starts.items())} for _ in range(12)]
    rates = 0.1 * 0.9 ** np.arange(12)
    variables = {key: at.Variable(w, dtype) for key, w in starts.items()}
    optimizer = kind(variables, 0.1, **options)
    for gradients in history:
        optimizer.step(gradients)
        optimizer.learning_rate *= 0.9
    for key, w in starts.items():
        expected = reference(w, [gradients[key] for gradients in history], rates, **options)
        assert variables[key].dtype == dtype
        assert_allclose(variables[key], expected, rtol=0, atol=32 * np.finfo(dtype).eps)


@pytest.mark.parametrize("kind", STATEFUL)
def test_none_skips_a_variable_and_its_state(kind):
    a, b, alone = (at.Variable(1.0) for _ in range(3))
    both, single = kind([a, b], 0.1), kind(alone, 0.1)
    for g in (None, 2.0, None, -1.0):
        both.step([1.0, g])
        if g is not None:
            single.step(g)
    assert b == alone != 1
    assert a < b


@pytest.mark.parametrize("kind", STATEFUL)
def test_a_complex_variable_moves_as_two_real_ones(kind):
    z, pair = at.Variable(1 + 2j), at.Variable([1.0, 2.0])
    optimizer = kind((z, pair), 0.1, weight_decay=0.1)
    for g in (3 - 1j, 0.5j):
        optimizer.step((g, [g.real, g.imag]))
    assert_allclose([z.item().real, z.item().imag], pair, rtol=1e-14)


def test_adam_in_float16_survives_small_gradients():
    w = at.Variable([1, 1], np.float16)
    Adam(w, 0.25).step(np.array([0, 1e-4], np.float16))
    assert w.tolist() == [1, 0.75]


@pytest.mark.parametrize("kind", STATEFUL[:2])
def test_a_module_learns_a_line(kind):
    x = np.random.default_rng(0).normal(size=(32, 2))
    model = at.nn.Linear(2, 1, 0)
    optimizer = kind(model, 0.05)
    for _ in range(300):
        with at.GradientTape() as tape:
            loss = np.mean((model(x)[:, 0] - (x @ [2, -1] + 0.5)) ** 2)
        optimizer.step(tape.gradient(loss, model.trainable_variables))
    assert_allclose([*model.weight.numpy()[:, 0], model.bias.item()], [2, -1, 0.5], atol=1e-4)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("kind", STATEFUL)
def test_step_works_inside_open_tapes(kind, persistent):
    w, twin = at.Variable([1.0, 2.0]), at.Variable([1.0, 2.0])
    with at.GradientTape() as outer, at.GradientTape(persistent) as inner:
        loss = (w**2).sum()
        kind(w, 0.1).step(inner.gradient(loss, w))
    kind(twin, 0.1).step([2.0, 4.0])
    assert_allclose(w, twin, rtol=1e-14)
    assert outer.gradient(loss, w).tolist() == [2, 4]


@pytest.mark.parametrize("kind", STATEFUL)
def test_a_compiled_step_takes_all_that_changes_from_variables(kind):
    w, twin = at.Variable([1.0, 2.0]), at.Variable([1.0, 2.0])
    optimizer, eager = kind(w, 0.1), kind(twin, 0.1)
    step, traces = counted(lambda: optimizer.step(w * w))
    for rate in (0.1, 0.5, 0.2):
        optimizer.learning_rate = eager.learning_rate = rate
        step()
        eager.step(twin * twin)
        assert_allclose(w, twin, rtol=1e-13)
    assert len(traces) == 1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda tree: pickle.loads(pickle.dumps(tree))])
@pytest.mark.parametrize("kind", STATEFUL)
def test_a_copy_resumes_on_its_own_variables(kind, clone):
    w = at.Variable([1.0, 2.0])
    optimizer = kind({"w": w}, 0.1)
    optimizer.step({"w": [1.0, -3.0]})
    twin, twin_optimizer = clone((w, optimizer))
    for each in (optimizer, twin_optimizer):
        each.step({"w": [0.5, 2.0]})
    assert state_of(optimizer, [w]) == state_of(twin_optimizer, [twin])


def test_state_is_named_and_not_trainable():
    state = Adam({"net": at.nn.Linear(2, 2, bias=False)})._named_variables()
    assert list(state) == ["learning_rate", "count.net.weight", "mean.net.weight", "mean_square.net.weight"]
    assert not any(variable.trainable for variable in state.values())


def test_step_keeps_no_alias_of_a_gradient():
    w, g = at.Variable([0.0]), np.array([1.0])
    optimizer = SGD(w, 1, momentum=0.5)
    optimizer.step(g)
    g[0] = 0
    optimizer.step(g)
    assert_array_equal(w, [-1.5])


@pytest.mark.parametrize("kind", STATEFUL)
@pytest.mark.parametrize(
    ("gradients", "error", "message"),
    [
        ([np.ones(2)], ValueError, "structure"),
        ([np.ones(2), np.ones(3), np.ones(3)], ValueError, "structure"),
        ({"a": np.ones(2), "b": np.ones(3)}, ValueError, "structure"),
        (None, ValueError, "structure"),
        ([np.ones(2), np.ones(1)], ValueError, r"gradients\[1\] has shape \(1,\).*'b' of shape \(3,\)"),
        ([np.ones(2), 1.0], ValueError, r"shape \(\)"),
        ([np.ones(2), np.ones(3) * 1j], TypeError, r"gradients\[1\] has dtype complex128"),
        ([np.ones(2), "abc"], TypeError, "string"),
    ],
)
def test_bad_gradients_change_nothing(kind, gradients, error, message):
    variables = [at.Variable(np.ones(2)), at.Variable(np.ones(3), name="b")]
    optimizer = kind(variables, 0.1)
    before = state_of(optimizer, variables)
    with pytest.raises(error, match=message) as caught:
        optimizer.step(gradients)
    assert isinstance(caught.value, at.AutotapeError)
    assert state_of(optimizer, variables) == before


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda w: SGD([], 0.1), ValueError, "nothing to optimise"),
        (lambda w: SGD({"w": w, "t": at.ones(2)}, 0.1), TypeError, r"variables\['t'\] is of type Tensor"),
        (lambda w: SGD([w, w], 0.1), ValueError, "updated twice"),
        (lambda w: SGD(at.Variable(1), 0.1), TypeError, "int64"),
        (lambda w: SGD(w, -0.1), ValueError, "learning_rate"),
        (lambda w: SGD(w, at.tensor(-0.1)), ValueError, "learning_rate"),
        (lambda w: SGD(w, np.nan), ValueError, "learning_rate"),
        (lambda w: SGD(w, "0.1"), TypeError, "learning_rate"),
        (lambda w: SGD(w, 0.1, nesterov=True), ValueError, "momentum"),
        (lambda w: Adam(w, betas=(0.9, 1)), ValueError, "betas"),
        (lambda w: Adam(w, betas=0.9), ValueError, "two numbers"),
        (lambda w: Adam(w, weight_decay=-1), ValueError, "weight_decay"),
        (lambda w: RMSprop(w, alpha=1), ValueError, "alpha"),
        (lambda w: SGD(w, lambda step: -1.0), ValueError, "schedule returns"),
        (lambda w: SGD(w, lambda step: step * np.ones(2)), TypeError, "schedule returns"),
        (lambda w: cosine_decay(0.1, 0), ValueError, "steps must be at least 1"),
        (lambda w: step_decay(-0.1, 2), ValueError, "rate"),
        (lambda w: warmup(0.1, 2.5), TypeError, "steps must be an integer"),
        (lambda w: clip_by_global_norm(w, -1), ValueError, "max_norm"),
    ],
)
def test_bad_settings_are_named(make, error, message):
    with pytest.raises(error, match=message) as caught:
        make(at.Variable(1.0))
    assert isinstance(caught.value, at.AutotapeError)


def test_a_rate_read_earlier_keeps_its_value():
    optimizer = Adam(at.Variable(1.0))
    earlier = optimizer.learning_rate
    optimizer.learning_rate = 1
    assert (earlier, optimizer.learning_rate) == (1e-3, 1)


def test_centered_rmsprop_survives_a_steady_gradient():
    w = at.Variable(np.zeros(50), np.float32)
    optimizer = RMSprop(w, alpha=0.5, centered=True)
    for _ in range(40):
        optimizer.step(np.linspace(0.1, 3, 50, dtype=np.float32))
    assert np.all(w < 0)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (step_decay(8, 2, 0.5), [8, 8, 4, 4, 2, 2]),
        (cosine_decay(5, 3, final=1), [5, 4, 2, 1, 1, 1]),
        (warmup(6, 3), [2, 4, 6, 6, 6, 6]),
        (warmup(6, 0), [6] * 6),
        (warmup(cosine_decay(4, 3), 2), [2, 4, 4, 3, 1, 0]),
        (step_decay(warmup(4, 2), 3, 0.25), [2, 4, 4, 1, 1, 1]),
        (lambda step: 60 / (1 + step), [60, 30, 20, 15, 12, 10]),
    ],
)
def test_a_schedule_sets_each_rate_in_one_trace(schedule, rates, compiled):
    w, runs = at.Variable(0.0), []
    optimizer = SGD(w, schedule)
    step = (at.function if compiled else lambda f: f)(lambda: runs.append(optimizer.step(-1.0)))
    for count, rate in enumerate(rates):
        assert_allclose([optimizer.learning_rate.item(), float(schedule(count))], rate, atol=1e-14)
        step()
        assert_allclose(w, sum(rates[: count + 1]), rtol=1e-14)
    assert len(runs) == len(rates) and (not compiled or "1 trace" in repr(step))
    assert optimizer._named_variables()["step"] == len(rates)


def test_a_compiled_step_follows_a_change_of_schedule():
    w, peak = at.Variable(0.0), at.Variable(8.0)
    optimizer = SGD(w, 1)
    step, moved = at.function(lambda: optimizer.step(-1.0)), []
    for rate in (1, warmup(peak, 2), None, None, 3, step_decay(5, 1), None):
        if rate is not None:
            optimizer.learning_rate = rate
        if len(moved) == 3:
            peak.assign(2)
        w.assign(0)
        step()
        moved.append(w.item())
    assert moved == [1, 4, 8, 2, 3, 5, 0.5]


def test_a_schedule_resumes_from_a_pickle_or_from_the_named_state():
    optimizer, fresh = (Adam(at.Variable(0.0), warmup(cosine_decay(4, 3), 2)) for _ in range(2))
    with at.GradientTape():
        for _ in range(3):
            optimizer.step(1.0)
    for name, variable in optimizer._named_variables().items():
        fresh._named_variables()[name].assign(variable)
    assert_allclose([fresh.learning_rate, pickle.loads(pickle.dumps(optimizer)).learning_rate], 3)


@pytest.mark.parametrize("clip", [clip_by_global_norm, at.function(clip_by_global_norm)])
@pytest.mark.parametrize(("limit", "factor"), [(6.5, 0.5), (13.0, 1), (np.inf, 1), (0.0, 0)])
def test_clipping_scales_the_whole_tree(clip, limit, factor):
    clipped, norm = clip({"b": np.float32([3, 4]), "none": None, "a": [np.array(12j)]}, limit)
    assert (norm, list(clipped), clipped["none"]) == (13, ["b", "none", "a"], None)
    assert clipped["b"].dtype == np.float32
    assert [*clipped["b"].tolist(), clipped["a"][0].item()] == [3 * factor, 4 * factor, 12j * factor]


@pytest.mark.parametrize(("value", "norm"), [(0, 0), (1e30, 2e32)])
def test_clipping_survives_zero_and_huge_gradients(value, norm):
    clipped, found = clip_by_global_norm(np.full(40_000, value, np.float32), 1)
    assert_allclose(found, norm, rtol=1e-6)
    assert_allclose(clipped, 1 / 200 if value else 0, rtol=1e-6)
