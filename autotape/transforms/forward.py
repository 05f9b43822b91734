"""Forward mode. A pullback is linear in its upstream, so differentiating it gives the map the other way."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.core.convert import cast
from autotape.core.placement import broadcast_over, is_placed, placement_of, sized_constant
from autotape.core.tensor import Tensor
from autotape.core.tree import Structure, flatten, flatten_like, leaf_names
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.ops.numpy.creation import zeros_like
from autotape.tape.tape import Pullback, Tape
from autotape.tape.transposition import transposing
from autotape.transforms.boundary import fresh, is_differentiable, tensors_of, to_arrays, wants_arrays
from autotape.transforms.linearity import TRANSPOSITION
from autotape.transforms.reverse import differentiable_arguments, grad, record_call, vjp


def _dummy(y: Tensor) -> Tensor:
    ones = sized_constant(functools.partial(np.broadcast_to, np.ones((), y.dtype)), y.shape)
    return fresh(broadcast_over(ones, placement_of(y.shape)))


def _placed_like(primals: Any, tangents: Sequence[Tensor]) -> Any:
    """A primal whose tangent differs between the parts of a placement is one for each of them."""
    leaves, structure = flatten(primals)
    pairs = zip(leaves, tangents, strict=True)
    return structure.unflatten([broadcast_over(x, placement_of(v.shape)) for x, v in pairs])


def transposed(pullback: Pullback, outputs: Sequence[Tensor]) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    """The function from the sources' tangents to those of the outputs."""
    dummies = [_dummy(y) if is_differentiable(y.dtype) else None for y in outputs]
    with Tape(persistent=True, watch_accessed_variables=False) as tape, transposing(TRANSPOSITION):
        tape.watch(dummies)
        gradients = pullback(dummies)
    tape._record.stop_listening()  # it is never entered again
    reached = [g for g in gradients if g is not None]

    def pushforward(tangents: Sequence[Tensor]) -> list[Tensor]:
        given = [tangent for tangent, g in zip(tangents, gradients, strict=True) if g is not None]
        with transposing(None):
            found = tape.gradient(reached, dummies, given, "zero")
        return [
            zeros_like(y) if tangent is None else tangent for y, tangent in zip(outputs, found, strict=True)
        ]

    return pushforward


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
    tape, sources, outputs, structure = record_call(f, _placed_like(trees, directions))
    with tape._pullbacks(outputs, sources, "zero") as pullback:
        pushforward = transposed(pullback, outputs)
    result = structure.unflatten(map(fresh, outputs)), structure.unflatten(pushforward(directions))
    return to_arrays(result) if wants_arrays(flatten((primals, tangents))[0]) else result


def hvp(f: Callable[..., Any], x: Any, v: Any) -> Any:
    """The Hessian of the scalar function `f` at `x`, times `v`. The Hessian itself is never formed."""
    (point,) = differentiable_arguments([x], [0])
    leaves, structure = flatten(point)
    direction = _tangents_like(leaves, structure, v, "v")
    if any(is_placed(v) and not is_placed(x) for x, v in zip(leaves, direction, strict=True)):
        raise ArgumentError("v is parallel where x is not. Take each part of device.unpack(v) in turn.")
    (product,) = vjp(grad(f), point)[1](structure.unflatten(direction))  # a Hessian is symmetric
    return to_arrays(product) if wants_arrays(flatten((x, v))[0]) else product
