"""Schedules: functions from the number of steps taken, a 0-d integer tensor, to a learning rate.

Each takes a number or another schedule as its `rate`. They are partials, not closures, so that they pickle.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from autotape.core.convert import operand
from autotape.core.options import integer
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.ops.numpy.elementwise import cos, maximum, minimum
from autotape.optim.settings import constant, setting

Schedule = Callable[[TensorLike], TensorLike]
Rate = Any  # a number, a 0-d tensor or a schedule


def step_decay(rate: Rate, every: int, factor: float = 0.1) -> Schedule:
    """`rate`, multiplied by `factor` after each `every` steps."""
    return partial(_step_decay, _rate(rate), _steps(every, "every", 1), constant(factor, "factor"))


def cosine_decay(rate: Rate, steps: int, final: float = 0) -> Schedule:
    """From `rate` to `final` along half a cosine wave of so many `steps`, and then `final`."""
    return partial(_cosine_decay, _rate(rate), _steps(steps, "steps", 1), constant(final, "final"))


def warmup(rate: Rate, steps: int) -> Schedule:
    """Rises to `rate` in so many equal `steps`, none of them zero. A schedule then starts at its step 0."""
    return partial(_warmup, _rate(rate), _steps(steps, "steps", 0))


def _step_decay(rate: Rate, every: int, factor: float, step: TensorLike) -> Tensor:
    return factor ** (operand(step) // every) * _at(rate, step)


def _cosine_decay(rate: Rate, steps: int, final: float, step: TensorLike) -> Tensor:
    return final + (1 + cos(math.pi * minimum(operand(step) / steps, 1))) / 2 * (_at(rate, step) - final)


def _warmup(rate: Rate, steps: int, step: TensorLike) -> Tensor:
    step = operand(step)
    return minimum((step + 1) / max(steps, 1), 1) * _at(rate, maximum(step, steps) - steps)


def _at(rate: Rate, step: TensorLike) -> TensorLike:
    return rate(operand(step)) if callable(rate) else rate


def _rate(rate: Rate) -> Rate:
    """A Variable is kept, so that the schedule follows it."""
    if callable(rate):
        return rate
    number = setting(rate.item() if isinstance(rate, Tensor) and not rate.ndim else rate, "rate")
    return rate if isinstance(rate, Tensor) else number


def _steps(value: int, name: str, least: int) -> int:
    if integer(value, name) < least:
        raise ArgumentError(f"{name} must be at least {least}, but is {value}")
    return int(value)
