"""The shapes and dtypes of an op's results, worked out from those of its inputs."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.core.op import Attributes, Family, Op
from autotape.core.placement import is_placed, placed_shape, placement_of
from autotape.core.tensor import Shaped, Spec
from autotape.sizes.shapes import broadcast_shapes, reduced_shape


def infer(op: Op, inputs: Sequence[Shaped], attributes: Attributes) -> Spec | list[Spec]:
    """A Spec, or a list of them for an op that returns a tuple. Raises what the op would for bad shapes."""
    if placement := placement_of(*[x.shape for x in inputs]):
        return placement.result_specs(op, inputs, attributes)
    found = plain_specs(op, inputs, attributes)
    # An attribute may be the shape of a placed tensor.
    return (
        Spec(placed_shape(None, found.shape), found.dtype)
        if type(found) is Spec and is_placed(found)
        else found
    )


def plain_specs(op: Op, inputs: Sequence[Shaped], attributes: Attributes) -> Spec | list[Spec]:
    """With no regard to placement. Only three families can do without a shape rule."""
    if op.shape_rule is not None:
        return op.shape_rule(*[Spec(x.shape, x.dtype) for x in inputs], **attributes)
    if op.family is Family.ELEMENTWISE:
        shape = broadcast_shapes(*[x.shape for x in inputs])
        if not attributes:
            return Spec(shape, _result_dtype(op.compute, *[x.dtype for x in inputs]))
        samples = [np.ones(1, x.dtype) for x in inputs]
    else:
        (x,) = inputs
        shape = reduced_shape(x.shape, **attributes) if op.family is Family.REDUCTION else x.shape
        samples = [np.ones([1 if size else 0 for size in x.shape], x.dtype)]
    with np.errstate(all="ignore"):  # NumPy's dtype shows on one element
        return Spec(shape, op.compute(*samples, **attributes).dtype)


@functools.cache
def _result_dtype(compute: Any, *dtypes: np.dtype[Any]) -> np.dtype[Any]:
    with np.errstate(all="ignore"):
        return compute(*[np.ones(1, dtype) for dtype in dtypes]).dtype
