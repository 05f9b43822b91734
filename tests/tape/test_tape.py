"""The tape's targets and sources: a gradient is right, or there is an error."""

import dataclasses
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tape_support import watching

import autotape as at

Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: object
    bias: object


def test_gradient_descent_fits_a_line():
    x = np.random.default_rng(0).normal(size=(50, 3))
    y, w = x @ [1.0, -2.0, 3.0], at.Variable(np.zeros(3))
    for _ in range(200):
        with at.GradientTape() as tape:
            loss = np.mean((x @ w - y) ** 2)
        w.assign_sub(0.2 * tape.gradient(loss, w))
    assert_allclose(w.numpy(), [1, -2, 3], rtol=1e-12)


def test_trees_keep_their_structure_and_key_order():
    a, b, c = (at.Variable(value) for value in (1.0, 2.0, 3.0))
    with at.GradientTape() as tape:
        target = {"y": [a * b], "x": (b * c * np.ones(2),)}
    found = tape.gradient(target, {"z": Layer(a, None), "a": Pair([b], (c, c))})
    assert list(found) == ["z", "a"]
    assert type(found["a"]) is Pair
    assert at.tree_map(float, found) == {"z": Layer(2, None), "a": Pair([7], (4, 4))}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 1), (2, 3)])
def test_a_gradient_has_its_sources_shape_and_dtype(dtype, shape):
    w = at.Variable(np.ones(shape, dtype))
    with at.GradientTape() as tape:
        y = w * np.full((4, 2, 3), 2.0)
    gradient = tape.gradient(y, w)
    assert (type(gradient), gradient.dtype) == (at.Tensor, dtype)
    assert gradient.tolist() == np.full(shape, 48 / w.size).tolist()


def test_intermediates_can_be_sources_and_targets():
    w = at.Variable(2.0)
    with at.GradientTape(persistent=True) as tape:
        h = w * w
        y = h * h + w
    assert tape.gradient(y, h).item() == 8
    assert [g.item() for g in tape.gradient([y, h, h], [h, w])] == [10, 41]


@pytest.mark.parametrize("make", [at.tensor, at.Variable])
def test_a_source_can_be_its_own_target(make):
    x = make([1.0, 2.0])
    with at.GradientTape() as tape:
        if make is at.tensor:
            tape.watch(x)
    assert tape.gradient(x, x).tolist() == [1, 1]


def test_gradients_share_nothing_that_can_be_written():
    a, b, upstream = at.Variable([1.0, 2.0]), at.Variable([3.0, 4.0]), np.ones(2)
    with at.GradientTape() as tape:
        y = a + b
    first, second = tape.gradient(y, [a, b], upstream)
    first *= 5
    upstream[:] = 9
    assert (first.tolist(), second.tolist()) == ([5, 5], [1, 1])


def test_output_gradients_weight_the_targets():
    w = at.Variable([1.0, 2.0])
    with at.GradientTape() as tape:
        target = {"a": w * w, "b": w.sum()}
    assert tape.gradient(target, w, {"b": 10, "a": [1, -1]}).tolist() == [12, 6]


@pytest.mark.parametrize("wrong", [[1.0], [np.ones(3)], [np.ones((1, 2))], [np.ones(2)] * 2, {"a": 1}])
def test_wrong_output_gradients_raise_and_do_not_use_up_the_tape(wrong):
    w = at.Variable([1.0, 2.0])
    with at.GradientTape() as tape:
        y = w * w
    with pytest.raises(at.GradientError, match="output_gradients"):
        tape.gradient([y], w, wrong)
    assert tape.gradient(y, w).tolist() == [2, 4]


def test_arguments_that_are_not_tensors_are_named():
    w = at.Variable(1.0)
    with at.GradientTape() as tape:
        y = w * w
        with pytest.raises(TypeError, match="ndarray"):
            tape.watch(np.ones(2))
    with pytest.raises(at.GradientError, match=r"sources\['b'\] is a ndarray"):
        tape.gradient(y, {"a": w, "b": np.ones(2)})
    with pytest.raises(at.GradientError, match="target is a float"):
        tape.gradient(y.item(), w)
    with pytest.raises(ValueError, match="unconnected_gradients"):
        tape.gradient(y, w, unconnected_gradients="zeros")


# Unconnected sources


@pytest.mark.parametrize("mode", ["auto", "zero", "none", "error"])
@pytest.mark.parametrize(
    ("source", "is_watched", "complaint"),
    [
        (at.tensor([1.0, 2.0]), True, None),
        (at.Variable([1.0, 2.0]), False, None),
        (at.Variable([1.0, 2.0], trainable=False), True, None),
        (at.tensor([1.0, 2.0]), False, "never watched"),
        (at.Variable([1.0, 2.0], trainable=False), False, "not trainable"),
        (at.tensor([1, 2]), True, "not floating point"),
        (at.Variable([1, 2]), False, "not floating point"),
    ],
)
def test_an_unused_source(mode, source, is_watched, complaint):
    w = at.Variable(3.0)
    with watching([source] if is_watched else []) as tape:
        y = w * w
    if mode == "error" or (mode == "auto" and complaint):
        with pytest.raises(at.GradientError, match=rf"sources\[1\].*{complaint or 'does not depend'}"):
            tape.gradient(y, [w, source], unconnected_gradients=mode)
        return
    used, unused = tape.gradient(y, [w, source], unconnected_gradients=mode)
    assert used.item() == 6
    assert unused is None if mode == "none" else (unused.tolist(), unused.dtype) == ([0, 0], source.dtype)


@pytest.mark.parametrize(
    "cut", [at.stop_gradient, lambda w: at.tensor(w.numpy()), lambda w: w.astype(int), lambda w: w > 0]
)
def test_a_target_that_depends_on_no_source(cut):
    w = at.Variable(3.0)
    with at.GradientTape(persistent=True) as tape:
        y = cut(w) * 2.0
    with pytest.raises(at.GradientError, match="does not depend"):
        tape.gradient(y, w)
    assert tape.gradient(y, w, unconnected_gradients="zero").item() == 0
    assert tape.gradient(y, w, unconnected_gradients="none") is None


@pytest.mark.parametrize("mode", ["auto", "error"])
@pytest.mark.parametrize("step", [np.floor, np.round, np.sign])
def test_a_step_function_is_connected_with_slope_zero(mode, step):
    w = at.Variable(2.3)
    with at.GradientTape() as tape:
        y = step(w) * 2
    assert tape.gradient(y, w, unconnected_gradients=mode).item() == 0


@pytest.mark.parametrize("persistent", [False, True])
def test_a_target_finished_after_the_block_raises(persistent):
    w = at.Variable([1.0, 2.0])
    with at.GradientTape(persistent) as tape:
        y = w * w
    with pytest.raises(at.GradientError, match="inside the `with` block"):
        tape.gradient(y.sum(), w)
