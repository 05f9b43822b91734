"""Whatever a compiled function reads has its present value on each call."""

import collections
import dataclasses
import enum
import functools
import gc
import sys
import types
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from function_support import X, counted, uncompiled
from stories import assert_alike, same

import autotape as at
from autotape import nn, optim

BATCH = np.random.default_rng(0).normal(size=(16, 4)).astype(np.float32)
GAIN = 1.0


@same
def test_a_global_a_closure_and_a_default(compiled):
    global GAIN
    GAIN, offset, weights = 1.0, np.zeros(3), np.ones(3)

    def helper(x, weights=weights):
        return GAIN * x * weights + np.exp(offset)

    f = compiled(lambda x: helper(x).sum())
    for step in range(5):
        yield f(X)
        GAIN, weights[step % 3] = GAIN + 0.5, step
        offset = offset + 1 if step % 2 else offset


@same
def test_a_redefined_function_a_partial_and_a_shadowed_builtin(compiled):
    def loss(x):
        return abs(x).sum()

    scaled = functools.partial(lambda x, *, k: k * loss(x), k=2.0)
    f = compiled(lambda x: scaled(x))
    yield f(X)
    scaled.keywords["k"] = 3.0
    yield f(X)
    globals()["abs"] = np.square
    try:
        yield f(X)
    finally:
        del globals()["abs"]

    def loss(x):  # noqa: F811
        return x.max()

    yield f(X)


@same
def test_containers_at_any_depth(compiled):
    Rates = collections.namedtuple("Rates", "a b")
    config = {"terms": [1.0, 2.0], "inner": {"rates": Rates(1.0, np.ones(3))}, "names": {"a"}}

    @compiled
    def f(x):
        total = sum(k * x for k in config["terms"]) * config.get("scale", 1) + ("b" in config["names"])
        return total + config["inner"]["rates"].a * config["inner"]["rates"].b + len(config)

    yield f(X)
    for change in [
        lambda: config["terms"].append(3.0),
        lambda: config["terms"].__setitem__(0, -1.0),
        lambda: config.update(scale=2),
        lambda: config["inner"]["rates"].b.fill(4),
        lambda: config["names"].add("b"),
    ]:
        change()
        yield [f(X) for _ in range(3)]


class Mode(enum.Enum):
    PLAIN, SQUARED = 1, 2


class Base:
    __slots__ = ("__dict__", "slot")
    shared = 1.0

    def term(self, x):
        return x * self.slot

    @staticmethod
    def unit():
        return 1.0

    @classmethod
    def level(cls):
        return cls.shared


class Estimator(Base):
    def __init__(self):
        self.slot, self.__private, self.mode = 1.0, 2.0, Mode.PLAIN

    @property
    def width(self):
        return self.__private * self.shared

    def __getattr__(self, name):
        if name != "extra":
            raise AttributeError(name)
        return self.slot + 1

    def term(self, x):
        y = super().term(x) + self.width + self.extra + self.unit() + self.level() + getattr(self, "bias", 0)
        return y**2 if self.mode is Mode.SQUARED else y


@pytest.mark.parametrize(
    "change",
    [
        lambda e, patch: setattr(e, "slot", 3.0),
        lambda e, patch: setattr(e, "_Estimator__private", 5.0),
        lambda e, patch: setattr(e, "shared", 7.0),
        lambda e, patch: setattr(e, "bias", 7.0),
        lambda e, patch: setattr(e, "extra", 7.0),
        lambda e, patch: setattr(e, "mode", Mode.SQUARED),
        lambda e, patch: setattr(e, "term", np.sin),
        lambda e, patch: patch.setattr(Base, "shared", 4.0),
        lambda e, patch: patch.setattr(Estimator, "shared", 4.0, raising=False),
        lambda e, patch: patch.setattr(Base, "term", lambda self, x: -x),
        lambda e, patch: patch.setattr(Base, "unit", staticmethod(lambda: 9.0)),
        lambda e, patch: patch.setattr(Estimator, "width", property(lambda self: 9.0)),
    ],
)
@pytest.mark.parametrize("is_argument", [False, True])
def test_each_way_to_change_an_object(change, is_argument, monkeypatch):
    e = Estimator()
    f = (
        functools.partial(at.function(lambda e, x: e.term(x)), e)
        if is_argument
        else at.function(lambda x: e.term(x))
    )
    before = f(X)
    assert_alike(before, e.term(X))
    change(e, monkeypatch)
    assert_alike(f(X), e.term(X))
    assert not np.allclose(before, f(X))


def test_new_objects_numbers_arrays_and_lambdas_cause_no_further_traces():
    class Batch:
        def __init__(self, i):
            self.x, self.t, self.weight, self.step = X + i, at.tensor(X * i), i / 7, i

    f, traces = counted(lambda batch, g: g(batch.x * batch.weight + np.exp(batch.x) + batch.t) + batch.step)
    for i in range(20):
        batch = Batch(i)
        assert_alike(
            f(batch, lambda y, i=i: y * i), (batch.x * batch.weight + np.exp(batch.x) + batch.t) * i + i
        )
    assert len(traces) == 3


