"""Lets a gradient tell an optimiser which Variable it is for, also after it has been scaled or clipped."""

from collections.abc import Sequence
from typing import NamedTuple

from autotape.core.tensor import Tensor


class Origin(NamedTuple):
    variables: frozenset[tuple[int, str | None]]  # the ID and name of each one whose gradient went into it
    may_be_unused: bool  # whether zeros throughout mean that the target did not depend on the Variable


class _GradientId(int):
    """The origin rides on the ID, so that other tensors pay nothing for it."""

    origin: Origin


def origin_of(tensor: Tensor) -> Origin | None:
    tensor_id = tensor._id
    return tensor_id.origin if type(tensor_id) is _GradientId else None


def set_origin(tensor: Tensor, origin: Origin | None) -> Tensor:
    if origin is None:
        tensor._id = int(tensor._id)
    else:
        tensor._id = marked = _GradientId(tensor._id)
        marked.origin = origin
    return tensor


def pass_origin_on(inputs: Sequence[Tensor], result: Tensor) -> None:
    """From the inputs that have the result's shape. A norm of gradients is no longer any one Variable's."""
    found, data = None, result._data
    for x in inputs:
        if type(x._id) is _GradientId and x._data.shape == data.shape:
            origin = x._id.origin
            if found is not None and found is not origin:
                origin = Origin(
                    found.variables | origin.variables, found.may_be_unused and origin.may_be_unused
                )
            found = origin
    if found is not None and data.dtype.kind in "fc":
        set_origin(result, found)
