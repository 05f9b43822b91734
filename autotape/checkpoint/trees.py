"""Saving a tree, and restoring it all or not at all."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.checkpoint import attributes, files, header, migration, naming, streams, urls
from autotape.checkpoint.attributes import Change
from autotape.checkpoint.errors import CheckpointError
from autotape.checkpoint.naming import Inventory, Item
from autotape.checkpoint.places import Path
from autotape.checkpoint.reading import Reader
from autotape.core import job
from autotape.core.convert import PYTHON_NUMBERS
from autotape.core.locks import between_steps, to_completion
from autotape.core.tensor import Array, Tensor, wrap
from autotape.core.variable import Variable
from autotape.core.versions import note_change
from autotape.nn.contents import Found

Pairs = list[tuple[str, Item]]
_ONLY_IN_FILE = "is in the file, but not in the tree"
_ONLY_IN_TREE = "is in the tree, but not in the file"


def save(path: Path, tree: Any) -> None:
    """Write a tree of Variables, modules, optimisers, generators, tensors and numbers to a path or a URL.

    The file is replaced as a whole or not at all. Under MPI, rank 0 writes it.
    """
    write = writer(path := os.fspath(path), tree)
    with urls.discreet(path):
        job.current.write_once(path, write)


def writer(path: str, tree: object) -> Callable[[], None]:
    write = urls.discreet(path)(files.write)  # before other ranks are told of a failure
    return functools.partial(write, path, *naming.to_save(Inventory(tree)))


def restore(path: Path, tree: Any, *, partial: bool = False) -> Any:
    """Restore the Variables and modules in `tree`, and return the tree with its tensors and numbers replaced.

    Nothing changes unless all names, shapes, dtypes and checksums are right, though a module's plain tensors
    and arrays take the file's shape and dtype. With `partial`, what does not match is left as it is, and a
    warning lists it.
    """
    restoration = prepare(path, tree, partial)
    restoration.apply()
    return restoration.tree


@dataclasses.dataclass
class Restoration:
    """All that a restore will change. It has been checked, so that none of it can fail."""

    tree: object = None
    assignments: list[tuple[Variable, Tensor]] = dataclasses.field(default_factory=list)
    changes: list[Change] = dataclasses.field(default_factory=list)  # to attributes, containers, generators

    def apply(self) -> None:
        between_steps([v._lock for v, _ in self.assignments], lambda: to_completion(self._apply))

    def _apply(self) -> None:
        for variable, value in self.assignments:
            variable.assign(value)
        for change in self.changes:
            change()


def prepare(path: Path, tree: object, partial: bool = False) -> Restoration:
    inventory, title = Inventory(tree), urls.shown(os.fspath(path))
    with Reader(path) as reader:
        pairs, left_out = _expected(inventory, reader, title)
        expected, holders = dict(pairs), dict(inventory.places)
        extra = [
            name for name in reader.shapes if name not in expected and attributes.is_tracked(name, holders)
        ]
        # A NumPy scalar may be a mere setting, so one that only the file or the tree has is no fault.
        numbers = {name: _ONLY_IN_FILE for name in extra if reader._entries[name].note.attribute == "number"}
        faults = {name: _ONLY_IN_FILE for name in extra if name not in numbers}
        numbers |= {
            name: _ONLY_IN_TREE
            for name, item in inventory.items.items()
            if reader._version >= 2 and name not in expected and naming.attribute_kind(item) == "number"
        }
        faults |= {name: fault for name, item in pairs if (fault := _mismatch(name, item, reader))}
        # Damage comes first: a damaged name would otherwise look like a mistake in the tree.
        arrays = reader._arrays(name for name in expected if name not in faults)
        for name in [name for name in faults if name in reader.shapes and not partial]:
            if reader._entries[name].checksum is not None:
                reader._array(name)
    for name, item in pairs:
        value = item.value
        if name in arrays and isinstance(value, streams.Stream) and not streams.fits(value, arrays[name]):
            faults[name] = "is not the state of this kind of generator"
            del arrays[name]
    _require_slots_to_be_known(pairs, reader, title)
    listed = "".join(f"\n  {name!r} {fault}" for name, fault in faults.items())
    if faults and not (partial and arrays):
        remedy = "Nothing matches" if partial else "To restore only what matches, pass partial=True"
        if any(
            reader._entries[name].note.attribute
            if name in reader.shapes
            else naming.attribute_kind(expected[name])
            for name in faults
        ):
            remedy = f"To leave out a cache, {naming.UNTRACK}. {remedy}"
        raise CheckpointError(f"{title} does not fit the tree, and nothing was changed. {remedy}:{listed}")
    pairs = [(name, item) for name, item in pairs if name in arrays]
    _require_ties_to_agree(pairs, arrays, title)
    restoration = _restoration(inventory, pairs, arrays, reader)
    if faults:
        warnings.warn(f"restoring {title} skipped {len(faults)} name(s):{listed}", stacklevel=3)
    if numbers:
        listed = "".join(f"\n  {name!r} {fault}" for name, fault in numbers.items())
        warnings.warn(f"restoring {title} skipped {len(numbers)} NumPy scalar(s):{listed}", stacklevel=3)
    if left_out:
        warnings.warn(
            f"{title} is older than format version 2, and lacks the Variables in plain objects. These keep "
            f"their values: {', '.join(map(repr, left_out))}",
            stacklevel=3,
        )
    return restoration


def _expected(inventory: Inventory, reader: Reader, title: str) -> tuple[Pairs, list[str]]:
    if reader._version < header.VERSION:
        return migration.to_restore(inventory, reader._entries, reader._version, title)
    pairs = [
        (name, item)
        for name, item in naming.to_restore(inventory, reader._entries)
        if name in reader.shapes or not (name in reader._escaped and naming.attribute_kind(item))
    ]
    return pairs + attributes.vacancies(inventory, reader._entries, dict(pairs)), []


def _mismatch(name: str, item: Item, reader: Reader) -> str:
    if name not in reader.shapes:
        return _ONLY_IN_TREE
    if item.value is None or isinstance(item.value, streams.Stream):
        return ""
    if naming.attribute_kind(item) and reader._entries[name].note.attribute:
        return ""  # it is replaced, so any shape and dtype will do
    here, shape, dtype = naming.array_of(name, item), reader.shapes[name], reader.dtypes[name]
    shown = dtype if isinstance(dtype, np.dtype) else repr(dtype)
    # A Python number, such as a best loss that starts as 0 or inf, has no dtype of its own.
    fits = isinstance(dtype, np.dtype) and (type(item.value) in PYTHON_NUMBERS or dtype == here.dtype)
    if fits and shape == here.shape:
        return ""
    return f"is {shown} of shape {shape} in the file, and {here.dtype} of shape {here.shape} in the tree"


def _require_slots_to_be_known(pairs: Pairs, reader: Reader, title: str) -> None:
    """Even `partial` does not skip state that is in the file, but is known by other values."""
    stored = {text.partition("]#")[0] for name, e in reader._entries.items() for text in (name, e.note.alias)}
    for name, _ in pairs:
        if "]#" in name and name not in reader.shapes and name.partition("]#")[0] in stored:
            raise CheckpointError(
                f"cannot tell which state in {title} is {name!r}, and nothing was changed. The optimiser was "
                "given a list, so Variables of one shape are known only by their values, and equal ones by "
                "their order. Restore them first, or in the same tree, and keep the order that was saved."
            )


def _require_ties_to_agree(pairs: Pairs, arrays: dict[str, Array], title: str) -> None:
    first_names: dict[int, str] = {}
    for name, item in pairs:
        if isinstance(item.value, Variable | streams.Stream):
            first = first_names.setdefault(id(item.value), name)
            if first != name and not np.array_equal(arrays[first], arrays[name], equal_nan=True):
                kind = "Variable" if isinstance(item.value, Variable) else "generator"
                raise CheckpointError(
                    f"{first!r} and {name!r} are one {kind} in the tree, but differ in {title}. Nothing was "
                    "changed."
                )


def _restoration(inventory: Inventory, pairs: Pairs, arrays: dict[str, Array], reader: Reader) -> Restoration:
    result, leaves = Restoration(), list(inventory.leaves)
    placed: list[tuple[Found, attributes.Attribute]] = []
    stored = []
    for name, item in pairs:
        old, array = item.value, arrays[name]
        if isinstance(old, Variable):
            result.assignments.append((old, wrap(array)))
        elif isinstance(old, streams.Stream):
            result.changes.append(functools.partial(streams.assign, old, array))
        elif item.found is None:
            leaves[item.leaf] = _as_type_of(old, array)
        elif old is None or isinstance(old, np.generic) or naming.has_escaped(item):
            if (new := attributes.as_stored(old, array, reader._entries[name].note.attribute)) is not old:
                placed.append((item.found, new))
        else:
            stored.append((item.found, array))
    placed += attributes.replacements(stored)
    if placed:
        result.changes += [*attributes.changes(inventory, placed), note_change]
    result.tree = inventory.structure.unflatten(leaves)
    return result


def _as_type_of(leaf: object, array: Array) -> object:
    if isinstance(leaf, Tensor):
        return wrap(array)
    if type(leaf) in PYTHON_NUMBERS:
        return array.item()
    return array[()] if isinstance(leaf, np.generic) else array
