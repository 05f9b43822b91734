"""The check on the numbers that configure optimisers and schedules."""

import math
import numbers
from typing import Any

from autotape.core.options import refuse_boolean
from autotape.core.variable import Variable
from autotape.errors import ArgumentError, ArgumentTypeError


def setting(value: Any, name: str, below: float = math.inf) -> float:
    refuse_boolean(value, name)
    if not isinstance(value, numbers.Real) and getattr(value, "shape", None) != ():
        raise ArgumentTypeError(f"{name} must be one real number, not {value!r}")
    if not 0 <= float(value) < below:
        raise ArgumentError(f"{name} must lie in [0, {below}), but is {value}")
    return float(value)


def constant(value: float, name: str, below: float = math.inf) -> float:
    """A setting that is read once."""
    if isinstance(value, Variable):
        raise ArgumentTypeError(
            f"{name} is read once, so it would not follow this Variable. Pass its value, with .item()."
        )
    return setting(value, name, below)