@pytest.mark.parametrize("size", [2**11 - 1, 2**11, 2**12, 2**12 + 1])
def test_an_array_that_numpy_consumes_or_indexes_is_current_at_any_size(size):
    table, rows = np.zeros(size), np.array([0, size - 1])
    for f in (lambda x: x + np.cumsum(table)[-1], lambda x: x + table[-1], lambda x: x + table[rows].sum()):
        compiled = at.function(f)
        for _ in range(3):
            table[-1] += 1
            assert_alike(compiled(X), f(X))


def test_an_array_that_only_ops_read_is_an_input_and_is_not_compared():
    table = np.ones((3, 3), order="F")
    f, traces = counted(lambda x: x @ table.T + table[0] * x)
    for value in (1, 2):
        table[0, 1] = value
        assert_alike(f(X), X @ table.T + table[0] * X)
    assert len(traces) == 1 and "read on each call: table" in str(f.trace(X))


def training_step(model, optimizer):
    with at.GradientTape() as tape:
        loss = nn.mse_loss(model(BATCH)[:, :1], 2 * BATCH[:, :1])
    optimizer.step(tape.gradient(loss, model.trainable_variables))
    return loss


@same
def test_a_new_model_in_each_fold(compiled):
    step = compiled(lambda: training_step(model, optimizer))
    for fold in range(3):
        model = nn.Sequential(nn.Linear(4, 3, fold), nn.relu, nn.Linear(3, 1, fold))
        optimizer = optim.Adam(model, 0.1)
        yield [step() for _ in range(4)], model.variables


def test_the_models_of_earlier_folds_are_freed():
    step, references = at.function(lambda: training_step(model, optimizer)), []
    for fold in range(3):
        model = nn.Sequential(nn.Linear(4, 1, fold))
        optimizer = optim.Adam(model, 0.1)
        step()
        references.append(weakref.ref(model[0].weight))
    gc.collect(), gc.collect()
    assert [reference() is None for reference in references] == [True, True, False]


@pytest.mark.parametrize("depth", [1, 12], ids=["guard by guard", "by one version"])
@pytest.mark.parametrize(
    "change",
    [
        lambda m: setattr(m[0], "weight", at.Variable(np.ones((4, 4), np.float32))),
        lambda m: vars(m[0]).update(bias=at.Variable(np.ones(4, np.float32))),
        lambda m: m.layers.__setitem__(0, nn.Linear(4, 4, 99)),
        lambda m: m.layers.append(np.sin),
        lambda m: setattr(m, "layers", [*m.layers, nn.Linear(4, 4, 99)]),
        lambda m: setattr(m[0].bias, "trainable", False),
        lambda m: setattr(m[0], "unused", nn.Linear(1, 1, 0)),
        lambda m: setattr(m[1], "rate", 1.0),
    ],
)
def test_each_way_to_change_a_model(change, depth):
    model = nn.Sequential(nn.Linear(4, 4, 0), nn.Dropout(0.0, 0), *[nn.Linear(4, 4, i) for i in range(depth)])

    def f():
        with at.GradientTape() as tape:
            loss = model(BATCH).sum()
        return loss, tape.gradient(loss, model.trainable_variables, unconnected_gradients="zero")

    compiled = at.function(f)
    compiled(), compiled()
    change(model)
    assert_alike(compiled(), f())


def test_an_annealed_dropout_rate_is_an_input():
    layer = nn.Dropout(0.5, 0)
    f, traces = counted(layer)
    for rate in np.linspace(0.1, 0.9, 20).tolist():
        layer.rate = rate
        assert np.isclose(f(np.ones(1000)).max().item(), 1 / (1 - rate))
    assert len(traces) == 2


def test_a_compiled_module_keeps_its_methods():
    model = nn.Sequential(nn.Linear(4, 4, 0), nn.Dropout(0.5, 0))
    compiled = at.function(model)
    assert list(map(id, compiled.trainable_variables)) == list(map(id, model.trainable_variables))
    compiled.eval()
    assert not model.training
    assert_alike(compiled(BATCH), model(BATCH))
    compiled.layers = model.layers[:1]
    assert len(model) == 1


@pytest.mark.parametrize("size", [1, 2], ids=["they could be equal", "they could not"])
def test_a_variable_in_a_list_is_replaced_by_an_equal_one(size):
    weights = [at.Variable(np.ones(size)) for _ in range(3)]
    f = at.function(lambda: [w.assign_add(1.0) for w in weights])
    f()
    weights[1] = at.Variable(np.full(size, 2.0))
    f()
    assert [w[0].item() for w in weights] == [3, 3, 3]


@same
def test_a_layer_that_is_built_in_the_first_call(compiled):
    class Lazy(nn.Module):
        inner = None

        def forward(self, x):
            if self.inner is None:
                self.inner = nn.Linear(x.shape[-1], 2, rng)
            return self.inner(x)

    rng, f = np.random.default_rng(0), compiled(Lazy())
    yield [f(BATCH) for _ in range(4)], rng.random()


