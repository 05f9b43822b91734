"""Causal filters with feedback, as one ratio of polynomials or as a cascade of second-order sections."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autotape.core.convert import cast, operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.ndimage.boundaries import extended
from autotape.ndimage.recurrence import recurrence
from autotape.ndimage.sliding import window_sums
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.cumulative import cumsum
from autotape.ops.numpy.shapes import broadcast_to, moveaxis, stack, with_size


def _alike(*values: TensorLike) -> list[Tensor]:
    """In one floating-point dtype, without those that are None."""
    tensors = [operand(value) for value in values if value is not None]
    dtype = np.result_type(*[x.dtype for x in tensors], 1.0)
    return [cast(x, np.promote_types(dtype, np.float32)) for x in tensors]


def _normalised(b: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    if b.ndim > 1 or a.ndim > 1 or not b.size or not a.size:
        raise ArgumentError(f"b and a must be vectors that are not empty, not {b.shape} and {a.shape}")
    b, a = b.reshape(-1), a.reshape(-1)
    first = checked(a[0], a[0] != 0, "a[0] must not be zero. Drop the leading zeros of a.")
    return b / first, a / first


def _padded(x: Tensor, before: int, after: int) -> Tensor:
    return extended(x, [*[(0, 0)] * (x.ndim - 1), (before, after)], "constant")


def _resized(x: Tensor, size: int) -> Tensor:
    return _padded(x[..., :size], 0, max(size - x.shape[-1], 0))


def _convolved(x: Tensor, taps: Tensor) -> Tensor:
    return window_sums(x, taps[::-1].reshape((*[1] * (x.ndim - 1), len(taps))))


def _spill(x: Tensor, taps: Tensor, count: int) -> Tensor:
    """What `x`, convolved with the taps, adds to the `count` samples after its end."""
    reach, size = len(taps) - 1, x.shape[-1]
    last = _padded(x[..., max(size - reach, 0) :], max(reach - size, 0), reach)
    return _resized(_convolved(last, taps), count)


def _filtered(b: Tensor, a: Tensor, x: Tensor, state: Tensor | None) -> Tensor:
    """Along the last axis, for `a[0] == 1`. A state is what earlier samples add to the first ones."""
    drive = _convolved(_padded(x, len(b) - 1, 0), b)
    return recurrence(drive if state is None else drive + _resized(state, x.shape[-1]), a[1:])


def _next_state(b: Tensor, a: Tensor, x: Tensor, y: Tensor, state: Tensor) -> Tensor:
    order = state.shape[-1]
    return _spill(x, b, order) - _spill(y, a, order) + _resized(state[..., x.shape[-1] :], order)


def lfilter(
    b: TensorLike, a: TensorLike, x: TensorLike, axis: int = -1, zi: TensorLike = None
) -> Tensor | tuple[Tensor, Tensor]:
    """`x` through the filter with the transfer function `b / a`. Gradients reach `b`, `a`, `x` and `zi`.

    Given the initial state `zi`, it also returns the final one.
    """
    b, a, x, *given = _alike(b, a, x, zi)
    (b, a), axis = _normalised(b, a), normalize_axis_index(axis, x.ndim)
    lines = moveaxis(x, axis, -1)
    if not given:
        return moveaxis(_filtered(b, a, lines, None), -1, axis)
    state, shape = given[0], with_size(x.shape, axis, max(len(a), len(b)) - 1)
    fits = state.ndim == x.ndim and all(n in (1, m) for n, m in zip(state.shape, shape, strict=True))
    if not fits or state.shape[axis] != shape[axis]:
        raise ArgumentError(f"zi must have shape {shape}, but has shape {state.shape}")
    state = moveaxis(broadcast_to(state, shape), axis, -1)
    y = _filtered(b, a, lines, state)
    return moveaxis(y, -1, axis), moveaxis(_next_state(b, a, lines, y, state), -1, axis)


def _steady(b: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    """The state under a constant input of 1, and the output."""
    total, size = a.sum(), max(len(a), len(b))
    message = "the filter has no steady state, since its coefficients a sum to zero"
    gain = b.sum() / checked(total, total != 0, message, np.linalg.LinAlgError)
    return cumsum((_resized(b, size) - gain * _resized(a, size))[:0:-1])[::-1], gain


def lfilter_zi(b: TensorLike, a: TensorLike) -> Tensor:
    """The state of `lfilter` once a constant input of 1 has settled.

    Limit: `a[0]` cannot be zero.
    """
    return _steady(*_normalised(*_alike(b, a)))[0]


def _sections(sos: Tensor) -> list[tuple[Tensor, Tensor]]:
    sos = sos.reshape((1, -1)) if sos.ndim < 2 else sos
    if sos.ndim != 2 or sos.shape[1] != 6 or not len(sos):
        raise ArgumentError(f"sos must have a row of 6 numbers for each section, but has shape {sos.shape}")
    return [_normalised(row[:3], row[3:]) for row in sos]


def sosfilt(
    sos: TensorLike, x: TensorLike, axis: int = -1, zi: TensorLike = None
) -> Tensor | tuple[Tensor, Tensor]:
    """`x` through a cascade of second-order sections. Given the state `zi`, it also returns the final one.

    `sos[:, 3]` must be 1. Its gradient is that of each section's `b / a`.
    """
    sos, x, *given = _alike(sos, x, zi)
    if sos.shape[-1:] == (6,):
        sos = checked(sos, (sos[..., 3] == 1).all(), "sos[:, 3] must be all ones. Divide each row by it.")
    sections, axis = _sections(sos), normalize_axis_index(axis, x.ndim)
    shape, lines, finals = (len(sections), *with_size(x.shape, axis, 2)), moveaxis(x, axis, -1), []
    if given and given[0].shape != shape:
        raise ArgumentError(f"zi must have shape {shape}, but has shape {given[0].shape}")
    for i, (b, a) in enumerate(sections):
        state = moveaxis(given[0][i], axis, -1) if given else None
        y = _filtered(b, a, lines, state)
        if state is not None:
            finals.append(moveaxis(_next_state(b, a, lines, y, state), -1, axis))
        lines = y
    result = moveaxis(lines, -1, axis)
    return (result, stack(finals)) if given else result


def sosfilt_zi(sos: TensorLike) -> Tensor:
    """The state of `sosfilt` once a constant input of 1 has settled."""
    states, level = [], None
    for section in _sections(*_alike(sos)):
        state, gain = _steady(*section)
        states.append(state if level is None else level * state)
        level = gain if level is None else level * gain
    return stack(states)
