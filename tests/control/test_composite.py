"""A composite is one node of a trace, and differentiates as its ops do."""

import numpy as np
import pytest

import autotape as at
from autotape.control.composite import composite

X = np.random.default_rng(0).normal(size=(4, 5))


def parts(x, y):
    return np.tanh(x) * y, np.sqrt(x * x).sum(0) ** 2


whole = composite()(parts)


def names(f, *args):
    return [node.op.name for node in at.function(f).trace(*args).nodes]


def test_it_is_one_node():
    assert names(whole, X, X) == ["call"]
    assert names(at.nn.layer_norm, X).count("call") == 1 and "sqrt" not in names(at.nn.layer_norm, X)


def test_constants_fold():
    assert names(lambda x: x + whole(np.ones(5), np.ones(5))[0], X) == ["add"]


def loss_of(f):
    def loss(x):
        first, second = f(x, x * 2)
        return (f(first, x)[0] ** 2).sum() + second.sum()

    return loss


@pytest.mark.parametrize("x", [X, np.zeros((4, 5))], ids=["ordinary", "at a pole"])
@pytest.mark.parametrize(
    "transform",
    [
        at.grad,
        at.hessian,
        lambda f: lambda x: at.jvp(f, (x,), (x + 1,)),
        lambda f: at.vmap(at.grad(f)),
        lambda f: at.grad(lambda x: at.scan(lambda c, _: (c + f(c) / 99, None), x, length=3)[0].sum()),
        lambda f: at.grad(at.recompute_grad(f)),
    ],
)
def test_compiled_derivatives_are_those_of_its_ops(transform, x):
    found, expected = (at.function(transform(loss_of(f)))(x) for f in (whole, parts))
    np.testing.assert_allclose(found, expected, 1e-12)


def test_an_unused_one_keeps_its_checks():
    picked = composite()(lambda x, i: x[i])
    with pytest.raises(IndexError):
        at.function(lambda x, i: (picked(x, i), x + 1)[1])(X, np.array(9))


def test_a_paused_outer_tape_does_not_see_its_ops_in_the_inner_backward_pass():
    def second(f, x):
        with at.GradientTape() as outer:
            outer.watch(x)
            with outer.stop_recording(), at.GradientTape() as inner:
                inner.watch(x)
                y = f(x, x)[0].sum()
            total = (inner.gradient(y, x) * x).sum()
        return outer.gradient(total, x)

    np.testing.assert_allclose(*[at.function(second)(f, X) for f in (whole, parts)], 1e-12)


def test_a_gradient_that_passes_through_it_still_names_its_variable():
    a, b = at.Variable(X), at.Variable(X)
    optimizer = at.optim.SGD([a, b], 0.1)

    @at.function
    def step():
        with at.GradientTape() as tape:
            loss = (a * b * b).sum()
        optimizer.step([at.nn.gelu(whole(g, g)[0]) for g in tape.gradient(loss, [b, a])])

    with pytest.raises(ValueError, match="is the gradient of"):
        step()
