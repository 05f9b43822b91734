"""Gradients of windows."""

import numpy as np

from autotape.core.registry import add_rule, parse_rule
from autotape.core.tensor import Shape, Tensor
from autotape.ops.numpy.creation import arange, zeros
from autotape.ops.numpy.elementwise import where
from autotape.ops.numpy.shapes import broadcast_to
from autotape.ops.numpy.windows import ADD_WINDOW, WINDOW, WITH_WINDOW, window, with_window
from autotape.tape.rules import Piece


def window_gradient(g: Tensor, offset: Tensor, strides: Shape) -> Piece:
    return Piece(g, indices=(offset,), strides=strides)


def values_gradient(g: Tensor, offset: Tensor, strides: Shape, shapes: list[Shape]) -> Tensor:
    return window(g, offset, shapes[1][offset.ndim :], strides)


def overwritten_gradient(
    g: Tensor, offset: Tensor, strides: Shape, may_repeat: bool, shapes: list[Shape]
) -> Tensor:
    return with_window(g, broadcast_to(zeros((), g.dtype), shapes[1]), offset, strides, may_repeat)


def surviving_gradient(
    g: Tensor, offset: Tensor, strides: Shape, may_repeat: bool, shapes: list[Shape]
) -> Tensor:
    found = values_gradient(g, offset, strides, shapes)
    if not may_repeat:
        return found
    # Of several writes to one place, only the last reaches the output.
    flat, writes = offset.reshape(-1), arange(offset.size)
    if flat.size**2 <= g.size:
        survives = ~((flat[:, None] == flat) & (writes[:, None] < writes)).any(1)
    else:
        survives = (
            window(with_window(zeros(g.size, np.int64), writes, flat, (), True), flat, (), ()) == writes
        )
    return where(survives.reshape(offset.shape + (1,) * len(strides)), found, 0)


for _op, _rule, _input in (
    (WINDOW, window_gradient, "x"),
    (WITH_WINDOW, surviving_gradient, "values"),
    (WITH_WINDOW, overwritten_gradient, "x"),
    (ADD_WINDOW, values_gradient, "values"),
    (ADD_WINDOW, lambda g: g, "x"),
):
    add_rule(_op, parse_rule(_op, _rule, _input, built_in=True))
