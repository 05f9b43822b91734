"""The numbers that configure optimisers and schedules."""

import math
import numbers
from typing import Any

import numpy as np

from autotape.core.options import refuse_boolean
from autotape.core.variable import Variable
from autotape.errors import ArgumentError, ArgumentTypeError

_DTYPES = tuple(map(np.dtype, (np.float32, np.float64, np.longdouble)))


class UnknownSetting(ArgumentError, AttributeError):
    pass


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


class Setting:
    """A number that may change between steps. It lies in Variables, so a compiled step follows it.

    With `as_share`, the `scalars` are 1 minus the value, of which float32 would lose most digits.
    """

    def __init__(self, name: str, value: float, below: float = math.inf, as_share: bool = False) -> None:
        self._name, self._below, self._as_share = name, below, as_share
        self.value = Variable(0.0, trainable=False, name=name)
        self.scalars = {dtype: Variable(0.0, dtype, False, name) for dtype in _DTYPES}
        self.assign(value)

    def checked(self, value: float) -> float:
        return constant(value, self._name, self._below)

    def assign(self, value: float) -> None:
        self.value.assign(number := self.checked(value))
        for scalar in self.scalars.values():
            scalar.assign(1 - number if self._as_share else number)
