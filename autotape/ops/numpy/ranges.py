"""Values that are evenly spaced on a logarithmic scale."""

import numpy as np
from numpy.typing import DTypeLike

from autotape.core.convert import cast, operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.creation import linspace
from autotape.ops.numpy.shapes import broadcast_arrays, moveaxis

__all__ = ["geomspace", "logspace"]


def _finished(rows: Tensor, axis: int, dtype: DTypeLike | None) -> Tensor:
    return ew.astype(moveaxis(rows, 0, axis), rows.dtype if dtype is None else dtype, copy=True)


def logspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    base: TensorLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Tensor:
    """`base` to evenly spaced powers. Gradients flow to `start`, `stop` and `base`."""
    powers = linspace(start, stop, num, endpoint)
    missing = max(operand(base).ndim + 1 - powers.ndim, 0)
    return _finished(ew.power(base, powers[(slice(None), *[None] * missing)]), axis, dtype)


def geomspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Tensor:
    """A geometric progression with exact ends. Gradients flow to `start` and `stop`."""
    start, stop = broadcast_arrays(start, stop)
    wide = np.result_type(start.dtype, stop.dtype, float, float if dtype is None else dtype)
    start, stop = cast(start, wide), cast(stop, wide)
    start = checked(start, (start != 0) & (stop != 0), "a geometric progression cannot include zero")
    turn = ew.sign(ew.stop_gradient(start))  # takes the start away from the logarithm's branch cut
    rows = logspace(ew.log10(start / turn), ew.log10(stop / turn), num, endpoint) * turn
    if len(rows):
        rows[0] = start
    if len(rows) > 1 and endpoint:
        rows[-1] = stop
    return _finished(rows, axis, dtype)
