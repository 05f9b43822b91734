"""The slope of a power in its exponent, as one op."""

import numpy as np

from autotape.core.op import Family
from autotape.core.tensor import Array, Tensor
from autotape.ops.declare import ANY, POSITIVE, primitive
from autotape.ops.numpy import elementwise as ew


def log_of_base(x: Tensor, y: Tensor) -> Tensor:
    """log(x), or 0 where `x ** y` is the same for all larger `y`."""
    return ew.log(ew.where((x == 0) & (y.real >= 0), 1, x))


@primitive(
    "power.exponent_slope",
    Family.ELEMENTWISE,
    domain=(POSITIVE, ANY),
    expand=lambda x, y: ew.power(x, y) * log_of_base(x, y),
)
def exponent_slope(x: Array, y: Array) -> Array:
    """`x ** y * log(x)`. As a product, its slope in `x` would lose a term where `x ** y` underflows."""
    return np.asarray(np.power(x, y) * np.log(np.where((x == 0) & (y.real >= 0), 1, x)))
