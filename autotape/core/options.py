"""Checks that keep flags and numbers apart. Python takes either for the other, and so hides mistakes."""

import numpy as np

from autotape.errors import ArgumentTypeError
from autotape.sizes.shapes import static_int, static_shape

_REMEDY = "If it was meant for another parameter, pass it by keyword."


def holds_boolean(value: object) -> bool:
    """Whether `value` is a boolean, an array of them, or a sequence with one inside."""
    if isinstance(value, tuple | list):
        return any(map(holds_boolean, value))
    dtype = getattr(value, "dtype", None)
    return isinstance(value, bool) or (isinstance(dtype, np.dtype) and dtype.kind == "b")


def flag(value: object, name: str) -> bool:
    if type(value) is bool:
        return value
    if getattr(value, "shape", None) != () or not holds_boolean(value):
        raise ArgumentTypeError(f"{name} must be True or False, but is {value!r}. {_REMEDY}")
    return bool(value)


def refuse_boolean(value: object, name: str) -> None:
    if type(value) not in (int, float) and holds_boolean(value):
        raise ArgumentTypeError(f"{name} is {value!r}, but takes numbers and not booleans. {_REMEDY}")


def integer(value: object, name: str) -> int:
    refuse_boolean(value, name)
    return static_int(value, name)


def integers(value: object, name: str) -> tuple[int, ...]:
    """One integer, or a sequence of them."""
    refuse_boolean(value, name)
    try:
        return static_shape(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} takes integers, but is {value!r}. {_REMEDY}") from None
