"""What the rules of the special functions share."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from autotape.core.convert import cast
from autotape.core.tensor import Tensor
from autotape.errors import GradientError


def wide(x: Tensor) -> Tensor:
    """A slope that would lose digits in single precision is formed in double. The sweep casts it back."""
    return cast(x, np.promote_types(x.dtype, float))


def refuse_order(function: str) -> Callable[[Tensor], NoReturn]:
    def rule(g: Tensor) -> NoReturn:
        raise GradientError(
            f"{function} cannot be differentiated with respect to its order. "
            "Pass the order as a constant, or through at.stop_gradient."
        )

    return rule
