"""A Device sees every op, and what it does to them holds in compiled code too."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autotape as at

either_way = pytest.mark.parametrize("run", [lambda f: f, at.function], ids=["eager", "compiled"])


class Log(at.Device):
    def __init__(self):
        self.names = []

    def execute(self, op_name, inputs, attributes):
        self.names.append(op_name)
        return super().execute(op_name, inputs, attributes)


class Scaled(at.Device):
    """Multiplies the results of one op."""

    def __init__(self, name, factor):
        self.name, self.factor = name, factor

    def execute(self, op_name, inputs, attributes):
        result = super().execute(op_name, inputs, attributes)
        return result * self.factor if op_name == self.name else result


def test_it_sees_forward_and_backward_ops_inside_the_block_only():
    with Log() as log:
        slope = at.grad(np.sin)(1.0)
    seen = list(log.names)
    np.exp(at.tensor(1.0))
    assert seen.index("sin") < seen.index("cos") and log.names == seen
    assert slope == np.cos(1.0)


def test_it_sees_the_ops_of_large_layers():
    with Log() as log:
        at.nn.layer_norm(at.ones((512, 512)), at.ones(512), at.zeros(512))
    assert "subtract" in log.names and "call" not in log.names


def test_it_sees_attributes_and_may_change_them():
    class Keeping(at.Device):
        def execute(self, op_name, inputs, attributes):
            assert (op_name, attributes["axis"]) == ("sum", (1,))
            return super().execute("max", inputs, attributes | {"keepdims": True})

    x = at.tensor([[1.0, 2.0]])
    with Keeping():
        result = x.sum(1)
    assert result.tolist() == [[2.0]]


@either_way
def test_devices_nest_with_the_inner_one_first(run):
    f, x = run(lambda x: np.exp(x)), at.tensor(0.0)
    with Log() as outer, Scaled("exp", 3.0), Log() as inner:
        assert f(x).item() == 3
    assert (inner.names, outer.names) == (["exp"], ["exp", "multiply"])


def test_the_device_is_part_of_the_signature():
    f, x = at.function(np.exp), at.tensor(0.0)
    for factor in (2.0, 3.0):
        with Scaled("exp", factor):
            assert f(x).item() == f(x).item() == factor
        assert f(x).item() == 1


@either_way
def test_a_device_may_be_entered_inside_a_function(run):
    def f(x):
        with Scaled("exp", 2.0):
            y = np.exp(x)
        return y + np.exp(x)

    assert run(f)(at.tensor(0.0)).item() == 3


@either_way
def test_it_reaches_the_backward_pass_of_loops_and_branches(run):
    def f(x):
        y = at.scan(lambda c, _: (np.sin(c), None), x, length=2)[0]
        return at.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, np.sin(c[1])), (0, y))[1]

    with Scaled("cos", 2.0):
        found = run(at.grad(f))(0.5)
    assert_allclose(found, 8 * at.grad(f)(0.5))


@pytest.mark.parametrize("tape_is_outside", [False, True])
def test_a_tape_around_a_compiled_function(tape_is_outside):
    w, f, tape = at.Variable(0.0), at.function(np.exp), at.GradientTape()
    blocks = [Scaled("exp", 2.0), tape]
    with blocks[tape_is_outside], blocks[not tape_is_outside]:
        y = f(w)
    assert (y.item(), tape.gradient(y, w).item()) == (2, 2)


def test_an_input_or_an_array_may_be_the_result():
    class Skipping(at.Device):
        def execute(self, op_name, inputs, attributes):
            if op_name in ("negative", "sin"):
                return inputs[0] if op_name == "negative" else np.array(5.0)
            return super().execute(op_name, inputs, attributes)

    w = at.Variable(2.0)
    with at.GradientTape() as tape, Skipping():
        y = -w * np.sin(w)
    assert (y.item(), tape.gradient(y, w).item()) == (10, 5)


def test_a_forgotten_return_is_named():
    class Silent(at.Device):
        def execute(self, op_name, inputs, attributes):
            super().execute(op_name, inputs, attributes)

    with pytest.raises(TypeError, match=r"Silent.execute returned None for 'exp'"), Silent():
        np.exp(at.tensor(0.0))
    assert np.exp(at.tensor(0.0)).item() == 1


def test_other_threads_are_not_on_the_device():
    with Log() as log:
        thread = threading.Thread(target=lambda: np.exp(at.tensor(0.0)))
        thread.start()
        thread.join()
    assert log.names == []


@either_way
def test_it_works_on_parallel_tensors(run):
    replicas = at.ParallelDevice(2)
    with Scaled("exp", 2.0), replicas:
        found = run(at.value_and_grad(lambda w: replicas.sum(np.exp(w * replicas.pack([0.0, 1.0])))))(0.0)
    assert found == (4, 2)


@either_way
def test_recompute_grad_enters_the_device_again(run):
    def loss(w):
        with Scaled("matmul", 2):
            return at.recompute_grad(lambda w: (np.ones((1, 2)) @ w).sum())(w)

    value, gradient = run(at.value_and_grad(loss))(np.ones((2, 1)))
    assert value == 4
    assert_allclose(gradient, [[2], [2]])


@pytest.mark.parametrize("inside", [False, True])
def test_a_compiled_function_sees_the_settings_of_a_device(inside):
    device, exponential = Scaled("exp", 2.0), at.function(np.exp)

    def f(x):
        with device:
            return exponential(x)

    run = at.function(f) if inside else f
    for device.factor in (2.0, 3.0):
        assert run(at.tensor(0.0)).item() == device.factor
