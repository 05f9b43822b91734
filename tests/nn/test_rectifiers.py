import numpy as np
import pytest
from numpy.testing import assert_allclose

import autotape as at
from autotape import nn

pytestmark = pytest.mark.filterwarnings("error")
X = np.array([-np.inf, -2, -1e-20, 0, 1e-20, 1e3, np.inf])


@pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("f", "plain", "slope"), [(nn.LeakyReLU(0.2), np.positive, np.ones_like), (nn.ELU(0.2), np.expm1, np.exp)]
)
def test_values_and_slopes_on_both_sides_of_zero(f, plain, slope, wrap):
    values, slopes = wrap(at.vmap(at.value_and_grad(f)))(X)
    assert_allclose(values, [*0.2 * plain(X[:4]), *X[4:]], rtol=1e-14)
    assert_allclose(slopes, [*0.2 * slope(X[:4]), 1, 1, 1], rtol=1e-14)


def test_defaults_and_integers():
    assert_allclose([nn.leaky_relu(-2), nn.elu(-2)], [-0.02, np.expm1(-2)])
    assert [repr(nn.LeakyReLU()), repr(nn.ELU(2))] == [
        "LeakyReLU(), 0 parameters",
        "ELU(alpha=2), 0 parameters",
    ]


def test_a_variable_as_the_slope_is_learned():
    layer = nn.LeakyReLU(at.Variable(0.25))
    with at.GradientTape() as tape:
        y = layer(np.array([-3.0, 1, -1])).sum()
    assert tape.gradient(y, layer.trainable_variables) == [-4]
    assert "0.25" in repr(layer)


@pytest.mark.parametrize("make", [nn.LeakyReLU, nn.ELU, lambda factor: nn.elu(X, factor)])
@pytest.mark.parametrize("factor", [True, None, "0.1", [0.1, 0.2], 1j])
def test_the_factor_is_one_real_number(make, factor):
    with pytest.raises(at.AutotapeError, match=r"one real number|not booleans"):
        make(factor)


def test_complex_inputs_are_refused():
    with pytest.raises(TypeError, match="real values"):
        nn.leaky_relu(1j)
