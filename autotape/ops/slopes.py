"""Ops whose values say nothing of their slopes. Compiled code that needs no slope drops what feeds them."""

import math

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.dispatch import run
from autotape.core.op import Family, Gradient, Op, Rule, internal_op
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.ops.numpy.elementwise import where
from autotape.ops.numpy.shapes import broadcast_to


def _first(value: Array, origin: Array) -> Array:
    return np.broadcast_to(value, np.broadcast_shapes(value.shape, origin.shape)).copy()


_WITH_SLOPES = internal_op(
    "with_slopes",
    _first,
    Family.ELEMENTWISE,
    lambda g: (None, g),
    expand=lambda value, origin: broadcast_to(value, np.broadcast_shapes(value.shape, origin.shape)),
)


def with_slopes_of(value: TensorLike, origin: Tensor) -> Tensor:
    """`value`, with the derivatives of `origin`."""
    value = operand(value)
    return run(_WITH_SLOPES, (value, broadcast_to(cast(origin, value.dtype), value.shape)), {})


def trusted_if(is_right: TensorLike, x: Tensor) -> Tensor:
    """`x`, whose derivatives are NaN unless it is right."""
    return with_slopes_of(x, x * cast(where(is_right, 1.0, math.nan), x.real.dtype))


def _number(order: int, x: Array | Tensor) -> Array:
    return np.array(0 if order else math.nan, x.dtype)


def _rule(g: Tensor, x: Tensor, order: int) -> Tensor:
    return g * unknown_from(max(order - 1, 0), x)


_UNKNOWN = Op(
    "unknown_from",
    lambda x, order: np.full(x.shape, _number(order, x)),
    Family.ELEMENTWISE,
    ("x",),
    attributes=("order",),
    expand=lambda x, order: broadcast_to(_number(order, x), x.shape),
    gradient=Gradient((Rule(_rule, ("x", "order"), 0, False, True),)),
)


def unknown_from(order: int, x: Tensor) -> Tensor:
    """Zero, with derivatives that are zero below this order, and NaN from there on."""
    return run(_UNKNOWN, (x,), {"order": order})
