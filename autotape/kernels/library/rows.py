"""Launches the kernels that work row by row, as softmax does. They want their axes last and contiguous."""

import functools
import math
from typing import Any

import numpy as np

from autotape.errors import LabelError
from autotape.kernels import Array, Dtype
from autotape.kernels.library.gathers import all_below
from autotape.kernels.library.handwritten import kernel
from autotape.kernels.library.strided import contiguous
from autotape.kernels.runtime.launchers import ByLayout, Function, Output, launcher
from autotape.kernels.runtime.pool import chunks_for


@ByLayout
def _by_rows(name: str, axes: tuple[int, ...], reduces: bool, x: Array, *others: Array) -> Function:
    """The kernel takes `x` and `others`. Those of the shape of `x` are moved as it is."""
    if not all(type(array) is np.ndarray for array in (x, *others)):  # NumPy's scalars
        return lambda *arguments: _by_rows.call(name, axes, reduces, *map(np.asarray, arguments[3:]))
    order = [*[axis for axis in range(x.ndim) if axis not in axes], *axes]
    if order != sorted(order):
        ends, back = tuple(range(x.ndim - len(axes), x.ndim)), np.argsort(order).tolist()

        def with_axes_last(*arguments: Any) -> Array:
            # Any other array has a number for each row, in an order that this would not change, or settings.
            moved = [a.transpose(order) if a.shape == arguments[3].shape else a for a in arguments[3:]]
            result: Array = _by_rows.call(name, ends, reduces, *moved)
            return result if reduces else result.transpose(back)

        return with_axes_last
    length = math.prod([x.shape[axis] for axis in axes])
    rows, arrays = x.size // length, (x, *others)
    chunks = chunks_for(x.nbytes * 0.6 + 100 * rows, rows)
    out = Output(x.shape[: x.ndim - len(axes)] if reduces else x.shape, x.dtype)
    run = launcher(
        kernel(name, x.dtype).address, chunks, [chunks, rows, length], out, range(3, 3 + len(arrays))
    )
    if all(array.flags.c_contiguous for array in arrays):
        return run
    return lambda *arguments: run(name, axes, reduces, *map(contiguous, arguments[3:]))


def along_axis(name: str, axis: int, *arrays: Array) -> Array:
    """A kernel under bodies/ whose output is like its first input."""
    return _by_rows.call(name, (axis,), False, *arrays)


def logsumexp(x: Array, axes: tuple[int, ...]) -> Array:
    return _by_rows.call("softmax.logsumexp", axes, True, x)


def logsumexp_gradient(g: Array, x: Array, axes: tuple[int, ...]) -> Array:
    return _by_rows.call("softmax.logsumexp_gradient", axes, False, x, g)


def normalise(x: Array, axis: int, eps: float, centred: bool) -> Array:
    return along_axis("normalise.forward", axis, x, _settings(eps, centred, x.dtype))


def normalise_gradient(g: Array, x: Array, axis: int, eps: float, centred: bool) -> Array:
    return along_axis("normalise.gradient", axis, g, x, _settings(eps, centred, x.dtype))


@functools.lru_cache(maxsize=16)
def _settings(eps: float, centred: bool, dtype: Dtype) -> Array:
    return np.array([eps, centred], dtype)


def check_labels(labels: Array, classes: int) -> Array:
    """The labels as 64-bit integers, once it is sure that each numbers a class."""
    wide = labels.astype(np.int64, copy=False)
    if not all_below(wide, classes):
        raise label_error(labels[(labels < 0) | (labels >= classes)].flat[0], classes)
    return wide


def label_error(label: int, classes: int) -> LabelError:
    return LabelError(
        f"label {label} is out of range for {classes} classes: labels run from 0 to {classes - 1}"
    )


def cross_entropy(logits: Array, labels: Array) -> Array:
    wide = check_labels(labels, logits.shape[-1])
    return _by_rows.call("softmax.cross_entropy", (logits.ndim - 1,), True, logits, wide)


def cross_entropy_gradient(g: Array, logits: Array, labels: Array) -> Array:
    wide = labels.astype(np.int64, copy=False)
    return _by_rows.call("softmax.cross_entropy_gradient", (logits.ndim - 1,), False, logits, wide, g)
