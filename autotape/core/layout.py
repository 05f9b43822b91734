"""What is known of the memory order that a traced or batched tensor would have in NumPy.

That order decides whether a reshape is a view, and so where a later write shows.
"""

import itertools
import weakref
from collections.abc import Sequence

import numpy as np

from autotape.core.op import Family, Op
from autotape.core.tensor import Array, Placeholder, Shape, Tensor

_KEEPING_ORDER = (Family.ELEMENTWISE, Family.REDUCTION, Family.ALONG_AXIS, Family.VIEW)


def long_axes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def is_in_c_order(data: Array | Placeholder) -> bool:
    """Whether earlier axes are sure to have the longer strides. There may be gaps."""
    if len(data.shape) < 2:
        return True
    if not isinstance(data, np.ndarray):
        return data.in_c_order or len(long_axes(data.shape)) < 2
    steps = [abs(step) for size, step in zip(data.shape, data.strides, strict=True) if size > 1 and step]
    return all(outer >= inner for outer, inner in itertools.pairwise(steps))


def gives_c_order(op: Op, inputs: Sequence[Tensor]) -> bool:
    if op.family is Family.CONTRACTION and all(x.ndim <= 2 for x in inputs):
        return True
    keeps = op.family in _KEEPING_ORDER or (op.family is Family.GATHER and op.selects)
    return keeps and not op.permutes and all(is_in_c_order(x._data) for x in inputs)


class Witness:
    """Lives as long as a view, or any view cut from it."""


def note_reshape(data: Placeholder, other_end: Tensor | Witness, is_sure: bool) -> None:
    """A reshape took the order to be C's. That matters if `data` is written while the other end is alive."""
    alive = [pair for pair in data.reshapes if pair[0]() is not None]
    data.reshapes = (*alive, (weakref.ref(other_end), is_sure))


def assumed_orders(data: Array | Placeholder) -> list[bool]:
    """For each reshape that a write into `data` depends on, whether the order was sure."""
    reshapes = data.reshapes if isinstance(data, Placeholder) else ()
    return [is_sure for other_end, is_sure in reshapes if other_end() is not None]
