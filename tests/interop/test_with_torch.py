"""PyTorch's functions inside ours, and ours inside PyTorch's."""

import gc
import linecache
import math
import re
import weakref
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from hypothesis import strategies as st

import autotape as at
from autotape.interop import from_torch, to_torch
from autotape.testing import check_gradients, check_op

torch = pytest.importorskip("torch")
X = np.array([0.5, -1.0, 2.0])


def square_with(backward):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

    Square.backward = staticmethod(backward)
    return Square


Right = square_with(lambda ctx, g: 2 * g * ctx.saved_tensors[0])
Wrong = square_with(lambda ctx, g: torch.full_like(g, 123))


def test_a_wrong_backward_fails_with_a_shrunk_case():
    with pytest.raises(AssertionError, match=r"(?s)Square.*tape gives +123.*inputs = \(at.tensor\(0.0\),\)"):
        check_op(from_torch(Wrong.apply))
    with pytest.raises(AssertionError, match="123"):
        check_gradients(from_torch(Wrong), X)


def test_a_right_backward_passes_in_every_mode():
    report = check_op(from_torch(Right.apply), max_examples=3)
    assert {"compiling changes nothing", "forward mode is the transpose"} <= report.checked.keys()
    assert "derivatives of order 2" not in report.skipped


@pytest.mark.parametrize(
    "f",
    [
        Wrong.apply,
        Wrong,
        lambda x: Wrong.apply(x) + 1,
        torch.nn.Tanh(),
        torch.sin,
        lambda x: torch.tensor(x.numpy()),
    ],
)
def test_a_function_without_the_wrapper_is_refused(f):
    for check in (check_op, lambda f: check_gradients(f, X)):
        with pytest.raises(TypeError, match="from_torch"):
            check(f)


def test_a_function_that_torch_refuses_gets_a_hint():
    with pytest.raises(AssertionError, match="from_torch"):
        check_op(lambda x: torch.sin(x))


def test_the_backward_is_used_in_every_mode():
    f = from_torch(square_with(lambda ctx, g: 7 * g).apply)

    def loss(x):
        return f(x).sum()

    for gradient in (
        at.grad(loss),
        at.function(at.grad(loss)),
        at.grad(at.function(loss)),
        at.vmap(at.grad(f)),
    ):
        assert gradient(X).tolist() == [7, 7, 7]
    assert at.jacobian(f)(X).tolist() == (7 * np.eye(3)).tolist()
    assert at.jvp(f, (X,), (X,))[1].tolist() == (7 * X).tolist()


def test_trees_options_integers_and_complex_values():
    @from_torch
    def f(tree, index, *, scale):
        z = tree["z"] * tree["x"][index] * scale
        return {"z": z.conj() * z.exp(), "top": tree["x"].argmax(), "none": None}

    check_gradients(
        lambda tree: f(tree, np.array([2, 0]), scale=0.5), {"x": X, "z": np.array([1j, 2 - 1j])}, order=3
    )


def partly_through_numpy(ctx, g):
    return g * torch.from_numpy(2 * ctx.saved_tensors[0].detach().numpy())


def through_numpy(ctx, g):
    return torch.from_numpy(2 * g.detach().numpy() * ctx.saved_tensors[0].detach().numpy())


@pytest.mark.parametrize(
    "backward",
    [
        through_numpy,
        partly_through_numpy,
        lambda ctx, g: 2 * g.detach() * ctx.saved_tensors[0],
        torch.autograd.function.once_differentiable(Right.backward),
    ],
)
def test_a_backward_that_leaves_the_graph_gives_no_second_derivative(backward):
    square = square_with(backward)
    f = from_torch(lambda x: (square.apply(x) + x**3).sum())
    np.testing.assert_allclose(at.grad(f)(X), 2 * X + 3 * X**2)
    for higher in (at.hessian(f), at.grad(lambda x: at.grad(f)(x).sum()), lambda x: at.jvp(f, (x,), (x,))):
        with pytest.raises(at.GradientError):
            higher(X)
    assert "derivatives of order 2" in check_gradients(f, X).skipped


