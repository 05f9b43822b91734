"""Follows the sharded axis through ops, so that replicas draw what a single process would."""

from collections.abc import Sequence

from autotape.core.op import Attributes, Family, Op
from autotape.core.placement import PlacedShape, axis_in
from autotape.core.tensor import Shape
from autotape.devices.sizes import local


def shard_axis(op: Op, shapes: Sequence[Shape], attributes: Attributes, result: Shape) -> int | None:
    """The sharded axis of the op's result of shape `result`, or None if it has none."""
    if op.placement_rule:  # its shapes come from a graph, or from the inputs as they are
        return axis_in(result)
    for shape in shapes:
        if type(shape) is PlacedShape and (axis := shape.axis) is not None and result:
            found = _moved(op, local(shape, 0), axis, local(attributes, 0), local(result, 0))
            if found is not None and 0 <= found < len(result):
                return found
    return axis_in(result)


def _moved(op: Op, shape: Shape, axis: int, attributes: Attributes, result: Shape) -> int | None:
    from_the_end = axis + len(result) - len(shape)
    if op.axis_rule:
        return op.axis_rule(axis, shape, result, **attributes)
    if op.family in (Family.ELEMENTWISE, Family.ALONG_AXIS):
        return from_the_end
    if op.family is Family.REDUCTION:
        dropped = 0 if attributes["keepdims"] else sum(i < axis for i in attributes["axis"])
        return None if axis in attributes["axis"] else axis - dropped
    same = [i for i, size in enumerate(result) if size == shape[axis]]
    return axis if axis in same else from_the_end if from_the_end in same else same[0] if same else None
