"""Derivatives of entropies and log-odds."""

from autotape.core.convert import cast
from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of
from autotape.gradients.special.shared import wide
from autotape.ops.nn.activations import sigmoid
from autotape.ops.numpy import elementwise as ew


def _slope_in_y(x: Tensor, y: Tensor) -> Tensor:
    """The slope of x * log(y) in y. The product is constant where x is 0, even at y = 0."""
    return x / ew.where((x == 0) & (y == 0), 1, y)


@gradient_of("special.xlogy", wrt="x")
def xlogy_gradient_x(g: Tensor, y: Tensor) -> Tensor:
    return g * ew.log(cast(y, g.dtype))


@gradient_of("special.xlogy", wrt="y")
def xlogy_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * _slope_in_y(x, y)


@gradient_of("special.xlog1py", wrt="x")
def xlog1py_gradient_x(g: Tensor, y: Tensor) -> Tensor:
    return g * ew.log1p(cast(y, g.dtype))


@gradient_of("special.xlog1py", wrt="y")
def xlog1py_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * _slope_in_y(x, 1 + y)


@gradient_of("special.log_expit")
def log_expit_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * sigmoid(-x)


@gradient_of("special.logit")
def logit_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g / (x * (1 - x))


@gradient_of("special.entr")
def entr_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * (-1 - ew.log(x))


@gradient_of("special.rel_entr", wrt="x")
def rel_entr_gradient_x(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * (ew.log(wide(x)) - ew.log(wide(y)) + 1)  # x / y could overflow


@gradient_of("special.rel_entr", wrt="y")
def rel_entr_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return -g * _slope_in_y(x, y)
