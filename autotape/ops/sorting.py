"""Sorting."""

from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from autotape.core.convert import operand
from autotape.core.registry import Case, Family
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.ops.declare import primitive, public, refuse_options
from autotape.ops.shapes import ravel

__all__ = ["argsort"]

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")


@primitive(
    "argsort",
    Family.ALONG_AXIS,
    differentiable=False,
    cases=[Case((5,), axis=0), Case((3, 4), axis=0), Case((2, 3, 2), axis=1), Case((2, 0), axis=1)],
)
def argsort_op(x: Array, *, axis: int) -> Array:
    return x.argsort(axis, kind="stable")


@public()
def argsort(
    a: TensorLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    stable: bool | None = None,
) -> Tensor:
    """The indices that would sort `a`. Ties keep their order for every `kind`, and so on every CPU."""
    refuse_options("argsort", order=order)
    if kind not in _KINDS:
        raise ArgumentError(f"kind must be one of {_KINDS}, not {kind!r}")
    x = operand(a)
    if axis is None or not x.ndim:
        x = ravel(x)
    return argsort_op(x, axis=normalize_axis_index(axis or 0, x.ndim))
