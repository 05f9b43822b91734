"""Derivatives of entropies and log-odds."""

from autotape.core.convert import cast
from autotape.core.registry import register_gradient
from autotape.core.tensor import Tensor
from autotape.gradients.special_shared import wide
from autotape.ops import elementwise as ew
from autotape.ops.activations import sigmoid


def _slope_in_y(x: Tensor, y: Tensor) -> Tensor:
    """The slope of x * log(y) in y. The product is constant where x is 0, even at y = 0."""
    return x / ew.where((x == 0) & (y == 0), 1, y)


@register_gradient("special.xlogy", wrt="x")
def xlogy_gradient_x(g: Tensor, y: Tensor) -> Tensor:
    return g * ew.log(cast(y, g.dtype))


@register_gradient("special.xlogy", wrt="y")
def xlogy_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * _slope_in_y(x, y)


@register_gradient("special.xlog1py", wrt="x")
def xlog1py_gradient_x(g: Tensor, y: Tensor) -> Tensor:
    return g * ew.log1p(cast(y, g.dtype))


@register_gradient("special.xlog1py", wrt="y")
def xlog1py_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * _slope_in_y(x, 1 + y)


@register_gradient("special.log_expit")
def log_expit_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * sigmoid(-x)


@register_gradient("special.logit")
def logit_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g / (x * (1 - x))


@register_gradient("special.entr")
def entr_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * (-1 - ew.log(x))


@register_gradient("special.rel_entr", wrt="x")
def rel_entr_gradient_x(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * (ew.log(wide(x)) - ew.log(wide(y)) + 1)  # x / y could overflow


@register_gradient("special.rel_entr", wrt="y")
def rel_entr_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return -g * _slope_in_y(x, y)
