"""Draws from the distributions that have shape parameters."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import autotape as at
from autotape.errors import ArgumentError
from autotape.ops.special.counts import poisson_count
from autotape.random import Generator
from autotape.testing import check_gradients

DRAWS = {
    "gamma": (lambda rng, a, n: rng.gamma(a, 2.0, n), lambda a: stats.gamma(a, scale=2)),
    "standard_gamma": (lambda rng, a, n: rng.standard_gamma(a, n), stats.gamma),
    "chisquare": (lambda rng, a, n: rng.chisquare(a, n), stats.chi2),
    "standard_t": (lambda rng, a, n: rng.standard_t(a, n), stats.t),
    "beta": (lambda rng, a, n: rng.beta(a, 1.5, n), lambda a: stats.beta(a, 1.5)),
    "dirichlet": (
        lambda rng, a, n: rng.dirichlet(a * np.arange(1, 4), n)[..., 0],
        lambda a: stats.beta(a, 5 * a),
    ),
}


@pytest.mark.parametrize("name", DRAWS)
def test_distribution_and_pathwise_gradient(name):
    draw, distribution = DRAWS[name]
    for a in (0.1, 7.0):
        assert stats.kstest(draw(Generator(0), a, 4000).numpy(), distribution(a).cdf).pvalue > 1e-3
    check_gradients(lambda a: draw(Generator(0), a, 3), 1.7)
    assert draw(Generator(0), 2, (2, 0)).shape == (2, 0)


def all_draws(rng, a):
    return at.stack([draw(rng, a, 2) for draw, _ in DRAWS.values()] + [rng.poisson(a, 2)])


def test_compiled_draws_are_the_eager_ones():
    ours, eager = Generator(1), Generator(1)
    compiled = at.function(at.value_and_grad(lambda a: all_draws(ours, a).sum()))
    for a in (0.5, 3.0):
        assert_allclose(compiled(a), at.value_and_grad(lambda a: all_draws(eager, a).sum())(a))
    with pytest.raises(ArgumentError):
        compiled(-1.0)


def test_each_example_draws_its_own():
    rng = Generator(2)
    first, second = at.vmap(lambda a: all_draws(rng, a))(np.full(2, 1e4))
    assert np.all(first != second)


def test_tiny_shapes():
    x, slope = at.jvp(lambda a: Generator(0).beta(a, 3e-4, 4000), (1e-4,), (1.0,))
    assert np.mean(x) == pytest.approx(0.25, abs=0.03)
    assert np.isfinite(slope).all()
    assert_allclose(Generator(0).dirichlet([1e-5, 0, 1e-5], 50).sum(1), 1)
    assert Generator(0).dirichlet([0, 0]).tolist() == [0, 0]
    assert Generator(0).gamma(0.0) == 0
    slope = at.grad(lambda a: Generator(0).gamma(a, size=40000).mean())(2e-3)
    assert slope == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("mean", [1e-9, 0.3, 12.0, 0.99e6, 1.01e6])
def test_poisson_counts_are_quantiles(mean):
    q = np.array([1e-5, 0.01, 0.3, 0.77, 0.999, 1 - 1e-5])
    assert_array_equal(poisson_count(q, mean), stats.poisson.ppf(q, mean))


def test_shapes_and_dtypes():
    rng, out = Generator(0), at.zeros(3, np.float32)
    counts = rng.poisson([0, 5, 1e18], (2, 3))
    assert (counts.dtype, counts.shape, counts[0, 0]) == (np.int64, (2, 3), 0)
    assert rng.beta(np.float32([1, 2]), 3).dtype == np.float32
    assert rng.standard_gamma([1, 2, 3], dtype=np.float32, out=out) is out
    assert rng.dirichlet([1, 2], (4, 3)).shape == (4, 3, 2)


@pytest.mark.parametrize(
    "call",
    [
        ("gamma", -1),
        ("gamma", 1, -1),
        ("beta", 1, 0),
        ("chisquare", 0),
        ("standard_t", 0),
        ("dirichlet", [1, -1]),
        ("dirichlet", [[1, 1]]),
        ("poisson", np.nan),
        ("poisson", 1e19),
    ],
    ids=str,
)
def test_bad_parameters_raise_and_leave_the_stream(call):
    rng = Generator(0)
    for generator in (rng, np.random.default_rng(0)):
        with pytest.raises(ValueError):
            getattr(generator, call[0])(*call[1:])
    assert rng.random() == Generator(0).random()


def test_pickles_name_the_public_class():
    assert b"autotape.random\nGenerator" in pickle.dumps(Generator(0), 0)


@pytest.mark.slow
def test_special_functions_load_at_the_first_draw_even_in_a_trace():
    script = """
import sys, autotape as at
assert "autotape.ops.special.inverses" not in sys.modules
rng = at.random.Generator(0)
assert at.function(at.grad(lambda a: rng.gamma(a)))(2.0) > 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)