def test_an_eager_call_runs_once_so_dropout_and_running_statistics_are_right():
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(2, affine=False), torch.nn.Dropout()).double()
    x = np.random.default_rng(0).normal(size=(50, 2))
    y, pullback = at.vjp(from_torch(model[1]), x)
    np.testing.assert_array_equal(pullback(np.ones_like(x))[0], 2.0 * (y != 0))
    step = at.function(at.grad(lambda x: from_torch(model)(x).sum()))
    with pytest.warns(RuntimeWarning, match="runs uncompiled"):
        step(x)
    assert model[0].num_batches_tracked == 1
    np.testing.assert_allclose(model[0].running_mean, 0.1 * x.mean(0))
    with pytest.raises(at.GradientError, match="run again"):
        at.vmap(at.grad(lambda x: from_torch(model[1])(x).sum()))(x.T)


def test_memory_is_shared_and_never_written():
    x, seen = at.tensor(X), []

    def f(t):
        seen.extend([t.data_ptr(), (y := t * 2).data_ptr()])
        return y

    y = from_torch(f)(x)
    assert seen == [x._data.ctypes.data, y._data.ctypes.data]
    with pytest.raises(at.GradientError, match="writes into its argument"):
        from_torch(lambda t: t[1:].mul_(2))(x)
    assert x.tolist() == X.tolist()
    buffer = torch.zeros(3, dtype=torch.float64)
    assert at.vmap(from_torch(buffer.copy_))(np.eye(3)).tolist() == np.eye(3).tolist()


def test_an_array_may_change_after_the_forward_pass():
    weights, x = X.copy(), at.Variable(X)
    with at.GradientTape() as tape:
        y = from_torch(torch.mul)(x, weights[::-1]) + from_torch(torch.mul)(x, weights)
    weights[:] = 0
    assert tape.gradient(y, x).tolist() == (X + X[::-1]).tolist()


def test_the_graph_goes_with_the_tape():
    saved, x = [], at.Variable(X)

    def f(t):
        saved.append(weakref.ref(hidden := t.sin()))
        return hidden * hidden

    gc.disable()
    try:
        with at.GradientTape() as tape:
            y = from_torch(f)(x)
        tape.gradient(y, x)
        del tape, y
        assert saved[0]() is None
    finally:
        gc.enable()


def test_a_compiled_call_sees_the_module_as_it_is_now():
    layer = torch.nn.Linear(3, 1).double()
    step = at.function(at.grad(lambda x: from_torch(layer)(x).sum()))
    for _ in range(2):
        np.testing.assert_allclose(step(X), layer.weight.detach()[0])
        torch.nn.init.normal_(layer.weight)


@numba.njit
def smoothed(x, rate):
    for i in range(1, len(x)):
        x[i] += rate * math.tanh(x[i - 1]) if x[i - 1] > 0 else x[i - 1] ** 2
    return x


def leaves():
    return torch.tensor(X, requires_grad=True), torch.tensor(0.3, dtype=torch.float64, requires_grad=True)


