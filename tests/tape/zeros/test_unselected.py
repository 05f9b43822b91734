"""A NaN in what is not selected reaches no gradient."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autotape as at
from autotape import nn

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RNG = np.random.default_rng(0)


def last_carry_unused(w, x):
    return at.scan(lambda h, row: ((h + row) @ w, h * 1), np.ones(4), x)[1]


def attend(w, x):
    return nn.attention(x @ w, x @ w, x @ w, causal=True)


# A function of weights and data whose last row of results alone depends on the last row of the data.
ROWS = {
    "product": (lambda w, x: x @ w, (4, 4), (3, 4)),
    "large product": (lambda w, x: x @ w, (80, 80), (70, 80)),
    "vector": (lambda w, x: x @ w, (4,), (3, 4)),
    "stacked product": (lambda w, x: x @ w, (4, 4), (3, 2, 4)),
    "einsum": (lambda w, x: np.einsum("bi,ij->bj", x, w), (4, 4), (3, 4)),
    "two layers": (lambda w, x: np.tanh(x @ w) @ w, (4, 4), (3, 4)),
    "convolution": (lambda w, x: nn.conv2d(x, w), (2, 2, 2, 3), (3, 4, 4, 2)),
    "stacked solve": (lambda w, x: np.linalg.solve(w + 5 * np.eye(3), x), (3, 3), (3, 3, 2)),
    "stacked inverse": (lambda w, x: np.linalg.inv(w + x + 5 * np.eye(3)), (3, 3), (3, 3, 3)),
    "softmax": (lambda w, x: nn.softmax(x * w), (4,), (3, 4)),
    "log_softmax": (lambda w, x: nn.log_softmax(x * w), (4,), (3, 4)),
    "logsumexp": (lambda w, x: at.logsumexp(x * w, 1), (4,), (3, 4)),
    "layer_norm": (lambda w, x: nn.layer_norm(x * w), (4,), (3, 4)),
    "attention": (attend, (4, 4), (3, 4)),
    "scan": (last_carry_unused, (4, 4), (3, 4)),
}
MODES = {
    "eager": at.grad,
    "compiled": lambda f: at.function(at.grad(f)),
    "captured": lambda f: lambda w, x: at.function(at.grad(lambda w: f(w, x)))(w),
    "compiled call": lambda f: at.grad(at.function(f)),
    "vmap": lambda f: lambda w, x: at.vmap(at.grad(f), (0, None))(np.stack([w, w]), x)[0],
}


@pytest.mark.parametrize(
    "mode", [pytest.param(f, id=n, marks=[] if n == "eager" else pytest.mark.slow) for n, f in MODES.items()]
)
@pytest.mark.parametrize("name", ROWS)
def test_a_row_that_is_left_out(name, mode):
    f, *shapes = ROWS[name]
    w, x = (RNG.normal(size=shape) for shape in shapes)

    def loss(w, x):
        return np.sum(np.sin(f(w, x)[:-1]))

    expected, gradient = at.grad(loss)(w, x), mode(loss)
    x[-1] = np.nan
    for _ in range(6 if mode is at.grad else 1):  # the sweep changes to kernels once a shape has come back
        assert_allclose(gradient(w, x), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("mode", ["eager", "compiled", "captured"])
def test_a_row_that_is_used_still_shows_its_nan(mode):
    found = MODES[mode](lambda w, x: np.sum(x @ w))(np.ones(2), np.array([[1, np.nan]]))
    assert_allclose(found, [1, np.nan])
