"""An optimiser's state follows its Variable, and all of a module's state is saved or refused."""

import functools
import logging
import random
import sys
from collections import namedtuple
from types import MappingProxyType

import numpy as np
import pytest
from checkpoint_support import Holder
from function_support import counted

import autotape as at
from autotape import nn
from autotape.checkpoint import CheckpointError, Reader, restore, save

pytestmark = pytest.mark.filterwarnings("error")
Pair = namedtuple("Pair", "left right")
GIVEN = {
    "module": lambda model: model,
    "list": lambda model: model.trainable_variables,
    "dict": lambda model: model.named_variables(),
    "dict of lists": lambda model: {"all": model.trainable_variables},
    "modules": lambda model: list(vars(model).values()),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a"


def module(**attributes):
    result = nn.Module()
    vars(result).update(attributes)
    return result


def training(order, given, steps=0):
    model = module(**{name: module(w=at.Variable(0.0)) for name in order})
    optimizer = at.optim.SGD(GIVEN[given](model), 1.0, momentum=0.5)
    state = {"model": model, "optimizer": optimizer}
    for _ in range(steps):
        step(state, given)
    return state


def step(state, given):
    model = state["model"]
    tree = at.tree_map(lambda x: getattr(x, "trainable_variables", x), GIVEN[given](model))
    state["optimizer"].step(at.tree_map(lambda v: 2.0 if v is model.a.w else -100.0, tree))
    return [model.a.w.item(), model.b.w.item()]


@pytest.mark.parametrize("given", GIVEN)
@pytest.mark.parametrize("way", ["together", "apart", "saved together", "restored together"])
def test_state_follows_its_variable(tmp_path, given, way):
    old, new = training("ab", given, 1), training("ba", given)
    save(tmp_path / "both", old)
    for key in old:
        save(tmp_path / key, {key: old[key]})
    if way == "together":
        restore(tmp_path / "both", new)
    for key in new if way != "together" else ():
        if way == "apart":
            restore(tmp_path / key, {key: new[key]})
            continue
        file, tree = ("both", {key: new[key]}) if way == "saved together" else (key, new)
        with pytest.warns(UserWarning, match="skipped"):
            restore(tmp_path / file, tree, partial=True)
    assert step(new, given) == [-5, 250]


@pytest.mark.parametrize("given", GIVEN)
def test_the_optimiser_may_be_given_its_variables_in_another_way(path, given):
    save(path, training("ab", "module", 1))
    assert step(restore(path, training("ba", given)), given) == [-5, 250]


def test_an_optimiser_inside_its_module(path):
    old, new = training("ab", "list", 1), training("ba", "list")
    save(path, module(**old))
    restore(path, module(**new))
    assert step(new, "list") == [-5, 250]


def test_a_list_alone_needs_its_weights_first(path):
    save(path, training("ab", "list", 1)["optimizer"])
    for partial in (False, True):
        with pytest.raises(CheckpointError, match="Restore them first"):
            restore(path, training("ab", "list")["optimizer"], partial=partial)


def test_variables_that_look_alike(path):
    variables = [at.Variable(0.0), at.Variable(0.0), at.Variable([0.0])]
    optimizer = at.optim.SGD(variables, 0.0, momentum=0.5)
    save(path, optimizer)  # their states are alike too
    optimizer.step([1.0, 2.0, [3.0]])
    restore(path, optimizer)
    assert not any(state["velocity"].any() for *_, state in optimizer._trained())


def twins(order=(0, 1, 2), gradients=None):
    variables = [at.Variable(0.0), at.Variable(0.0), at.Variable(5.0)]
    optimizer = at.optim.SGD([variables[n] for n in order], 0.0, momentum=0.5)
    if gradients:
        optimizer.step(gradients)
    return {"variables": variables, "optimizer": optimizer}


def velocities(tree):
    return [state["velocity"].item() for *_, state in tree["optimizer"]._trained()]


@pytest.mark.parametrize("gradients", [[1.0, 2.0, 3.0], [1.0, 1.0, 3.0]])
def test_equal_variables_go_by_their_order(path, gradients):
    old = twins(gradients=gradients)
    save(path, old["optimizer"])
    restore(path, (new := twins())["optimizer"])
    assert velocities(new) == velocities(old)
    for saved, restored in ((old, ["optimizer"]), ({"optimizer": old["optimizer"]}, old)):
        save(path, saved)
        new = twins()
        with pytest.warns(UserWarning, match="skipped"):
            restore(path, {key: new[key] for key in restored}, partial=True)
        assert velocities(new) == velocities(old)


@pytest.mark.parametrize("order", [(1, 0, 2), (2, 0, 1)])
def test_equal_variables_in_another_order(path, order):
    save(path, twins(gradients=[1.0, 2.0, 3.0])["optimizer"])
    new = twins(order)
    for partial in (False, True):
        with pytest.raises(CheckpointError, match="keep the order"):
            restore(path, new["optimizer"], partial=partial)
    assert velocities(new) == [0, 0, 0]
    save(path, (old := twins(gradients=[1.0, 1.0, 3.0]))["optimizer"])  # nothing to swap
    restore(path, new["optimizer"])
    assert velocities(new) == [velocities(old)[n] for n in order]


def stateful(n):
    return module(
        tensor=at.tensor(n),
        array=np.full(2, n),
        nested=[{"k": (Pair(at.tensor(n), 1), np.array(n))}],
        helper=Holder(w=at.Variable(n), inner=Holder(mean=np.array(n), layer=nn.Linear(1, 1, int(n)))),
        prior=at.stats.norm(at.Variable(n), 1.0),
        rate=n,
        scale=np.float32(n),
        labels=np.array([str(n)]),
        foreign=[logging.getLogger("a"), np, np.sin, sys.stderr, nn.relu, Holder, at.function(np.exp)],
    )


def test_all_state_is_restored_and_python_settings_stay(path):
    save(path, old := stateful(1.0))
    new = restore(path, stateful(2.0))
    pair, array = new.nested[0]["k"]
    assert [new.tensor, *new.array, pair.left, array, new.helper.w, new.helper.inner.mean] == [1] * 7
    assert (type(new.tensor), type(new.array), type(pair)) == (at.Tensor, np.ndarray, Pair)
    assert new.helper.inner.layer.weight == old.helper.inner.layer.weight
    assert new.prior.cdf(1.0) == 0.5
    assert (new.rate, new.scale, new.labels[0]) == (2, 1, "2.0")


def test_a_mismatch_changes_no_attribute(path):
    save(path, stateful(1.0))
    new = stateful(2.0)
    new.other = np.zeros(3)
    with pytest.raises(CheckpointError, match=r"(?s)untracked.*'other' is in the tree"):
        restore(path, new)
    assert (new.tensor, new.helper.w) == (2, 2)
    save(path, module(w=at.Variable(1.0), fixed={"a": np.ones(1)}))
    with pytest.raises(CheckpointError, match="Make it a dict"):
        restore(path, new := module(w=at.Variable(0.0), fixed=MappingProxyType({"a": np.zeros(1)})))
    assert new.w == 0


def test_attributes_that_are_set_on_first_use(path):
    history = [at.tensor(n) for n in range(12)]
    save(path, module(a=at.ones(2), b=np.ones(1), c=at.tensor(3), history=history, by={"x": np.array(4)}))
    new = restore(path, module(a=None, b=0.0, history=[], by={}))
    assert (new.a.tolist(), new.b.tolist(), new.c, new.by) == ([1, 1], [1], 3, {"x": 4})
    assert (type(new.a), type(new.b), new.history) == (at.Tensor, np.ndarray, list(range(12)))
    save(path, module(total=np.zeros(()) + 2))  # which is a NumPy scalar
    assert restore(path, module(total=np.zeros(()))).total == 2


@pytest.mark.parametrize("make", [np.array, at.tensor])
def test_sharing_within_the_module_is_kept_and_other_holders_are_untouched(path, make):
    def build(values):
        whole = make(values)
        return module(part=whole[1:], whole=whole, same=whole)

    save(path, build([1.0, 2.0]))
    new = build([0.0, 0.0])
    before = new.whole
    restore(path, new)
    assert (before.tolist(), new.whole.tolist(), new.part.tolist()) == ([0, 0], [1, 2], [2])
    new.whole[1] = 5
    assert (new.same.tolist(), new.part.tolist()) == ([1, 5], [5])
    save(path, module(part=make([7.0]), whole=make([1.0, 2.0]), same=make([3.0, 4.0])))
    restore(path, new)
    assert [x.tolist() for x in vars(new).values()] == [[7], [1, 2], [3, 4]]


def test_a_compiled_function_sees_restored_attributes(path):
    model = module(t=at.tensor(1.0), a=np.array(10.0))
    f, traces = counted(lambda x: x * model.t + model.a)
    save(path, module(t=at.tensor(2.0), a=np.array(20.0)))
    assert f(1.0) == f(1.0) == 11
    for _ in range(2):
        restore(path, model)
        assert (f(1.0), len(traces)) == (22, 1)


@pytest.mark.parametrize(
    "make",
    [
        np.random.default_rng,
        np.random.RandomState,
        random.Random,
        *[lambda n, kind=kind: np.random.Generator(kind(n)) for kind in (np.random.Philox, np.random.SFC64)],
    ],
)
def test_other_libraries_generators(path, make):
    old, new = [module(rng=make(1)), make(2)], [module(rng=make(3)), make(4)]
    old[0].rng.random()
    save(path, old)
    restore(path, new)
    assert (new[0].rng.random(), new[1].random()) == (old[0].rng.random(), old[1].random())
    with pytest.raises(CheckpointError, match="this kind of generator"):
        restore(path, [module(rng=np.random.MT19937(0)), np.random.PCG64DXSM(0)])


def closing_over(w):
    return lambda x: x * w


@pytest.mark.parametrize(
    "make",
    [
        lambda: pytest.importorskip("pandas").DataFrame({"a": [1.0]}),
        lambda: np.array([None]),
        lambda: np.ma.masked_array([1.0]),
        lambda: iter([1]),
        lambda: at.data.prefetch([1]),
        lambda: closing_over(at.Variable(1.0)),
        lambda: at.function(closing_over(nn.Linear(1, 1))),
        lambda: functools.partial(np.add, at.Variable(1.0)),
        lambda: at.random.Generator(0).normal,
    ],
)
def test_what_cannot_be_saved_is_refused_until_it_is_untracked(path, make):
    model = module(w=at.Variable(1.0), odd=make())
    assert len(model.variables) == 1
    with pytest.raises(TypeError, match=r"'odd.*untracked"):
        save(path, model)
    assert not path.exists()
    model.untracked = ("odd",)
    save(path, model)
    assert list(Reader(path).shapes) == ["w"]


class Caching(nn.Module):
    def __init__(self, seed):
        self.layer = nn.Linear(2, 2, seed)

    def forward(self, x):
        self.last = self.layer(x)
        return self.last


@pytest.mark.parametrize("make", [np.array, at.tensor])
@pytest.mark.parametrize("values", [[[0.0, 0.0]], [0.0], [0.0] * 4, [0, 0]])
def test_an_attribute_takes_the_stored_shape_and_dtype(path, make, values):
    def build(values):
        whole = make(values)
        return module(whole=whole, part=whole[1:])

    save(path, old := build(values))
    new = restore(path, build([0.0, 0.0]))
    for name, value in vars(old).items():
        got = getattr(new, name)
        assert (type(got), got.shape, got.dtype) == (type(value), value.shape, value.dtype)


def test_a_variable_keeps_its_shape(path):
    for saved, here in ((np.array, at.Variable), (at.Variable, np.array)):
        save(path, module(w=saved([1.0])))
        with pytest.raises(CheckpointError, match="of shape"):
            restore(path, module(w=here([1.0, 2.0])))


CALLS = {
    "eager": lambda model, x: model(x),
    "compiled": lambda model, x: at.function(model)(x),
    "vmap": lambda model, x: at.vmap(model)(x),
    "none": lambda model, x: None,
}


@pytest.mark.parametrize("before_restore", CALLS)
@pytest.mark.parametrize("before_save", ["eager", "compiled", "vmap"])
def test_a_cache_that_may_have_escaped(path, before_save, before_restore):
    old, new = Caching(0), Caching(1)
    CALLS[before_save](old, np.ones((3, 2)))
    CALLS[before_restore](new, np.ones((1, 2)))
    cache = vars(new).get("last")
    save(path, old)
    assert ("last" in Reader(path).shapes) == (before_save in ("eager", "compiled"))
    restore(path, new)
    assert new.layer.weight.tolist() == old.layer.weight.tolist()
    if before_save in ("eager", "compiled"):
        assert new.last.tolist() == old.last.tolist()
    else:
        assert vars(new).get("last") is cache


def test_an_escaped_tensor_is_no_excuse_elsewhere(path):
    at.vmap(model := Caching(0))(np.ones((3, 2)))
    with pytest.raises(at.AutotapeError, match="escaped"):
        save(path, {"last": model.last})
    save(path, model)
    model.last = at.Variable(1.0)
    with pytest.raises(CheckpointError, match="'last' is in the tree"):
        restore(path, model)


@pytest.mark.parametrize("kind", [np.float64, np.float32, np.int8, np.bool_, np.complex64])
def test_numpy_scalars_keep_their_type(path, kind):
    save(path, module(best=kind(1), pair=Pair(kind(1), 2), log=[kind(1)]))
    for start in ({"best": kind(0)}, {"best": np.inf}, {"best": None}, {}):
        new = restore(path, module(pair=Pair(kind(0), 2), log=[], **start))
        assert [(type(x), x) for x in (new.best, new.pair.left, *new.log)] == [(kind, 1)] * 3


def test_a_numpy_scalar_without_a_counterpart_warns(path):
    save(path, module(w=at.Variable(1.0), best=np.inf, by_epoch={3: np.float64(1)}))
    with pytest.warns(UserWarning, match=r"(?s)'by_epoch.3' is in the file.*'best' is in the tree"):
        new = restore(path, module(w=at.Variable(0.0), best=np.float64(2), by_epoch={}))
    assert (new.w, new.best) == (1, 2)


def test_an_untracked_attribute_is_not_restored(path):
    save(path, module(w=at.Variable(1.0), cache=(np.ones(2), np.ones(3))))
    new = restore(path, module(w=at.Variable(0.0), cache=None, untracked=("cache",)))
    assert (new.w, new.cache) == (1, None)


def test_plain_objects_are_parts_and_owners_are_not(path):
    model, rival = module(helper=Holder(gain=at.Variable(1.0)), w=at.Variable(2.0)), nn.Linear(1, 1)
    model.helper.back, model.helper.itself = model, model.helper
    model.trainer, model.scaled = Holder(models=[model, rival]), closing_over(model)
    assert list(model.named_variables()) == ["w", "helper.gain"]
    model.eval()
    assert rival.training
    with pytest.raises(TypeError, match=r"'trainer\.models\.1\.weight' would be left out"):
        save(path, model)
    save(path, [model, rival])
    assert list(Reader(path).shapes) == ["0.w", "0.helper.gain", "1.weight", "1.bias"]
