"""Forward mode. A pullback is linear in its upstream, so differentiating it gives the map the other way."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.core.collectives import replicated
from autotape.core.convert import cast
from autotape.core.dispatch import EAGER, interpreting, run
from autotape.core.graph import chosen
from autotape.core.linearity import transposing
from autotape.core.registry import Attributes, Op, overriding
from autotape.core.replicas import constant
from autotape.core.sizes import is_parallel, replicas_of
from autotape.core.tape import GradientTape, Pullback
from autotape.core.tensor import HOOKS, Tensor, wrap
from autotape.core.tree import Structure, flatten, flatten_like, leaf_names
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.ops.creation import zeros_like
from autotape.transforms.boundary import fresh, is_differentiable, tensors_of, to_arrays, wants_arrays
from autotape.transforms.reverse import differentiable_arguments, grad, record_call, vjp


def _dummy(y: Tensor) -> Tensor:
    ones = constant(functools.partial(np.broadcast_to, np.ones((), y.dtype)), y.shape)
    return fresh(replicated(ones, replicas_of(y.shape)))


def _placed_like(primals: Any, tangents: Sequence[Tensor]) -> Any:
    """A primal whose tangent differs between replicas is one for each of them."""
    leaves, structure = flatten(primals)
    pairs = zip(leaves, tangents, strict=True)
    return structure.unflatten([replicated(x, replicas_of(v.shape)) for x, v in pairs])


def transposed(pullback: Pullback, outputs: Sequence[Tensor]) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    """The function from the sources' tangents to those of the outputs."""
    dummies = [_dummy(y) if is_differentiable(y.dtype) else None for y in outputs]
    with GradientTape(persistent=True, watch_accessed_variables=False) as tape, transposing(True):
        tape.watch(dummies)
        gradients = pullback(dummies)
    tape._record.stop_listening()  # it is never entered again
    reached = [g for g in gradients if g is not None]

    def pushforward(tangents: Sequence[Tensor]) -> list[Tensor]:
        given = [tangent for tangent, g in zip(tangents, gradients, strict=True) if g is not None]
        with transposing(False):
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
    if any(is_parallel(v) and not is_parallel(x) for x, v in zip(leaves, direction, strict=True)):
        raise ArgumentError("v is parallel where x is not. Take each part of device.unpack(v) in turn.")
    (product,) = vjp(grad(f), point)[1](structure.unflatten(direction))  # a Hessian is symmetric
    return to_arrays(product) if wants_arrays(flatten((x, v))[0]) else product


def _acts_linearly(op: Op, inputs: Sequence[Tensor], attributes: Attributes, marks: Sequence[bool]) -> bool:
    """Whether the op's gradient at one point predicts its values at a small and at a large one."""
    rng = np.random.default_rng(0)

    def drawn(like: Any, scale: float = 1.0) -> Tensor:
        values = (
            np.asarray(scale * rng.normal(size=like.shape))
            if is_differentiable(like.dtype)
            else np.zeros(like.shape)
        )
        return wrap(values.astype(like.dtype))

    def inner(first: Sequence[Tensor], second: Sequence[Tensor]) -> Any:
        return np.concatenate(
            [(a._data.conj() * b._data).real.ravel() for a, b in zip(first, second, strict=True)]
        )

    def function(*marked: Tensor) -> list[Tensor]:
        given = iter(marked)
        result = run(
            op, tuple([next(given) if mark else x for x, mark in zip(others, marks, strict=True)]), attributes
        )
        return [y for y in flatten(result)[0] if is_differentiable(y.dtype)]

    others = [wrap(x._data) if type(x._data) is np.ndarray else drawn(x) for x in inputs]
    moving = chosen(inputs, marks)
    with interpreting(EAGER), overriding({}), np.errstate(all="ignore"):
        try:
            results, pullback = vjp(function, *map(drawn, moving))
            upstreams = list(map(drawn, results))
            slopes = pullback(upstreams)
            for scale in (1e-3, 1e3):
                point = [drawn(x, scale) for x in moving]
                terms = np.concatenate([inner(upstreams, function(*point)), -inner(slopes, point)])
                if not abs(terms.sum()) <= np.finfo(terms.dtype).eps ** 0.5 * abs(terms).sum():
                    return False
        except Exception:  # it has no rule, or refuses made-up values
            return False
    return True


HOOKS["acts_linearly"] = _acts_linearly
