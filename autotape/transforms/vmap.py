"""`at.vmap`: a function of one example, over a batch."""

import functools
from collections.abc import Callable
from typing import Any

from autotape.control.vmap_axis import VmapAxis
from autotape.core.convert import is_array_like, operand, snapshot
from autotape.core.layout import is_in_c_order
from autotape.core.origins import origin_of, set_origin
from autotape.core.placement import is_placed, placed_shape, placement_of
from autotape.core.tensor import Tensor
from autotape.core.tree import Structure, describe, flatten, leaf_names
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.frontend.state.session import invoke
from autotape.ops.numpy.shapes import moveaxis
from autotape.transforms.boundary import as_tensors, is_numeric, to_arrays, wants_arrays

_ARGUMENTS = "the arguments"


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that gives `f`'s results for each example along an axis, stacked, without a Python loop.

    `in_axes` is an axis for all positional arguments, or a tuple with an entry for each. An entry is an
    axis, None for an argument that all examples share, or a tree of those that fits the argument.
    `out_axes` says likewise where the batch goes in the results. Keyword arguments are shared.
    """

    @functools.wraps(f, updated=())
    def batched(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten(args)
        given = (
            tuple(in_axes)
            if isinstance(in_axes, list)
            else (in_axes,)
            if isinstance(in_axes, dict)
            else in_axes
        )
        axes = _per_leaf(given, structure, "in_axes", _ARGUMENTS)
        wholes = _batch_first(leaves, axes, structure)
        placement = placement_of(*[whole.shape for whole in wholes.values()])
        batch = VmapAxis(placed_shape(None, next(iter(wholes.values())).shape)[0], placement=placement)
        batch.may_split_examples = any(is_placed(x) and axes[i] % x.ndim for i, x in wholes.items())  # type: ignore[operator]
        examples = [
            batch.example(wholes[i]) if i in wholes else as_tensors(leaf) for i, leaf in enumerate(leaves)
        ]
        for i in wholes:
            examples[i]._data.in_c_order = is_in_c_order(operand(leaves[i])._data)
        results, result_structure = batch.call(
            _leaves_of_call, f, structure.unflatten(examples), as_tensors(kwargs)
        )
        stacked = []
        for position, axis in enumerate(_per_leaf(out_axes, result_structure, "out_axes", "the result")):
            result = results[position]
            if isinstance(result, Tensor) and (axis is not None or batch.holds(result)):
                if axis is None or not -result.ndim - 1 <= axis <= result.ndim:
                    raise ArgumentError(
                        f"out_axes is {axis} for {leaf_names(result_structure, 'the result')[position]}, "
                        f"which has shape {result.shape} for each example. Give the place of the batch among "
                        "those axes."
                    )
                result = batch.whole(result)
                result = snapshot(moveaxis(result, 0, axis) if axis else result)
                set_origin(result, None if axis else origin_of(results[position]))
            stacked.append(result)
        tree = result_structure.unflatten(stacked)
        return to_arrays(tree) if wants_arrays(leaves + flatten(kwargs)[0]) else tree

    return batched


def _leaves_of_call(f: Callable[..., Any], args: Any, kwargs: Any) -> tuple[list[Any], Structure]:
    leaves, structure = flatten(invoke(f, *args, **kwargs))
    return [snapshot(leaf) if is_numeric(leaf) else leaf for leaf in leaves], structure


def _per_leaf(axes: Any, structure: Structure, name: str, what: str) -> list[int | None]:
    if axes is None or (hasattr(axes, "__index__") and not isinstance(axes, bool)):
        return [None if axes is None else axes.__index__()] * structure.num_leaves
    children = None
    if isinstance(axes, tuple | list) and structure.type is not dict:
        children = axes if len(axes) == structure.num_children and not structure.is_leaf() else None
    elif level := None if structure.is_leaf() else structure.one_level():
        try:
            children = level.flatten_up_to(axes)
        except ValueError:
            children = None
    if children is None:
        raise ArgumentError(
            f"{name} has {axes!r} for {what}, with the structure {describe(structure)}. "
            "Give an axis, None, or one entry for each item."
        )
    names = [f"argument {key}" if what == _ARGUMENTS else f"{what}[{key!r}]" for key in structure.entries()]
    parts = zip(children, structure.children(), names, strict=True)
    return [axis for given, tree, title in parts for axis in _per_leaf(given, tree, name, title)]


def _batch_first(leaves: list[Any], axes: list[int | None], structure: Structure) -> dict[int, Tensor]:
    def name(position: int) -> str:
        names = [n for i, tree in enumerate(structure.children()) for n in leaf_names(tree, f"argument {i}")]
        return names[position]

    wholes, sizes = {}, dict[int, int]()
    for position, (leaf, axis) in enumerate(zip(leaves, axes, strict=True)):
        if axis is None:
            continue
        if not is_numeric(leaf):
            raise ArgumentTypeError(
                f"{name(position)} is a {type(leaf).__name__}, which has no axes. Give it in_axes=None."
            )
        tensor = snapshot(leaf)
        if not -tensor.ndim <= axis < tensor.ndim:
            remedy = "" if is_array_like(leaf) else ", or make a list of numbers an array"
            raise ArgumentError(
                f"{name(position)} has shape {tensor.shape}, with no axis {axis} to map over. "
                f"Give it in_axes=None if all examples share it{remedy}."
            )
        wholes[position] = moveaxis(tensor, axis, 0) if axis else tensor
        sizes.setdefault(tensor.shape[axis], position)
    if len(sizes) != 1:
        found = ", and ".join(f"{name(position)} has {size}" for size, position in sizes.items())
        raise ArgumentError(f"vmap needs one batch size, but {found or 'no argument is mapped'}")
    return wholes
