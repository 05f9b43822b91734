"""Saving a tree under dotted names, and restoring it all or not at all."""

import os
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.checkpoint import files, header
from autotape.checkpoint.files import CheckpointError, Path, Reader
from autotape.core import job
from autotape.core.convert import PYTHON_NUMBERS, is_array_like, peek
from autotape.core.tensor import Array, Tensor, wrap
from autotape.core.tracing import is_tracing
from autotape.core.tree import Structure, flatten
from autotape.core.variable import Variable
from autotape.errors import ArgumentError, ArgumentTypeError, TraceError


def _named(tree: Any) -> tuple[dict[str, Any], list[Any], list[str], Structure]:
    """All Variables and values by name; and the tree's leaves, their names and its structure."""
    if is_tracing():
        raise TraceError("a checkpoint cannot be saved or restored in compiled code. Do it between calls.")
    leaves, structure = flatten(tree)
    named: dict[str, Any] = {}
    names = []
    for path, leaf in zip(structure.paths(), leaves, strict=True):
        keys = list(map(str, path))
        names.append(".".join(keys) if keys else "value")
        if hasattr(type(leaf), "_named_variables"):
            found = {".".join([*keys, name]): variable for name, variable in leaf._named_variables().items()}
        elif type(leaf) in PYTHON_NUMBERS or is_array_like(leaf):
            found = {names[-1]: leaf}
        else:
            raise ArgumentTypeError(
                f"{names[-1]!r} is a {type(leaf).__name__}. A checkpoint holds Variables, modules, "
                "optimisers, generators, the iterators of at.data.batches, tensors, arrays and numbers."
            )
        for name in found:
            if name in named:
                raise ArgumentError(f"the keys collide: two things would both be named {name!r}. Rename one.")
            if name == header.METADATA or re.search("[\ud800-\udfff]", name):
                raise ArgumentError(f"safetensors does not allow the name {name!r}. Rename it.")
        named |= found
    return named, leaves, names, structure


def _array_of(name: str, item: Any) -> Array:
    try:
        array = peek(item, "Saving it")
    except ArgumentTypeError as error:
        raise ArgumentTypeError(f"{name!r} cannot be in a checkpoint: {error}") from None
    if not header.can_store(array.dtype):
        raise ArgumentTypeError(f"{name!r} is {array.dtype}, which safetensors cannot hold. Cast it first.")
    return array


def save(path: Path, tree: Any) -> None:
    """Write a tree of Variables, modules, optimisers, generators, tensors and numbers to a path or a URL.

    The file is replaced as a whole or not at all. Under MPI, rank 0 writes it.
    """
    job.current.write_once(os.fspath(path), writer(path, tree))


def writer(path: Path, tree: Any) -> Callable[[], None]:
    arrays = {name: _array_of(name, item) for name, item in _named(tree)[0].items()}
    return lambda: files.write(path, arrays)


def restore(path: Path, tree: Any, *, partial: bool = False) -> Any:
    """Assign the Variables in `tree` from a file, and return the tree with its tensors and numbers replaced.

    Nothing changes unless all names, shapes, dtypes and checksums are right. With `partial`, what does not
    match is left as it is, and a warning lists it.
    """
    named, leaves, names, structure = _named(tree)
    with Reader(path) as reader:
        faults = {name: "is in the file, but not in the tree" for name in reader.shapes if name not in named}
        faults |= {name: fault for name, item in named.items() if (fault := _mismatch(name, item, reader))}
        # Damage comes first: a damaged name would otherwise look like a mistake in the tree.
        arrays = reader._arrays(name for name in named if name not in faults)
        for name in [name for name in faults if name in reader.shapes and not partial]:
            if reader._entries[name].checksum is not None:
                reader._arrays([name])
    listed = "".join(f"\n  {name!r} {fault}" for name, fault in faults.items())
    if faults and not (partial and arrays):
        remedy = "Nothing matches" if partial else "To restore only what matches, pass partial=True"
        raise CheckpointError(
            f"{os.fspath(path)} does not fit the tree, and nothing was changed. {remedy}:{listed}"
        )
    _require_ties_to_agree(named, arrays, os.fspath(path))
    if faults:
        warnings.warn(f"restoring {os.fspath(path)} skipped {len(faults)} name(s):{listed}", stacklevel=2)
    for name, array in arrays.items():
        if isinstance(named[name], Variable):
            named[name].assign(wrap(array))
    return structure.unflatten(
        _like(leaf, arrays[name]) if name in arrays and named[name] is leaf else leaf
        for name, leaf in zip(names, leaves, strict=True)
    )


def _mismatch(name: str, item: Any, reader: Reader) -> str:
    if name not in reader.shapes:
        return "is in the tree, but not in the file"
    here, shape, dtype = _array_of(name, item), reader.shapes[name], reader.dtypes[name]
    shown = dtype if isinstance(dtype, np.dtype) else repr(dtype)
    # A Python number, such as a best loss that starts as 0 or inf, has no dtype of its own.
    fits = isinstance(dtype, np.dtype) and (type(item) in PYTHON_NUMBERS or dtype == here.dtype)
    if fits and shape == here.shape:
        return ""
    return f"is {shown} of shape {shape} in the file, and {here.dtype} of shape {here.shape} in the tree"


def _require_ties_to_agree(named: dict[str, Any], arrays: dict[str, Array], title: str) -> None:
    first_names: dict[int, str] = {}
    for name, array in arrays.items():
        first = first_names.setdefault(id(named[name]), name) if isinstance(named[name], Variable) else name
        if first != name and not np.array_equal(arrays[first], array, equal_nan=True):
            raise CheckpointError(
                f"{first!r} and {name!r} are one Variable in the tree, but differ in {title}. Nothing was "
                "changed."
            )


def _like(leaf: Any, array: Array) -> Any:
    if isinstance(leaf, Tensor):
        return leaf if isinstance(leaf, Variable) else wrap(array)
    return (
        array.item() if type(leaf) in PYTHON_NUMBERS else array[()] if isinstance(leaf, np.generic) else array
    )
