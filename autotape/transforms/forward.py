"""Derivatives in a direction: `jvp` and `hvp`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.core.convert import cast
from autotape.core.dispatch import report_derivatives
from autotape.core.placement import broadcast_over, is_placed, placement_of
from autotape.core.tensor import Tensor
from autotape.core.tree import Structure, flatten, flatten_like, leaf_names
from autotape.diagnosis.nans import check_tangents
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.forward.linearity import NotLinear
from autotape.forward.link import following
from autotape.forward.sweep import finished
from autotape.forward.table import Table
from autotape.forward.tangents import Tangent
from autotape.frontend.state.session import invoke
from autotape.tape.rules import cotangent_dtype
from autotape.transforms.boundary import fresh, tensors_of, to_arrays, wants_arrays
from autotape.transforms.observers import Undoable, all_or_nothing
from autotape.transforms.reverse import differentiable_arguments, grad, vjp


def _pushed(f: Callable[..., Any], trees: Sequence[Any], directions: Sequence[Tensor]) -> tuple[Any, Any]:
    leaves, structure = flatten(tuple(trees))
    # A primal whose tangent differs between the parts of a placement is one for each of them.
    sources = [broadcast_over(x, placement_of(v.shape)) for x, v in zip(leaves, directions, strict=True)]
    given = [broadcast_over(v, placement_of(x.shape)) for x, v in zip(sources, directions, strict=True)]
    table = Table()
    for source in sources:
        table.watch(source)
    with following(table, sources, [Tangent(cast(v, cotangent_dtype(v.dtype))) for v in given]) as link:
        outputs, shape = tensors_of(invoke(f, *structure.unflatten(sources)), "the result")
        if table.touched.isdisjoint([y._id for y in outputs]):
            table.refuse_exits()
        with link.working():
            tangents = [fresh(finished(table.get(y._id), y)) for y in outputs]
    check_tangents(tangents)
    report_derivatives([*outputs, *directions], tangents)
    return shape.unflatten(map(fresh, outputs)), shape.unflatten(tangents)


def _tangents_like(primals: Sequence[Tensor], structure: Structure, tangents: Any, name: str) -> list[Tensor]:
    names, found = leaf_names(structure, name), []
    for primal, leaf, title in zip(primals, flatten_like(structure, tangents, name), names, strict=True):
        tensor = tensors_of(np.asarray(leaf) if isinstance(leaf, list) else leaf, title)[0]
        if len(tensor) != 1 or tensor[0].shape != primal.shape:
            have = f"shape {tensor[0].shape}" if len(tensor) == 1 else repr(leaf)
            raise ArgumentError(f"{title} has {have}, but is the tangent of a value of shape {primal.shape}")
        if not np.can_cast(tensor[0].dtype, primal.dtype, "same_kind"):
            raise ArgumentTypeError(
                f"{title} is {tensor[0].dtype}, but is the tangent of a {primal.dtype} value"
            )
        found.append(cast(tensor[0], primal.dtype))
    return found


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`(f(*primals), tangent)`: the derivative of `f` in the direction of `tangents`.

    Both are tuples, with one tree for each argument of `f`.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise ArgumentTypeError(
            "primals and tangents are tuples, with one entry per argument: jvp(f, (x,), (v,))"
        )
    trees = differentiable_arguments(primals, range(len(primals)))
    directions = _tangents_like(*flatten(tuple(trees)), tuple(tangents), "tangents")
    result = _pushed(f, trees, directions)
    return to_arrays(result) if wants_arrays(flatten((primals, tangents))[0]) else result


def hvp(f: Callable[..., Any], x: Any, v: Any) -> Any:
    """The Hessian of the scalar function `f` at `x`, times `v`. The Hessian itself is never formed."""
    (point,) = differentiable_arguments([x], [0])
    leaves, structure = flatten(point)
    direction = _tangents_like(leaves, structure, v, "v")
    if any(is_placed(v) and not is_placed(x) for x, v in zip(leaves, direction, strict=True)):
        raise ArgumentError("v is parallel where x is not. Take each part of device.unpack(v) in turn.")
    try:
        with all_or_nothing(Undoable):
            product = _pushed(grad(f), [point], direction)[1]
    except NotLinear:  # a rule that clips, say, which only reverse mode can follow
        product = vjp(grad(f), point)[1](structure.unflatten(direction))[0]
    return to_arrays(product) if wants_arrays(flatten((x, v))[0]) else product
