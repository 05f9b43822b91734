"""Follows the sharded axis through ops, so that replicas draw what a single process would."""

import math
from collections.abc import Sequence

from autotape.core.registry import Attributes, Family, Op, Shape
from autotape.core.sizes import axis_in, local


def shard_axis(op: Op, shapes: Sequence[Shape], attributes: Attributes, result: Shape) -> int | None:
    """That of one of the op's results, or None if it has none."""
    if op.placement:  # its shapes come from a graph, or from the inputs as they are
        return axis_in(result)
    for shape in shapes:
        if (axis := getattr(shape, "axis", None)) is not None and result:
            found = _moved(op, local(shape, 0), axis, local(attributes, 0), local(result, 0))
            if found is not None and 0 <= found < len(result):
                return found
    return axis_in(result)


def _moved(op: Op, shape: Shape, axis: int, attributes: Attributes, result: Shape) -> int | None:
    from_the_end = axis + len(result) - len(shape)
    name = None if op.body else op.name
    if op.family in (Family.ELEMENTWISE, Family.ALONG_AXIS) or name == "broadcast_to":
        return from_the_end
    if op.family is Family.REDUCTION:
        dropped = 0 if attributes["keepdims"] else sum(each < axis for each in attributes["axis"])
        return None if axis in attributes["axis"] else axis - dropped
    if name == "transpose":
        return attributes["axes"].index(axis)
    if name == "stack":
        return axis + (attributes["axis"] <= axis)
    if name == "getitem":
        index = attributes["index"]
        place = [i for i, item in enumerate(index) if item is not None][axis]
        return sum(type(item) is not int for item in index[:place]) if type(index[place]) is slice else None
    if name == "reshape":
        before, rows = math.prod(shape[:axis]), max(shape[axis], 1)
        fits = [i for i, size in enumerate(result) if math.prod(result[:i]) == before and size % rows == 0]
        return fits[0] if fits else None
    same = [i for i, size in enumerate(result) if size == shape[axis]]
    return axis if axis in same else from_the_end if from_the_end in same else same[0] if same else None
