"""Derivatives of entropies and log-odds."""

from autotape.core.convert import cast
from autotape.core.tensor import Tensor
from autotape.gradients.declare import short_rule
from autotape.gradients.special.shared import wide
from autotape.ops.nn.activations import sigmoid
from autotape.ops.numpy import elementwise as ew


def _slope_in_y(x: Tensor, y: Tensor) -> Tensor:
    """The slope of x * log(y) in y. The product is constant where x is 0, even at y = 0."""
    return x / ew.where((x == 0) & (y == 0), 1, y)


short_rule("special.xlogy", lambda g, y: g * ew.log(cast(y, g.dtype)), wrt="x")
short_rule("special.xlogy", lambda g, x, y: g * _slope_in_y(x, y), wrt="y")
short_rule("special.xlog1py", lambda g, y: g * ew.log1p(cast(y, g.dtype)), wrt="x")
short_rule("special.xlog1py", lambda g, x, y: g * _slope_in_y(x, 1 + y), wrt="y")
short_rule("special.log_expit", lambda g, x: g * sigmoid(-x))
short_rule("special.logit", lambda g, x: g / (x * (1 - x)))
short_rule("special.entr", lambda g, x: g * (-1 - ew.log(x)))
# x / y could overflow.
short_rule("special.rel_entr", lambda g, x, y: g * (ew.log(wide(x)) - ew.log(wide(y)) + 1), wrt="x")
short_rule("special.rel_entr", lambda g, x, y: -g * _slope_in_y(x, y), wrt="y")
