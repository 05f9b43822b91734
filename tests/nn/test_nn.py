import copy
import dataclasses
import pickle
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape import nn

Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    content: object


class Tangle(nn.Module):
    def __init__(self):
        self.scale = at.Variable(2.0)
        self.blocks = [nn.Linear(2, 2, 0), {"z": nn.Linear(2, 1, 1, bias=False), "a": at.Variable(1.0)}]
        self.pair = Pair(self.scale, Box(at.Variable([1.0], trainable=False)))
        self.calls = at.Variable(0)
        self.rng = at.random.Generator(0)
        self.blocks[0].parent = self
        self.blocks.append(self.blocks)

    def forward(self, x, shift=0.0):
        return self.blocks[1]["z"](self.blocks[0](x)) * self.scale + shift


def ids(variables):
    return [id(variable) for variable in variables]


def test_variables_are_found_once_and_in_order():
    model = Tangle()
    named = model._named_variables()
    trainable = ["scale", "blocks.0.weight", "blocks.0.bias", "blocks.1.z.weight", "blocks.1.a"]
    assert list(named) == [*trainable, "pair.right.content", "calls", "rng.seed", "rng.position"]
    assert named["blocks.1.z.weight"] is model.blocks[1]["z"].weight
    assert ids(model.variables) == ids(named.values())
    assert ids(model.trainable_variables) == ids(named[name] for name in trainable)


def test_variables_follow_later_changes():
    layer = nn.Linear(2, 2)
    assert len(layer.trainable_variables) == 2
    layer.weight.trainable = False
    layer.gain = at.Variable(1.0)
    assert ids(layer.trainable_variables) == ids([layer.bias, layer.gain])


def test_a_bound_method_leads_to_its_module():
    layer = nn.Linear(2, 2)
    assert ids(nn.Sequential(layer.forward).variables) == ids(layer.variables)


def test_ambiguous_containers_are_refused():
    model = nn.Module()
    model.parts = {at.Variable(1.0)}
    with pytest.raises(TypeError, match="in a list"):
        _ = model.variables
    model.parts = {1: at.Variable(1.0), "1": at.Variable(1.0)}
    with pytest.raises(TypeError, match=r"parts\.1"):
        model._named_variables()


def test_modes_reach_every_module():
    @dataclasses.dataclass(frozen=True)
    class Frozen(nn.Module):
        inner: nn.Module

    model, other = Frozen(Tangle()), Tangle()
    modules = [model, model.inner, model.inner.blocks[1]["z"]]
    assert all(module.training for module in modules)
    assert model.eval() is model
    assert not any(module.training for module in modules)
    assert other.training
    assert model.train() is model
    assert all(module.training for module in modules)


def test_a_module_defines_forward_or_call():
    class Double(nn.Module):
        def __call__(self, x):
            return 2 * x

    assert nn.Sequential(Double(), lambda x: x + 1, Double())(3) == 14
    assert Tangle()([0, 0], shift=5.0).tolist() == [5]
    with pytest.raises(NotImplementedError, match="forward or __call__"):
        nn.Module()(1)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_keeps_values_sharing_and_mode_with_fresh_variables(clone):
    model = nn.Sequential(Tangle(), nn.relu, at.tanh, nn.gelu).eval()
    twin, x = clone(model), np.random.default_rng(0).normal(size=(8, 2))
    assert_array_equal(twin(x), model(x))
    assert not twin[0].training
    assert twin[0].pair.left is twin[0].scale
    assert twin[0].blocks[0].parent is twin[0]
    assert list(twin._named_variables()) == list(model._named_variables())
    with at.GradientTape() as tape:
        y = twin(x)
    ours, theirs = tape.gradient(y, (twin[0].scale, model[0].scale), unconnected_gradients="none")
    assert ours != 0
    assert theirs is None


def test_repr_outlines_the_layers_and_counts_shared_ones_once():
    shared = nn.Linear(50, 50)
    head = nn.Sequential(nn.Linear(50, 1, bias=False, dtype=float))
    assert repr(nn.Sequential(shared, nn.relu, shared, nn.relu, head)).splitlines() == [
        "Sequential(), 2,600 parameters",
        "  layers.0: Linear(50, 50), 2,550 parameters",
        "  layers.1: relu",
        "  layers.2: Linear(50, 50), as above",
        "  layers.3: relu",
        "  layers.4: Sequential(), 50 parameters",
        "    layers.0: Linear(50, 1, bias=False, dtype=float64), 50 parameters",
    ]
    assert "parent: Tangle(), as above" in repr(Tangle())


def test_sequential_is_a_sequence_of_callables():
    layer = nn.Linear(2, 3)
    model = nn.Sequential(layer, nn.relu, at.sum)
    assert (len(model), model[0], list(model)) == (3, layer, [layer, nn.relu, at.sum])
    assert_array_equal(model[:2]([1, 2]), nn.relu(layer([1, 2])))
    with pytest.raises(TypeError, match=r"Sequential\(\*layers\)"):
        nn.Sequential([layer])
    with pytest.raises(TypeError, match="layer 1 is a class"):
        nn.Sequential(layer, nn.Linear)


@pytest.mark.parametrize("batch", [(), (5,), (2, 5), (0,)])
def test_linear_values_and_gradients(batch):
    rng = np.random.default_rng(0)
    layer = nn.Linear(3, 4, 0, dtype=np.float64)
    layer.bias.assign(rng.normal(size=4))
    x, upstream, w = rng.normal(size=(*batch, 3)), rng.normal(size=(*batch, 4)), layer.weight.numpy()
    with at.GradientTape() as tape:
        y = layer(x)
    to_weight, to_bias = tape.gradient(y, layer.trainable_variables, upstream)
    assert_allclose(y, x @ w + layer.bias.numpy(), rtol=1e-12)
    assert_allclose(to_weight, x.reshape(-1, 3).T @ upstream.reshape(-1, 4), rtol=1e-12)
    assert_allclose(to_bias, upstream.reshape(-1, 4).sum(0), rtol=1e-12)


def test_linear_computes_in_its_own_dtype():
    layer = nn.Linear(3, 2, 0)
    assert {layer(np.ones(3, dtype)).dtype for dtype in (float, np.float16, int, bool)} == {np.dtype("f4")}
    gradient = at.grad(lambda x: layer(x).sum())(np.ones(3))
    assert gradient.dtype == np.float64
    assert_allclose(gradient, layer.weight.numpy().sum(1), rtol=1e-6)


def test_linear_starts_at_glorots_scale():
    rng = at.random.Generator(0)
    first, second = nn.Linear(200, 300, rng), nn.Linear(200, 300, rng)
    assert_allclose(first.weight.numpy().var(), 2 / 500, rtol=0.02)
    assert not first.bias.any()
    assert_array_equal(first.weight, nn.Linear(200, 300, rng=0).weight)
    assert not np.array_equal(first.weight, second.weight)


def test_linear_names_what_is_wrong():
    with pytest.raises(ValueError, match=r"Linear\(3, 2\).*size 3.*\(5, 4\)"):
        nn.Linear(3, 2)(np.ones((5, 4)))
    with pytest.raises(ValueError, match=r"shape \(\)"):
        nn.Linear(1, 2)(1.0)
    with pytest.raises(ValueError, match="at least 1"):
        nn.Linear(0, 2)
    with pytest.raises(TypeError, match="n_out"):
        nn.Linear(2, 2.5)
    with pytest.raises(TypeError, match="floating"):
        nn.Linear(2, 2, dtype=int)
