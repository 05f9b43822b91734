"""Launches the softmax kernels, which want the reduced axes last and contiguous."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotape.errors import LabelError
from autotape.kernels.handwritten import kernel
from autotape.kernels.runtime import chunks_for
from autotape.kernels.strided import contiguous

Array = NDArray[Any]


def _launch(name: str, shape: tuple[int, ...], length: int, x: Array, *others: Array) -> Array:
    out, rows = np.empty(shape, x.dtype), x.size // length
    chunks = chunks_for(x.nbytes * 0.6 + 100 * rows, rows)
    arrays = map(contiguous, (x, *map(np.asarray, others)))
    kernel(f"softmax.{name}", x.dtype).launch(chunks, chunks, rows, length, out, *arrays)
    return out


def _to_end(x: Array, axes: tuple[int, ...], undo: bool = False) -> Array:
    order = _order(x.ndim, axes, undo)
    return x if order is None else x.transpose(order)


@functools.cache
def _order(rank: int, axes: tuple[int, ...], undo: bool) -> list[int] | None:
    order = [*[axis for axis in range(rank) if axis not in axes], *axes]
    return None if order == sorted(order) else np.argsort(order).tolist() if undo else order


def along_axis(name: str, axis: int, *arrays: Array) -> Array:
    """A kernel whose inputs and output all have one shape."""
    moved = [_to_end(array, (axis,)) for array in arrays]
    return _to_end(_launch(name, moved[0].shape, moved[0].shape[-1], *moved), (axis,), undo=True)


def logsumexp(x: Array, axes: tuple[int, ...]) -> Array:
    length = math.prod([x.shape[axis] for axis in axes])
    return _launch("logsumexp", (x.size // length,), length, _to_end(x, axes))


def logsumexp_gradient(g: Array, x: Array, axes: tuple[int, ...]) -> Array:
    moved, length = _to_end(x, axes), math.prod([x.shape[axis] for axis in axes])
    return _to_end(_launch("logsumexp_gradient", moved.shape, length, moved, g), axes, undo=True)


def check_labels(labels: Array, classes: int) -> Array:
    """The labels as 64-bit integers, once it is sure that each numbers a class."""
    wide = labels.astype(np.int64, copy=False)
    if wide.size and np.maximum.reduce(wide.view(np.uint64), None) >= classes:
        raise label_error(labels[(labels < 0) | (labels >= classes)].flat[0], classes)
    return wide


def label_error(label: int, classes: int) -> LabelError:
    return LabelError(
        f"label {label} is out of range for {classes} classes: labels run from 0 to {classes - 1}"
    )


def cross_entropy(logits: Array, labels: Array) -> Array:
    classes = logits.shape[-1]
    return _launch("cross_entropy", labels.shape, classes, logits, check_labels(labels, classes))


def cross_entropy_gradient(g: Array, logits: Array, labels: Array) -> Array:
    wide = labels.astype(np.int64, copy=False)
    return _launch("cross_entropy_gradient", logits.shape, logits.shape[-1], logits, wide, g)
