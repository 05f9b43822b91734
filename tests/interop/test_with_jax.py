"""JAX's functions inside ours, and ours inside JAX's."""

import math

import numpy as np
import pytest

import autotape as at
from autotape.interop import from_jax, to_jax
from autotape.testing import check_gradients, check_op

jax = pytest.importorskip("jax")
jnp = jax.numpy
X = np.array([0.5, -1.0, 2.0])
pytestmark = pytest.mark.filterwarnings(r"ignore:os.fork\(\) was called")


def square_with(backward):
    square = jax.custom_vjp(lambda x: x * x)
    square.defvjp(lambda x: (x * x, x), lambda x, g: (backward(x, g),))
    return square


RIGHT, WRONG = square_with(lambda x, g: 2 * x * g), square_with(lambda x, g: x * g)


def test_a_wrong_custom_vjp_fails_with_a_shrunk_case():
    with pytest.raises(AssertionError, match=r"(?s)order 1 .* is wrong.*inputs = \(at.tensor\(1.0\),\)"):
        check_op(from_jax(WRONG))


@pytest.mark.slow
def test_a_right_custom_vjp_passes_in_every_mode():
    report = check_op(from_jax(RIGHT), max_examples=3)
    assert {"compiling changes nothing", "forward mode is the transpose"} <= report.checked.keys()


@pytest.mark.parametrize("f", [WRONG, lambda x: WRONG(x) + 1, jnp.sin, jax.jit(lambda x: x)])
def test_a_function_without_the_wrapper_is_refused(f):
    for check in (check_op, lambda f: check_gradients(f, X)):
        with pytest.raises(TypeError, match="from_jax"):
            check(f)


def test_the_rule_is_used_in_every_mode():
    f = from_jax(WRONG)

    def loss(x):
        return f(x).sum()

    for gradient in (
        at.grad(loss),
        at.function(at.grad(loss)),
        at.grad(at.function(loss)),
        at.vmap(at.grad(f)),
    ):
        assert gradient(X).tolist() == X.tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_precision_is_kept(dtype):
    scaled = at.function(lambda x, s: from_jax(lambda x, s: jnp.sin(x) * s)(x, s))(X.astype(dtype), 2.0)
    assert scaled.dtype == dtype and not jax.config.jax_enable_x64
    np.testing.assert_allclose(scaled, 2 * np.sin(X), 4 * np.finfo(dtype).eps)


def test_integers_are_not_cut_in_silence():
    assert from_jax(jnp.negative)(np.array([2**31 - 1])).tolist() == [1 - 2**31]
    with pytest.raises(ValueError, match="jax_enable_x64"):
        from_jax(jnp.negative)(np.array([2**31]))


def test_trees_options_integers_and_complex_values():
    @from_jax
    def f(tree, index, *, scale):
        z = tree["z"] * tree["x"][index] * scale
        return {"z": z.conj() * jnp.exp(z), "top": tree["x"].argmax()}

    check_gradients(lambda tree: f(tree, np.array([2, 0]), scale=0.5), {"x": X, "z": np.array([1j, 2 - 1j])})


def test_a_result_does_not_change_with_the_callers_array():
    for start in range(16):  # JAX shares only aligned memory
        x = np.ones(1000, np.float32)[start:]
        y = from_jax(lambda x: x)(x)
        x[:] = 0
        assert y.min() == 1


def our_loop(x, rate):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = y[i - 1] * x[i] + (rate * math.tanh(x[i - 1]) if x[i - 1] > 0 else x[i - 1] ** 2)
    return y.sum()


def test_our_loop_under_jit_grad_and_vmap():
    f, expected = to_jax(our_loop), at.function(at.grad(our_loop, (0, 1)))(X, 0.3)
    for gradient in (jax.grad(f, (0, 1)), jax.jit(jax.grad(f, (0, 1)))):
        for found, wanted in zip(gradient(jnp.array(X), 0.3), expected, strict=True):
            np.testing.assert_allclose(found, wanted, 1e-5)
    rows = jax.jit(jax.vmap(jax.grad(f), (0, None)))(jnp.array([X, X]), 0.3)
    np.testing.assert_allclose(rows, [expected[0]] * 2, 1e-5)
    hessian = at.function(at.hessian(our_loop))(X, 0.3)
    np.testing.assert_allclose(jax.jit(jax.jacrev(jax.grad(f)))(jnp.array(X), 0.3), hessian, 1e-5, 1e-6)


def test_our_trees_integers_and_complex_values():
    def f(tree, index, xp):
        z = xp.exp(tree["z"]) * tree["x"][index]
        return {"loss": (z * z).imag.sum(), "top": tree["x"].argmax(), "z": z}

    tree, index = {"x": jnp.array(X), "z": jnp.array([1j, 2 - 1j])}, jnp.array([2, 0])
    found = jax.jit(jax.grad(lambda tree: to_jax(lambda *args: f(*args, np))(tree, index)["loss"]))(tree)
    for name, expected in jax.grad(lambda tree: f(tree, index, jnp)["loss"])(tree).items():
        np.testing.assert_allclose(found[name], expected, 1e-5)


def test_a_random_function_gives_no_wrong_gradient():
    rng = at.random.Generator(0)
    with pytest.raises(at.GradientError, match="run again"):
        jax.grad(to_jax(lambda x: (x * rng.normal(size=3)).sum()))(jnp.array(X))


def test_a_key_passes_as_it_is():
    key = jax.random.key(0)
    found = at.grad(from_jax(lambda x, key: x @ jax.random.normal(key, 3, jnp.float32)))(X, key)
    np.testing.assert_allclose(found, jax.random.normal(key, 3))


def test_a_closure_that_moves_on_while_jax_traces_is_refused():
    def f(x):
        for k in (2.0, 3.0):
            x = to_jax(lambda t: t * k)(x)  # noqa: B023
        return x

    assert f(jnp.ones(())) == 6
    with pytest.raises(Exception, match="changed while JAX traced"):
        jax.jit(f)(1.0).item()
