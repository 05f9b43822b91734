"""What the interpolators share: converting samples, finding intervals, and laying out results."""

from typing import Protocol, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autotape.core.convert import cast, operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.logic import isfinite
from autotape.ops.numpy.searching import searchsorted
from autotape.ops.numpy.shapes import moveaxis
from autotape.sizes.shapes import static_int

Extrapolate = bool | str  # the string is "periodic"
R = TypeVar("R")


class SciPyObject(Protocol):
    """An interpolator of SciPy's, which has no type stubs."""

    def __getattr__(self, name: str) -> TensorLike: ...


def assembled(kind: type[R], **fields: object) -> R:
    """An interpolator from parts that need no checks."""
    made = object.__new__(kind)
    vars(made).update(fields)
    return made


def double(values: TensorLike) -> Tensor:
    values = operand(values)
    return cast(values, np.dtype(complex if values.dtype.kind == "c" else float))


def real(values: TensorLike, name: str) -> Tensor:
    values = double(values)
    if values.dtype.kind == "c":
        raise ArgumentError(f"{name} must be real")
    return values


def finite(values: Tensor, name: str) -> Tensor:
    return checked(values, isfinite(values), f"{name} must contain only finite values")


def increasing(x: Tensor) -> Tensor:
    return checked(x, (x[1:] > x[:-1]).all(), "x must be strictly increasing. Sort it, and drop duplicates.")


def samples(x: Tensor, y: Tensor, axis: int, fewest: int) -> tuple[Tensor, int]:
    """`y` with the axis that matches `x` in front, and that axis as an index from 0."""
    if x.ndim != 1 or len(x) < fewest:
        raise ArgumentError(f"x must be a vector of at least {fewest} points, but has shape {x.shape}")
    axis = normalize_axis_index(static_int(axis, "axis"), y.ndim)
    if y.shape[axis] != len(x):
        raise ArgumentError(f"x has {len(x)} points, but y has {y.shape[axis]} along axis {axis}")
    return moveaxis(y, axis, 0), axis


def extrapolation(given: Extrapolate | None, default: Extrapolate) -> Extrapolate:
    return (
        default
        if given is None
        else "periodic"
        if isinstance(given, str) and given == "periodic"
        else bool(given)
    )


def order_of_derivative(nu: int) -> int:
    if (nu := static_int(nu, "nu")) < 0:
        raise ArgumentError(f"the order of a derivative must not be negative, but is {nu}")
    return nu


def interval(knots: Tensor, x: Tensor) -> Tensor:
    """The index of the interval that holds each `x`. The first and the last also take what lies beyond."""
    return ew.clip(searchsorted(knots, x, "right") - 1, 0, max(len(knots) - 2, 0))


def spread(x: TensorLike, rank: int) -> Tensor:
    """`x` with axes appended up to `rank`, so that it broadcasts along the first axes of the values."""
    x = operand(x)
    return x.reshape(x.shape + (1,) * (rank - x.ndim))


def placed(result: Tensor, count: int, axis: int) -> Tensor:
    """The `count` leading axes, which are those of the query, moved to where the interpolated axis was."""
    return moveaxis(result, range(count), range(axis, axis + count)).copy() if axis and count else result
