"""Gives a trace its arguments, and notes where the check finds each of them on later calls."""

import dataclasses
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from autotape.core.identity_list import IdentityList
from autotape.core.tensor import Tensor
from autotape.core.tree import Structure, flatten, flatten_like
from autotape.core.variable import Stateful, Variable
from autotape.frontend.state.guards import Source
from autotape.frontend.state.kinds import attributes_of, is_atom
from autotape.frontend.state.reads import Known
from autotape.frontend.state.session import Session
from autotape.frontend.state.stores import admit, attribute_source


class ArgumentBuilder:
    """`stand_ins` has a tensor for each leaf that is an input, and the leaf itself for any other."""

    def __init__(self, session: Session, stand_ins: Iterable[Any]) -> None:
        assert session.reads
        self.session, self.reads, self._stand_ins = session, session.reads, iter(stand_ins)

    def build(
        self, structure: Structure, args: Any, kwargs: Any, names: Sequence[str]
    ) -> tuple[list[Any], dict[str, Any]]:
        positional, named = structure.children()
        return [
            self._tree(tree, args[i], Source(f"args[{i}]", names[i] if i < len(names) else f"args[{i}]"))
            for i, tree in enumerate(positional.children())
        ], {
            key: self._tree(tree, kwargs[key], Source(f"kwargs[{key!r}]", key))
            for key, tree in zip(named.entries(), named.children(), strict=True)
        }

    def _tree(self, structure: Structure, original: Any, source: Source) -> Any:
        level, reads = structure.one_level(), self.reads
        if level is None:
            return self._leaf(original, source)
        children: list[Any] = []
        for accessor, tree, part in zip(
            level.accessors(), structure.children(), flatten_like(level, original, source.path), strict=True
        ):
            entry, path = accessor[0].entry, accessor.codify(source.path)
            is_simple = isinstance(original, tuple | list | dict) and type(entry) in (int, str)
            code = (
                f"{source.code}[{entry!r}]"
                if is_simple
                else f"{reads.guards.constant(_child)}({source.code}, {len(children)})"
            )
            children.append(self._tree(tree, part, Source(code, path)))
        made: Any = level.unflatten(children)
        made = IdentityList(made) if type(original) is IdentityList else made
        if original is None or isinstance(original, tuple):
            return made
        if dataclasses.is_dataclass(original):  # what __post_init__ has added
            for name, value in attributes_of(original).items():
                if name not in attributes_of(made):
                    object.__setattr__(made, name, admit(self.session, value, attribute_source(source, name)))
        reads.objects[id(made)] = Known(made, source, original)
        reads.covered.add(id(made))
        reads.copies.setdefault(id(original), made)
        return made

    def _leaf(self, original: Any, source: Source) -> Any:
        session, reads, value = self.session, self.reads, next(self._stand_ins)
        if value is not original:
            if type(original) is not Tensor and source.path in reads.memory.needed:
                return admit(session, original, source)
            is_array = isinstance(original, np.ndarray | Tensor)
            # Python may need the values of a size, a time step or a mask. Other arrays are data, and will
            # change.
            if type(original) is not Tensor and (not value.ndim or value.dtype.kind in "biu"):
                reads.paths[value._data] = source.path
                reads.arguments.add(source.path)
            if is_array:
                session.borrow(value, source, original)
            if type(original) is Tensor:
                reads.tensor_inputs.add(value._data)
            return value
        if isinstance(value, Stateful | Variable):  # the signature has its identity
            reads.objects.setdefault(id(value), Known(value, source._replace(is_fixed=True)))
        elif not is_keyed_by_value(value):
            if type(value) is not int and not isinstance(value, type | ModuleType):
                reads.expect_change(source)
            return admit(session, value, source)
        return value


def is_keyed_by_value(leaf: object) -> bool:
    """The signature of a call holds such arguments. Guards see to integers, which may become inputs."""
    return type(leaf) is not int and is_atom(leaf)


def _child(node: Any, position: int) -> Any:
    return flatten(node)[1].one_level().flatten_up_to(node)[position]  # type: ignore[union-attr]
