"""Marks on the ID of a tensor.

An origin tells an optimiser which Variable a gradient is for, also after it has been scaled or clipped.
A lease tells forward mode for how long to keep a tangent.
"""

from collections.abc import Sequence
from typing import NamedTuple

from autotape.core.tensor import Shape, Tensor


class Origin(NamedTuple):
    variables: frozenset[tuple[int, str | None]]  # the ID and name of each one whose gradient went into it
    shape: Shape  # the Variable's
    may_be_unused: bool  # whether zeros throughout mean that the target did not depend on the Variable


class Lease:
    """Lives for as long as any tensor or tape has the ID that it rides on."""


class _MarkedId(int):
    """The marks ride on the ID, so that other tensors pay nothing for them."""

    origin: Origin | None = None
    lease: Lease | None = None


def origin_of(tensor: Tensor) -> Origin | None:
    tensor_id = tensor._id
    return tensor_id.origin if type(tensor_id) is _MarkedId else None


def set_origin(tensor: Tensor, origin: Origin | None) -> Tensor:
    lease = tensor._id.lease if type(tensor._id) is _MarkedId else None
    if origin is None and lease is None:
        tensor._id = int(tensor._id)
    else:
        tensor._id = marked = _MarkedId(tensor._id)
        marked.origin, marked.lease = origin, lease
    return tensor


def lease_of(tensor: Tensor) -> Lease:
    """For a tensor that has just been made, whose ID nothing else has yet."""
    marked = tensor._id if type(tensor._id) is _MarkedId else _MarkedId(tensor._id)
    tensor._id, marked.lease = marked, marked.lease or Lease()
    return marked.lease


def pass_origin_on(inputs: Sequence[Tensor], result: Tensor) -> None:
    """To a result whose last axes are the Variable's: a stack of gradients, say, but not a norm."""
    found, data = None, result._data
    for x in inputs:
        if type(x._id) is not _MarkedId or (origin := x._id.origin) is None:
            continue
        if data.shape[len(data.shape) - len(origin.shape) :] != origin.shape:
            continue
        if found is None or len(found.shape) < len(origin.shape):
            found = origin
        elif found is not origin and found.shape == origin.shape:
            unused = found.may_be_unused and origin.may_be_unused
            found = Origin(found.variables | origin.variables, origin.shape, unused)
    if found is not None and data.dtype.kind in "fc":
        set_origin(result, found)


def keep_origin(variable: Tensor, value: object) -> None:
    """A Variable that is assigned a gradient accumulates it. Any other value starts that anew."""
    origin = origin_of(value) if isinstance(value, Tensor) else None
    if origin is None and (earlier := origin_of(variable)):
        set_origin(variable, earlier._replace(may_be_unused=True))
    elif origin and origin.shape == variable.shape:
        set_origin(variable, origin)
