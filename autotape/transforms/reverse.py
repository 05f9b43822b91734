"""Reverse-mode derivatives of functions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from autotape.core.options import refuse_boolean
from autotape.core.tensor import Tensor, wrap
from autotape.core.tree import Structure, flatten, leaf_names
from autotape.errors import ArgumentError, GradientError
from autotape.frontend.state.session import invoke
from autotape.tape.tape import Tape
from autotape.transforms.boundary import (
    fresh,
    is_differentiable,
    is_numeric,
    tensors_of,
    to_arrays,
    wants_arrays,
)

Argnums = int | Sequence[int]


def differentiable_arguments(args: Sequence[Any], positions: Sequence[int]) -> list[Any]:
    """The arguments at these positions, as trees of floating-point tensors with IDs of their own."""
    trees = []
    for position in positions:
        tensors, structure = tensors_of(args[position], f"argument {position}")
        for i, tensor in enumerate(tensors):
            if not is_differentiable(tensor.dtype):
                name = leaf_names(structure, f"argument {position}")[i]
                raise _NotFloating(
                    f"{name} has dtype {tensor.dtype}, and only floating-point values have derivatives. "
                    "Pass floats (1.0 in place of 1), or leave the argument out of argnums."
                )
        trees.append(structure.unflatten(map(fresh, tensors)))
    return trees


class _NotFloating(GradientError, TypeError):
    pass


class _NotScalar(GradientError, TypeError, ValueError):
    pass


def positions_of(argnums: Argnums, count: int) -> list[int]:
    refuse_boolean(argnums, "argnums")
    given = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not all(-count <= position < count for position in given):
        raise ArgumentError(f"argnums={argnums} does not fit a call with {count} positional argument(s)")
    positions = [position % count for position in given]
    if len(set(positions)) < len(positions):
        raise ArgumentError(f"argnums={argnums} names an argument twice")
    return positions


def with_arguments(args: Sequence[Any], positions: Sequence[int], trees: Sequence[Any]) -> list[Any]:
    replaced = dict(zip(positions, trees, strict=True))
    return [replaced.get(position, argument) for position, argument in enumerate(args)]


def split_aux(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ArgumentError("with has_aux=True the function must return a pair: (value, aux)")
    return result[0], result[1]


def value_and_grad(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives `(f(...), gradient)`, or with `has_aux` `((value, aux), gradient)`.

    `f` returns a real scalar. The gradient has the structure of the argument that `argnums` names,
    and is a tuple if `argnums` is.
    """

    @functools.wraps(f, updated=())
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        positions = positions_of(argnums, len(args))
        trees = differentiable_arguments(args, positions)
        sources, structure = flatten(tuple(trees) if isinstance(argnums, Sequence) else trees[0])
        with Tape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            result = invoke(f, *with_arguments(args, positions, trees), **kwargs)
            value, aux = split_aux(result) if has_aux else (result, None)
            value = _scalar(value)
        tape._refuse_if_left([value])
        gradients = structure.unflatten(tape.gradient(value, sources, unconnected_gradients="zero"))
        result = (value, aux) if has_aux else value, gradients
        return to_arrays(result) if wants_arrays(flatten((args, kwargs))[0]) else result

    return value_and_gradient


def grad(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the gradient of the scalar `f(...)`, or with `has_aux` `(gradient, aux)`."""
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def _scalar(value: Any) -> Tensor:
    if not is_numeric(value):
        raise _NotScalar(
            f"grad needs a function that returns a scalar, but it returned a {type(value).__name__}. "
            "To return more, pass has_aux=True and return (scalar, the_rest)."
        )
    (tensor,), _ = tensors_of(value, "the result")
    if tensor.shape or tensor.dtype.kind == "c":
        raise _NotScalar(
            f"grad needs a function that returns a real scalar, but it returned {tensor.dtype} of shape "
            f"{tensor.shape}. Reduce it, with sum, mean or abs, or use at.vjp or at.jacobian."
        )
    return tensor


def record_call(
    f: Callable[..., Any], trees: Sequence[Any]
) -> tuple[Tape, list[Tensor], list[Tensor], Structure]:
    """A persistent tape of `f(*trees)`, its sources, and the result's leaves and structure."""
    sources = [wrap(leaf._data, leaf._id) for leaf in flatten(trees)[0]]
    with Tape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(sources)
        outputs, structure = tensors_of(invoke(f, *trees), "the result")
    tape._record.stop_listening()  # it is never entered again
    tape._refuse_if_left(outputs)
    return tape, sources, outputs, structure


def vjp(f: Callable[..., Any], *args: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`(f(*args), pullback)`. Given an upstream gradient, `pullback` returns one gradient per argument."""
    trees = differentiable_arguments(args, range(len(args)))
    as_arrays, structure = wants_arrays(flatten(args)[0]), flatten(tuple(trees))[1]
    tape, sources, outputs, output_structure = record_call(f, trees)
    target = output_structure.unflatten(outputs)

    def pullback(upstream: Any) -> Any:
        gradients = structure.unflatten(tape.gradient(target, sources, upstream, "zero"))
        return to_arrays(gradients) if as_arrays and wants_arrays(flatten(upstream)[0]) else gradients

    value = output_structure.unflatten(map(fresh, outputs))
    return to_arrays(value) if as_arrays else value, pullback
