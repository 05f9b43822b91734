"""The inputs of the model: which arguments they are, their names, and which of their axes vary."""

import itertools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import operand, values
from autotape.core.tensor import Shape, Tensor, WeakTensor, wrap
from autotape.core.tree import Structure, flatten, leaf_names
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.frontend.recording import parameter_names
from autotape.nn.module import Module
from autotape.transforms import signatures
from autotape.transforms.compiled import Call

_USAGE = "dynamic_axes has one entry for each argument, which is None or a dict such as {0: 'batch'}"


class Input(NamedTuple):
    name: str | None  # None for a Python float, which is a constant of the model
    example: Tensor
    axes: dict[int, int]  # the number of each dynamic axis's symbol

    def shape(self, sizes: Sequence[Any]) -> Shape:
        return tuple([sizes[self.axes[i]] if i in self.axes else n for i, n in enumerate(self.example.shape)])


class Arguments:
    def __init__(self, f: Callable[..., Any], args: tuple[Any, ...], dynamic_axes: Any) -> None:
        self.inputs: list[Input] = []
        self.axis_names: list[str] = []
        self.sizes: list[int] = []  # of those axes, in the examples
        has_forward = isinstance(f, Module) and type(f).__call__ is Module.__call__
        names, known = parameter_names(getattr(f, "forward", f) if has_forward else f), parameter_names(f)
        self.paths: set[str] = set()  # of the arrays, as the front end has them
        for position, (tree, entry) in enumerate(zip(args, _entries(dynamic_axes, len(args)), strict=True)):
            name = names[position] if position < len(names) else f"input{position}"
            self._add(tree, entry, name)
            leaves, structure = flatten(tree)
            paths = leaf_names(structure, known[position] if position < len(known) else f"args[{position}]")
            self.paths.update(itertools.compress(paths, map(_is_array, leaves)))
        leaves, structure = signatures.flatten_call(args, {})
        self.call = Call(args, {}, structure, leaves, signatures.split(leaves)[1])

    def as_tensors(self) -> Call:
        """The front end may take an array's values for granted, but never those of a tensor."""
        examples = iter([x.example for x in self.inputs if x.name is not None])
        leaves = [next(examples) if _is_array(leaf) else leaf for leaf in self.call.leaves]
        args: Any = self.call.structure.unflatten(leaves)
        return self.call._replace(args=args[0], leaves=leaves)

    def _add(self, tree: Any, entry: Any, title: str) -> None:
        leaves, structure = flatten(tree)
        if _is_axes(entry) and entry and not any(map(_is_array, leaves)):
            raise ArgumentError(f"dynamic_axes names an axis of {title}, which holds no array")
        names = dotted_names(structure, title)
        for i, axes in enumerate(_for_leaves(tree, entry, title)):
            if _is_array(leaves[i]):
                x = wrap(values(leaves[i], "Exporting", on_purpose=True))
                self.inputs.append(Input(names[i], x, self._symbols(axes or {}, x.shape, names[i])))
            elif signatures.is_input(leaves[i]):
                self.inputs.append(Input(None, operand(leaves[i]), {}))

    def _symbols(self, axes: Mapping[Any, Any], shape: Shape, title: str) -> dict[int, int]:
        found: dict[int, int] = {}
        for axis, name in axes.items():
            if not isinstance(name, str) or not name:
                raise ArgumentTypeError(f"{_USAGE}, but the name for axis {axis} of {title} is {name!r}")
            if not -len(shape) <= axis < len(shape):
                raise ArgumentError(f"dynamic_axes names axis {axis} of {title}, which has shape {shape}")
            if name not in self.axis_names:
                self.axis_names.append(name)
                self.sizes.append(shape[axis])
            number = self.axis_names.index(name)
            if found.setdefault(int(axis) % len(shape), number) != number:
                raise ArgumentError(f"dynamic_axes gives axis {axis} of {title} two names")
            if self.sizes[number] != shape[axis]:
                raise ArgumentError(
                    f"the axis {name!r} has size {shape[axis]} in {title}, but {self.sizes[number]} before. "
                    "One name stands for one size: rename one of them."
                )
        return found


def dotted_names(structure: Structure, root: str) -> list[str]:
    """Such as `state.0` and `batch.ids`."""
    return [
        ".".join([root, *[str(getattr(step, "name", step.entry)) for step in accessor]])
        for accessor in structure.accessors()
    ]


def _is_array(leaf: object) -> bool:
    return signatures.is_input(leaf) and type(leaf) not in (float, WeakTensor)


def _entries(dynamic_axes: Any, count: int) -> Sequence[Any]:
    if dynamic_axes is None:
        return [None] * count
    if count == 1 and isinstance(dynamic_axes, Mapping) and _is_axes(dynamic_axes):
        return [dynamic_axes]
    if not isinstance(dynamic_axes, tuple | list):
        raise ArgumentTypeError(f"{_USAGE}. Pass a list of them, and not {dynamic_axes!r}.")
    if len(dynamic_axes) != count:
        raise ArgumentError(f"{_USAGE}, but it has {len(dynamic_axes)} for {count} argument(s)")
    return dynamic_axes


def _is_axes(entry: Any) -> bool:
    return entry is None or (
        isinstance(entry, Mapping)
        and all(isinstance(x, numbers.Integral) and not isinstance(x, bool | np.bool) for x in entry)
        and not any(isinstance(x, Mapping) for x in entry.values())
    )


def _for_leaves(tree: Any, entry: Any, title: str) -> list[Any]:
    """An entry holds for all arrays in its tree, or else has that tree's shape."""
    if _is_axes(entry):
        return [entry] * len(flatten(tree)[0])
    if isinstance(tree, dict) and isinstance(entry, Mapping) and entry.keys() <= tree.keys():
        pairs = [(key, part, entry.get(key)) for key, part in tree.items()]
    elif isinstance(tree, tuple | list) and isinstance(entry, tuple | list) and len(tree) == len(entry):
        pairs = list(zip(range(len(tree)), tree, entry, strict=True))
    else:
        raise ArgumentTypeError(
            f"{_USAGE}, or for a tuple or a dict of arrays one of such entries. For {title} it has {entry!r}."
        )
    return [axes for key, part, own in pairs for axes in _for_leaves(part, own, f"{title}.{key}")]
