"""What the rules of the special functions share."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from autotape.core.convert import cast
from autotape.core.tensor import Tensor
from autotape.errors import GradientError
from autotape.ops.numpy import elementwise as ew


def wide(x: Tensor) -> Tensor:
    """A slope that would lose digits in single precision is formed in double. The sweep casts it back."""
    return cast(x, np.promote_types(x.dtype, float))


def in_full(function: Callable[..., Tensor], out: Tensor, *inputs: Tensor) -> Tensor:
    """`out = function(*inputs)` in double precision."""
    return out if out.dtype == np.float64 else function(*map(wide, inputs))


def nan_where(outside: Tensor, x: Tensor) -> Tensor:
    """`x`, and NaN outside a domain. As a factor, the NaN also reaches the derivatives."""
    return x * ew.where(outside, np.nan, 1.0)


def steep_zero(chosen: Tensor, zero: Tensor) -> Tensor:
    """0, with an infinite slope in `zero` where chosen. It stands for a term whose slope diverges."""
    return ew.where(chosen, ew.cbrt(ew.where(chosen, zero, 1)), 0)


def refuse_order(function: str, what: str = "order") -> Callable[[Tensor], NoReturn]:
    def rule(g: Tensor) -> NoReturn:
        raise GradientError(
            f"{function} cannot be differentiated with respect to its {what}. "
            f"Pass the {what} as a constant, or through at.stop_gradient."
        )

    return rule
