"""`pad`, one axis after another, from slices and concatenation."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.core.convert import cast, operand, peek
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.ops.declare import refuse_options
from autotape.ops.numpy import reductions
from autotape.ops.numpy.arranging import flip
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.elementwise import floor, in_order_of, rint, where
from autotape.ops.numpy.shapes import along, broadcast_to, concatenate, with_size
from autotape.ops.numpy.statistics import median

__all__ = ["pad"]

_STATISTICS: dict[str, Callable[..., Tensor]] = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": reductions.mean,
    "median": median,
}
# Each mode's option, and its default.
_OPTIONS: dict[str, tuple[str | None, Any]] = {
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
    **dict.fromkeys(("reflect", "symmetric"), ("reflect_type", "even")),
    **dict.fromkeys(("edge", "empty", "wrap"), (None, None)),
    **dict.fromkeys(_STATISTICS, ("stat_length", None)),
}


def _sizes(given: Any, rank: int, name: str) -> list[list[int]]:
    """One size for each side of each axis."""
    sizes = peek(given, f"Using it as {name}")
    if sizes.dtype.kind not in "iu":
        raise ArgumentTypeError(f"{name} must hold integers, not {sizes.dtype}")
    if (sizes < 0).any():
        raise ArgumentError(f"{name} cannot be negative, but is {given}")
    return np.broadcast_to(sizes, (rank, 2)).tolist()


def _widths(pad_width: Any, rank: int) -> list[list[int]]:
    if not isinstance(pad_width, dict):
        return _sizes(pad_width, rank, "pad_width")
    widths = [[0, 0]] * rank
    for axis, width in pad_width.items():
        (widths[axis],) = _sizes(width, 1, "pad_width")
    return widths


def _settings(mode: str, x: Tensor, given: Any) -> list[list[Any]]:
    """The mode's option for each side of each axis."""
    if mode in _STATISTICS and given is not None:
        return _sizes(np.round(given).astype(np.intp), x.ndim, "stat_length")
    if mode in ("constant", "linear_ramp") and type(given) not in (int, float, bool):
        return [list(pair) for pair in broadcast_to(given, (x.ndim, 2))]
    if mode in ("reflect", "symmetric") and given not in ("even", "odd"):
        raise ArgumentError(f"reflect_type must be 'even' or 'odd', not {given!r}")
    return [[given, given]] * x.ndim


def _continued(x: Tensor, axis: int, width: int, mode: str, odd: bool) -> Tensor:
    """What follows `x` in a periodic mode. Each round about doubles what the next one can draw on."""
    size, skip = x.shape[axis], int(mode == "reflect")
    while True:
        source = x if mode == "wrap" else flip(x, axis)
        more = along(source, axis, slice(skip, skip + size + width - x.shape[axis]))
        if odd:
            more = cast(2 * along(source, axis, slice(1)) - more, x.dtype)
        if more.shape[axis] == width:
            return more
        x = concatenate((x, more), axis)
        if x.shape[axis] == size + width:
            return along(x, axis, slice(size, None))


def _ramp(edge: Tensor, axis: int, width: int, end: TensorLike) -> Tensor:
    steps = np.arange(width - 1.0, -1, -1).reshape(width, *[1] * (edge.ndim - axis - 1))
    if edge.dtype.kind in "fc":
        end = cast(end, edge.dtype)
        return end + (edge - end) * (steps / width).astype(np.finfo(edge.dtype).dtype)
    # The floor shows the last bit, so integers follow the order of operations of NumPy's linspace.
    rise = cast(edge, np.dtype(float)) - end
    climbed = where((rise == 0).any(), steps / width * rise, steps * (rise / width))
    return cast(floor(climbed + end) if edge.dtype.kind != "b" else climbed + end, edge.dtype)


def _after(x: Tensor, axis: int, width: int, mode: str, setting: Any) -> Tensor:
    """The padding at the end of an axis."""
    size = x.shape[axis]
    if mode in _STATISTICS:
        if setting == 0 and mode in ("maximum", "minimum"):
            raise ArgumentError(f"a stat_length of 0 leaves no {mode} to pad with")
        window = x if setting is None else along(x, axis, slice(max(size - setting, 0), None))
        value = _STATISTICS[mode](window, axis, keepdims=True)
        value = cast(rint(value) if x.dtype.kind in "iu" and value.dtype.kind == "f" else value, x.dtype)
    elif mode in ("wrap", "reflect", "symmetric") and size > 1:
        return _continued(x, axis, width, mode, setting == "odd")
    else:
        value = along(x, axis, slice(-1, None))
    if mode == "linear_ramp":
        return _ramp(value, axis, width, setting)
    return broadcast_to(value, with_size(x.shape, axis, width))


def _side(x: Tensor, axis: int, mode: str, width: int, setting: Any, before: bool) -> list[Tensor]:
    if not width:
        return []
    if mode in ("constant", "empty"):
        return [
            broadcast_to(cast(0 if mode == "empty" else setting, x.dtype), with_size(x.shape, axis, width))
        ]
    if before:
        return [flip(_after(flip(x, axis), axis, width, mode, setting), axis)]
    return [_after(x, axis, width, mode, setting)]


def pad(array: TensorLike, pad_width: Any, mode: str = "constant", **kwargs: Any) -> Tensor:
    """The tensor extended on each side of each axis. Gradients reach `constant_values` and `end_values` too.

    Limit: `mode` cannot be a function. The mode "empty" pads with zeros.
    """
    refuse_options("pad", mode=mode if callable(mode) else None)
    if mode not in _OPTIONS:
        raise ArgumentError(f"mode must be one of {', '.join(sorted(_OPTIONS))}, not {mode!r}")
    option, default = _OPTIONS[mode]
    if unknown := sorted(set(kwargs) - {option}):
        raise ArgumentError(f"the mode {mode!r} does not take {', '.join(unknown)}")
    x = source = operand(array)
    widths, settings = _widths(pad_width, x.ndim), _settings(mode, x, next(iter(kwargs.values()), default))
    if not x.size and mode not in ("constant", "empty"):
        if any(any(pair) and not size for size, pair in zip(x.shape, widths, strict=True)):
            raise ArgumentError(f"the mode {mode!r} cannot extend an empty axis. Use 'constant'.")
        return zeros([size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)], x.dtype)
    for axis, ((left, right), (first, last)) in enumerate(zip(widths, settings, strict=True)):
        if left or right:
            side = functools.partial(_side, x, axis, mode)
            x = concatenate([*side(left, first, True), x, *side(right, last, False)], axis)
    is_array = type(source._data) is np.ndarray
    return x.copy() if is_array and not source._data.flags.fnc else in_order_of(source, x.copy())