@same
def test_the_bodies_of_transforms(compiled):
    state = types.SimpleNamespace(k=1.0, table=np.ones(3))

    def body(total, x):
        return total * state.k + x * state.table[1], None

    mapped, slope = at.vmap(lambda x: x * state.k), at.grad(lambda x: np.sum(x * state.table))
    f = compiled(
        lambda x: (at.scan(body, 0.0, x)[0], mapped(x), slope(x), at.tree_map(lambda y: y * state.k, [x]))
    )
    for step in range(4):
        yield f(X)
        state.k, state.table[1] = step + 0.5, step


def test_an_elementwise_op_and_a_rule_read_their_globals_anew():
    settings = types.ModuleType("settings")
    settings.power, gain = 2.0, 1.0
    op = at.define_op("test_reads_power", elementwise=True, replace=True)(lambda x: x**settings.power)
    at.register_gradient("test_reads_power", replace=True)(lambda g, x: g * gain)
    inside, outside = at.function(at.value_and_grad(op)), at.value_and_grad(at.function(op))
    for settings.power, gain in [(2.0, 1.0), (3.0, 1.0), (3.0, 5.0)]:
        assert_alike([inside(2.0), outside(2.0), at.value_and_grad(op)(2.0)], [(2**settings.power, gain)] * 3)


@pytest.mark.parametrize("wrap", [at.custom_gradient, lambda f: at.recompute_grad(lambda x: f(x)[0])])
def test_a_backward_function_that_a_tape_outside_calls_later(wrap):
    state = types.SimpleNamespace(k=1.0)

    def scaled(x):
        return (x * state.k if x > 0 else -x), lambda g: g * state.k if x > 0 else -g

    f = at.function(wrap(scaled))
    f(1.0)
    for state.k in (1.0, 2.0, 3.0):
        assert_alike([at.grad(f)(1.0), at.grad(f)(-1.0)], [state.k, -1.0])


@same
def test_tables_and_sparse_matrices(compiled):
    frame, matrix = pd.DataFrame({"a": [1.0, 2.0, 3.0]}), scipy.sparse.csr_array(np.eye(3))
    f = compiled(lambda x: matrix @ x * frame["a"].to_numpy() + frame.values[:, 0] + frame["a"].std())
    yield f(X)
    frame.loc[1, "a"] = 9.0
    yield f(X)
    matrix.data[0] = 4
    yield f(X)


@same
def test_a_dataclass_argument_with_a_derived_attribute(compiled):
    @dataclasses.dataclass
    class Grid:
        length: float
        cells: int

        def __post_init__(self):
            self.dx = self.length / self.cells

    f = compiled(lambda grid: np.arange(grid.cells) * grid.dx)
    yield f(Grid(1.0, 4)), f(Grid(2.0, 4)), f(Grid(2.0, 5))


@same
def test_a_float_whose_value_gives_a_shape(compiled):
    f = compiled(lambda x, end: np.arange(0, end, 0.5) * x[0] + np.zeros(int(end / 0.5)))
    yield f(X, 2.0), f(X, 3.0), f(X + 1, 2.0)


def without_source(text, **scope):
    exec(text, scope)
    return scope


def test_a_function_without_source_is_guarded():
    scope = without_source("def f(x): return np.sin(x) * box.k + table", np=np, table=np.ones(3))
    scope["box"] = types.SimpleNamespace(k=1.0)
    f = at.function(scope["f"])
    for change in (lambda: None, lambda: scope["table"].fill(3), lambda: setattr(scope["box"], "k", 2.0)):
        change()
        assert_alike(f(X), scope["f"](X))


@pytest.mark.parametrize(
    "line", ["box.k += 1", "seen.append(1)", "box.k = rng.random()", "table[:] = table + 1", "print(end='')"]
)
def test_a_function_without_source_and_with_effects_runs_uncompiled(line):
    def results(compiled):
        scope = {
            "box": types.SimpleNamespace(k=1.0),
            "seen": [],
            "rng": np.random.default_rng(0),
            "table": np.ones(3),
        }
        f = compiled(
            without_source(f"def f(x):\n {line}\n return x * box.k * table + len(seen)", **scope)["f"]
        )
        return [f(X) for _ in range(3)]

    with uncompiled():
        assert_alike(results(at.function), results(lambda f: f))


def test_a_file_that_was_edited_after_it_was_imported(tmp_path, monkeypatch):
    (path := tmp_path / "edited.py").write_text("def f(x):\n    return x + 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    f = __import__("edited").f
    del sys.modules["edited"]
    path.write_text("def f(x):\n    return x - 1\n")
    assert_alike(at.function(f)(X), X + 1)


def test_the_trace_and_the_profile_say_what_is_guarded_and_why_it_was_traced_again():
    config = types.SimpleNamespace(beta=1.0, kind="a")
    f = at.function(lambda x: x * config.beta if config.kind == "a" else x)
    f(X)
    config.beta = 2.0
    with at.profile() as profile:
        f(X)
    for text in (str(f.trace(X)), str(profile)):
        assert "guarded: config, config.kind" in text and "read on each call: config.beta" in text
        assert "traced again: config.beta changed" in text
