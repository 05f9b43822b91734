"""The gradient of a large table stays as rows up to the update, and nothing else can tell."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import autotape as at
from autotape.ops import rows as module
from autotape.ops.rows import FEW_REPEATS, FEW_ROWS, LARGE_TABLE, RowTensor

WIDTH = 8
ROWS = LARGE_TABLE // WIDTH
START = np.random.default_rng(0).normal(size=(ROWS, WIDTH))
BATCHES = [np.array([[3, 7, 3], [-1, ROWS - 1, 9]]), np.array([[7, 8, 8], [0, 1, 2]])] * 2
modes = pytest.mark.parametrize("mode", [lambda f: f, at.function], ids=["eager", "compiled"])

LOSSES = {
    "plain": lambda table, ids: (table[ids] ** 2).sum(),
    "twice": lambda table, ids: (table[ids[0]] * table[ids[1]]).sum(),
    "with a pole": lambda table, ids: np.sqrt(abs(table[ids] - table[ids[:1]])).sum(1)[1].sum(),
    "with a norm": lambda table, ids: np.linalg.norm(table[ids], axis=-1).sum(),
    "tied": lambda table, ids: np.tanh(table[ids] @ table.T).mean(),
}
OPTIMISERS = {
    "SGD": lambda v: at.optim.SGD(v, 0.1),
    "momentum": lambda v: at.optim.SGD(v, 0.1, momentum=0.9),
    "decay": lambda v: at.optim.SGD(v, 0.1, weight_decay=0.1),
    "Adam": lambda v: at.optim.Adam(v, 0.1),
    "lazy": lambda v: at.optim.AdamW(v, 0.1, lazy=True),
}


def gradient(table, ids, loss="plain"):
    with at.GradientTape() as tape:
        value = LOSSES[loss](table, ids)
    return tape.gradient(value, table)


def trainer(table, optimiser, loss="plain", change=lambda g: g):
    optimizer = OPTIMISERS[optimiser](table)
    return lambda ids: optimizer.step(change(gradient(table, ids, loss)))


def clipped(g):
    return at.optim.clip_by_global_norm(g / 3, 0.5)[0]


def trained(mode, *options):
    table = at.Variable(START)
    step = mode(trainer(table, *options))
    for ids in BATCHES:
        step(ids)
    return table.numpy()


@modes
@pytest.mark.parametrize(
    "options",
    [
        *[(name, "plain") for name in OPTIMISERS],
        *[("SGD", loss, clipped) for loss in LOSSES],
        ("lazy", "twice", clipped),
        ("SGD", "plain", lambda g: 2 * g - g * 0.5),
        ("SGD", "plain", lambda g: g + 1),
        ("SGD", "plain", lambda g: g * np.inf),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_the_result_is_that_of_dense_gradients(mode, options, monkeypatch):
    found = trained(mode, *options)
    monkeypatch.setattr(module, "LARGE_TABLE", 2**60)
    np.testing.assert_allclose(found, trained(lambda f: f, *options), rtol=1e-13, atol=1e-15)


def test_lazy_adam_leaves_other_rows_and_their_moments_alone():
    table, wanted, moments = at.Variable(START), START.copy(), np.zeros((2, *START.shape))
    optimizer = at.optim.Adam(table, 0.1, lazy=True)
    for count, ids in enumerate(BATCHES, 1):
        optimizer.step(gradient(table, ids))
        rows, times = np.unique(ids % ROWS, return_counts=True)
        g = 2 * wanted[rows] * times[:, None]
        moments[:, rows] = 0.9 * moments[0, rows] + 0.1 * g, 0.999 * moments[1, rows] + 0.001 * g**2
        mean, square = moments[0, rows] / (1 - 0.9**count), moments[1, rows] / (1 - 0.999**count)
        wanted[rows] -= 0.1 * mean / (np.sqrt(square) + 1e-8)
    np.testing.assert_allclose(table, wanted, rtol=1e-12)


@modes
@pytest.mark.parametrize(
    "options", [("SGD", "plain"), ("lazy", "twice", clipped), ("SGD", "with a norm", clipped)]
)
def test_a_step_makes_no_array_like_the_table(mode, options):
    step = mode(trainer(at.Variable(START), *options))
    step(BATCHES[0]), step(BATCHES[0])
    tracemalloc.start()
    try:
        step(BATCHES[1])
        assert tracemalloc.get_traced_memory()[1] < START.nbytes / 4
    finally:
        tracemalloc.stop()


@modes
@pytest.mark.parametrize("keep", [at.copy, at.stop_gradient, lambda v: v.copy()[3], np.asarray, copy.copy])
def test_what_was_read_from_the_table_keeps_its_values(mode, keep):
    table = at.Variable(START)
    step = mode(trainer(table, "SGD"))
    for ids in BATCHES:
        kept = keep(table)
        before = np.array(kept, copy=True)
        step(ids)
        np.testing.assert_array_equal(kept, before)


def test_an_open_gradient_sees_the_table_as_it_was():
    table = at.Variable(START)
    with at.GradientTape() as tape:
        loss = (table**2).sum()
    trainer(table, "SGD")(BATCHES[0])
    np.testing.assert_array_equal(tape.gradient(loss, table), 2 * START)


def written(g):
    g[3] += 1
    return g


@pytest.mark.parametrize(
    "use",
    [
        np.asarray,
        written,
        lambda g: (*g.shape, g.ndim, g.size, len(g), g.dtype.itemsize),
        lambda g: -2 * g / 4,
        lambda g: g * np.ones(WIDTH),
        lambda g: g * np.nan,
        lambda g: pickle.loads(pickle.dumps(g)),
        at.function(lambda g: g.sum(0)),
        lambda g: at.function(lambda: g.sum(0))(),
        at.vmap(lambda row: row.sum()),
        at.grad(lambda g: (g * 2 * g).sum()),
    ],
)
def test_it_is_an_ordinary_tensor(use):
    g = gradient(at.Variable(START), BATCHES[0])
    assert type(g) is RowTensor and isinstance(g, at.Tensor)
    wanted = np.zeros_like(START)
    np.add.at(wanted, BATCHES[0], 2 * START[BATCHES[0]])
    np.testing.assert_allclose(use(g), use(at.tensor(wanted)), rtol=1e-14)


@pytest.mark.parametrize(
    ("rows", "count", "is_held"),
    [(ROWS, ROWS // FEW_ROWS, True), (ROWS, ROWS // FEW_ROWS + 1, False), (ROWS - 1, 2, False)],
)
def test_only_a_few_rows_of_a_large_table_are_held(rows, count, is_held):
    g = gradient(at.Variable(START[:rows]), np.arange(count))
    assert (type(g) is RowTensor) is is_held
    np.testing.assert_array_equal(g, 2 * START[:rows] * (np.arange(rows) < count)[:, None])


@pytest.mark.parametrize("repeats", [0, FEW_REPEATS, FEW_REPEATS + 1])
def test_repeated_rows_add_up_as_in_a_dense_gradient(repeats):
    rng, wanted = np.random.default_rng(0), np.zeros_like(START)
    ids = rng.permutation(np.concatenate([np.arange(100), rng.integers(0, 30, repeats)]))
    table, weights = at.Variable(START), rng.normal(size=(len(ids), WIDTH))
    with at.GradientTape() as tape:
        loss = (table[ids] * weights).sum()
    at.optim.SGD(table, 1.0).step(tape.gradient(loss, table))
    np.add.at(wanted, ids, weights)
    np.testing.assert_array_equal(table, START - wanted)


@modes
def test_a_bad_index_changes_nothing(mode):
    table = at.Variable(START)

    @mode
    def write(ids):
        table[ids] = np.ones((2, WIDTH))

    with pytest.raises(IndexError):
        write(np.array([0, ROWS]))
    np.testing.assert_array_equal(table, START)
    write(np.array([-1, 2]))
    np.testing.assert_array_equal(np.flatnonzero((table.numpy() != START).any(1)), [2, ROWS - 1])


def test_a_compiled_step_works_under_a_tape_and_at_any_batch_size():
    table, twin = at.Variable(START), at.Variable(START)
    step, plain = at.function(trainer(table, "lazy")), trainer(twin, "lazy")
    for count in (5, 6, 40, 9):
        step(np.arange(count) % 7), plain(np.arange(count) % 7)
    assert len(step._traces) == 2
    with at.GradientTape(watch_accessed_variables=False):
        step(np.arange(3)), plain(np.arange(3))
    np.testing.assert_allclose(table, twin, rtol=1e-13)
