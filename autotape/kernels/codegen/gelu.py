"""The polynomial in GELU's approximation, for arrays, tensors and generated code alike."""

import math
from typing import Any

_SLOPE, _BEND = math.sqrt(8 / math.pi), 0.044715


def gelu_logit(x: Any) -> Any:
    """The usual (1 + tanh(u)) / 2 is sigmoid(2 u), which keeps its digits in the lower tail. This is 2 u."""
    return x * ((x * _BEND * x + 1) * _SLOPE)


def gelu_logit_slope(x: Any) -> Any:
    return (x * (3 * _BEND) * x + 1) * _SLOPE
