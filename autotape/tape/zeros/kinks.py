"""Marks the tangent at a kink, which is zero by convention, so that its own derivative is not trusted.

In `cos(abs(x))` at 0 the first derivative is rightly zero, and the chain rule would make the second zero too.
"""

import math
from collections.abc import Sequence

import numpy as np

from autotape.core.dispatch import active, is_tracing, run
from autotape.core.op import Family, Gradient, Op, Rule
from autotape.core.tensor import Array, Tensor
from autotape.ops.declare import ANY, POSITIVE
from autotape.ops.numpy.elementwise import where
from autotape.ops.numpy.shapes import broadcast_to


def may_go_on() -> bool:
    """Whether what is computed now may be differentiated."""
    return is_tracing() or any(not record.muted for record in active().records)


def with_kink(tangent: Tensor, growth: Tensor, at_kink: Tensor) -> Tensor:
    """`growth` is the tangent of the square, which is zero at the kink, but has a slope."""
    if not may_go_on() or (type(at_kink._data) is np.ndarray and not at_kink._data.any()):
        return tangent
    return run(
        KINK, (tangent, broadcast_to(growth.real, tangent.shape), broadcast_to(at_kink, tangent.shape)), {}
    )


def _backward(g: Tensor, growth: Tensor, at_kink: Tensor) -> Tensor:
    """As at any pole, a doubt starts where the upstream is zero."""
    return where(at_kink & (growth == 0) & (g == 0), math.nan, np.zeros((), growth.dtype))


def _forward(tangents: Sequence[Tensor | None], at_kink: Tensor) -> Tensor | None:
    slope, growth, _ = tangents
    return (
        slope if growth is None else where(at_kink & (growth != 0), math.nan, 0.0 if slope is None else slope)
    )


def _same(tangent: Array, growth: Array, at_kink: Array) -> Array:
    return np.broadcast_to(tangent, np.broadcast_shapes(tangent.shape, growth.shape, at_kink.shape))


KINK = Op(
    "kink",
    _same,
    Family.ELEMENTWISE,
    ("tangent", "growth", "at_kink"),
    expand=lambda tangent, growth, at_kink: broadcast_to(
        tangent, np.broadcast_shapes(tangent.shape, growth.shape, at_kink.shape)
    ),
    domain=(ANY, POSITIVE, ANY),
    gradient=Gradient(
        (Rule(lambda g: g, (), 0, False, True), Rule(_backward, ("growth", "at_kink"), 1, False, True)),
        Rule(_forward, ("at_kink",), None, False, True),
    ),
)
