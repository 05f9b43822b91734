"""The check on the numbers that configure optimisers and schedules."""

import math
import numbers
from typing import Any

from autotape.errors import ArgumentError, ArgumentTypeError


def setting(value: Any, name: str, below: float = math.inf) -> float:
    if not isinstance(value, numbers.Real) and getattr(value, "shape", None) != ():
        raise ArgumentTypeError(f"{name} must be one real number, not {value!r}")
    if not 0 <= float(value) < below:
        raise ArgumentError(f"{name} must lie in [0, {below}), but is {value}")
    return float(value)
