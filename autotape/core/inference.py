"""The shapes and dtypes of an op's results, worked out from those of its inputs."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.core.convert import broadcast_shapes
from autotape.core.registry import Attributes, Family, Op, Shape, Spec


def infer(op: Op, inputs: Sequence[Any], attributes: Attributes) -> Spec | list[Spec]:
    """A Spec, or a list of them for an op that returns a tuple. Raises what the op would for bad shapes."""
    if op.infer is not None:
        return op.infer(*[Spec(x.shape, x.dtype) for x in inputs], **attributes)
    shapes = [x.shape for x in inputs]
    if op.family is Family.ELEMENTWISE:
        shape = broadcast_shapes(*shapes)
        if attributes or op.body:
            return _probe(op, inputs, [(1,)] * len(inputs), attributes, shape)
        return Spec(shape, _result_dtype(op.compute, *[x.dtype for x in inputs]))
    if op.family in (Family.REDUCTION, Family.ALONG_AXIS):
        (shape,) = shapes
        result = reduced_shape(shape, **attributes) if op.family is Family.REDUCTION else shape
        return _probe(op, inputs, [tuple(min(size, 1) for size in shape)], attributes, result)
    return _probe(op, inputs, shapes, attributes, None)


@functools.cache
def _result_dtype(compute: Any, *dtypes: np.dtype[Any]) -> np.dtype[Any]:
    with np.errstate(all="ignore"):
        return compute(*[np.ones(1, dtype) for dtype in dtypes]).dtype


def reduced_shape(shape: Shape, axis: tuple[int, ...], keepdims: bool) -> Shape:
    if keepdims:
        return tuple([1 if i in axis else size for i, size in enumerate(shape)])
    return tuple([size for i, size in enumerate(shape) if i not in axis])


def _probe(
    op: Op, inputs: Sequence[Any], shapes: list[Shape], attributes: Attributes, shape: Shape | None
) -> Spec | list[Spec]:
    """Run the op on ones of `shapes`, and give its results `shape` if that is known."""
    ones = [np.broadcast_to(np.ones((), x.dtype), s) for x, s in zip(inputs, shapes, strict=True)]
    with np.errstate(all="ignore"):
        result = op.compute(*ones, **attributes)
    parts = result if isinstance(result, tuple) else (result,)
    specs = [Spec(part.shape if shape is None else shape, part.dtype) for part in parts]
    return specs if isinstance(result, tuple) else specs[0]