def test_our_loop_passes_gradcheck():
    f, (x, rate) = to_torch(smoothed), leaves()
    assert f(x, rate).tolist() == pytest.approx(smoothed(X.copy(), 0.3)) and x.tolist() == X.tolist()
    assert torch.autograd.gradcheck(f, (x, rate), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(f, (x, rate))


def test_our_function_under_the_transforms_of_torch():
    def f(x, sin):
        return (sin(x) * x[0]).sum()

    ours, x = to_torch(lambda x: f(x, np.sin)), torch.tensor(X)
    for transform, argument in (
        (torch.func.grad, x),
        (torch.func.hessian, x),
        (lambda f: torch.func.vmap(torch.func.grad(f), 1), torch.stack([x, 2 * x], 1)),
        (lambda f: torch.compile(lambda x: f(x) + 1, backend="eager"), x),
    ):
        torch.testing.assert_close(transform(ours)(argument), transform(lambda x: f(x, torch.sin))(argument))


def test_our_state_changes_once_and_draws_are_kept():
    calls, rng = at.Variable(0), at.random.Generator(0)

    @to_torch
    def noisy(x):
        calls.assign_add(1)
        return {"y": x * x * rng.normal(size=3), "n": np.argmax(x)}

    x = leaves()[0]
    y = noisy(x)["y"]
    (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    torch.testing.assert_close((first, torch.autograd.grad(first.sum(), x)[0]), (2 * y / x, 2 * y / x**2))
    assert calls.item() == 1


def test_torch_may_write_into_results_but_not_into_saved_inputs():
    w, x = at.Variable(X), leaves()[0]
    for y in to_torch(lambda x: (w, x, np.exp(x)))(x):
        y.mul_(2)
    y.sum().backward()
    assert w.tolist() == x.tolist() == X.tolist() and x.grad.tolist() == pytest.approx(2 * np.exp(X))
    y = to_torch(np.sin)(hidden := x * 1)
    hidden.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_the_manual():
    pytest.importorskip("jax")
    blocks = re.findall(r"```py\n(.*?)```", (Path(__file__).parents[2] / "docs/interop.md").read_text(), re.S)
    with pytest.raises(AssertionError, match="in float32 the gradient of x is not finite"):
        exec(blocks[0], scope := {"__name__": "manual"})
    linecache.cache["<manual>"] = 0, None, blocks[1].splitlines(True), "<manual>"
    exec(compile(blocks[1], "<manual>", "exec"), scope)
    assert scope["x"].grad.min() >= 1


def test_tensors_that_numpy_cannot_hold_are_refused():
    with pytest.raises(TypeError, match=r"\.float\(\)"):
        to_torch(np.sin)(torch.ones(2, dtype=torch.bfloat16))


def in_a_loop(x):
    for k in (2.0, 3.0):
        x = from_torch(lambda t: t * k)(x)  # noqa: B023
    return x


def test_a_compiled_function_that_changes_what_torch_reads_runs_uncompiled():
    state = SimpleNamespace(k=1.0)
    scaled = from_torch(lambda t: t * state.k)

    def assigning(x):
        state.k = 2.0
        x = scaled(x)
        state.k = 3.0
        return scaled(x)

    for f in (in_a_loop, assigning):
        with pytest.warns(RuntimeWarning, match="changes something that"):
            assert at.function(f)(X).tolist() == (6 * X).tolist()


def test_a_module_that_is_wrapped_in_a_compiled_function_may_be_replaced():
    layers = [torch.nn.Tanh()]

    def closing(x):
        layer = layers[0]
        return from_torch(lambda t: layer(t))(x)

    for f in map(at.function, (closing, lambda x: from_torch(layers[0])(x))):
        for layers[0] in (torch.nn.Tanh(), torch.nn.ReLU()):
            np.testing.assert_allclose(f(X), layers[0](torch.tensor(X)))


def test_forward_mode_does_not_draw_again():
    rng, x = np.random.default_rng(0), torch.tensor(X)
    with pytest.raises(at.GradientError, match="run again"):
        torch.func.jvp(to_torch(lambda x: x * rng.random(3)), (x,), (x,))


def test_built_in_functions_have_their_second_derivatives():
    check_gradients(from_torch(torch.nn.functional.l1_loss), X, X + 1, order=2)
    cosine = from_torch(lambda t: torch.nn.functional.cosine_similarity(t, t.flip(0), dim=0))
    assert at.jvp(cosine, (np.ones(3),), (X,))[1].item() == pytest.approx(0, abs=1e-12)


def test_gradients_under_inference_mode():
    with torch.inference_mode():
        np.testing.assert_allclose(at.grad(from_torch(lambda t: t.sin().sum()))(X), np.cos(X))


def test_a_check_changes_no_module_and_says_what_it_leaves_out():
    norm, x = torch.nn.BatchNorm1d(3).double(), np.stack([X, X**2])
    with pytest.raises(at.AutotapeError, match=r"eval\(\)"):
        check_gradients(from_torch(norm), x)
    assert norm.num_batches_tracked == 0
    report = check_op(from_torch(torch.nn.Linear(3, 2).double()), st.just(x))
    assert {
        "float32 is close to float64",
        "derivatives by another library's parameters",
    } <= report.skipped.keys()
    with pytest.raises(AssertionError, match=r"\.double\(\)"):
        check_op(from_torch(torch.nn.Linear(3, 2)))
