"""Loading a module's weights from a file that has other names, layouts or dtypes."""

import difflib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from autotape.checkpoint.errors import CheckpointError
from autotape.checkpoint.places import Path
from autotape.checkpoint.reading import Reader
from autotape.checkpoint.trees import Restoration
from autotape.core.convert import to_array
from autotape.core.tensor import Array, TensorLike, wrap
from autotape.core.variable import Variable
from autotape.errors import ArgumentTypeError
from autotape.nn.module import Module

Source = str | tuple[str | Sequence[str], Callable[..., TensorLike]] | None


class _Misfit(Exception):
    pass


class _Arrays:
    """Reads a tensor once, however many Variables are cut from it."""

    def __init__(self, reader: Reader, names: Sequence[str]) -> None:
        self._reader, self.uses = reader, Counter(names)
        self._kept: dict[str, Array] = {}

    def take(self, name: str) -> Array:
        array = self._kept.pop(name) if name in self._kept else self._reader._array(name)
        self.uses[name] -= 1
        if not self.uses[name]:
            return array
        self._kept[name] = array
        return array.copy()  # `convert` may write into it


def load_weights(
    source: Reader | Path,
    module: Module,
    mapping: Mapping[str, Source] | Callable[[str], Source] | None = None,
) -> list[str]:
    """Assign the module's Variables by name, all or none, and return the file's names that were not used.

    `mapping` is a dict or a function that says, for a name of `named_variables()`, where it comes from: a
    name in the file; `(name, convert)` or `(names, convert)`, where `convert` gets the arrays; or None to
    leave it alone. What a dict does not list has the same name. Values are cast to the Variable's dtype.
    """
    if not isinstance(source, Reader):
        with Reader(source) as reader:
            return load_weights(reader, module, mapping)
    if not isinstance(module, Module):
        raise ArgumentTypeError(
            f"load_weights takes the file and then a Module, not a {type(module).__name__}"
        )
    variables, listed = module.named_variables(), {} if mapping is None or callable(mapping) else mapping
    faults = {name: "is in the mapping, but not in the module" for name in listed if name not in variables}
    plan: list[tuple[str, Variable, list[str], Callable[..., TensorLike]]] = []
    for name, variable in variables.items():
        # Such as the state of a dropout's generator, which no file of weights has.
        if variable.dtype.kind not in "fc" and name not in listed and name not in source.shapes:
            continue
        if (place := mapping(name) if callable(mapping) else listed.get(name, name)) is None:
            continue
        names, convert = (place, np.asarray) if isinstance(place, str) else place
        plan.append((name, variable, [names] if isinstance(names, str) else list(names), convert))
    restoration, arrays = Restoration(), _Arrays(source, [name for _, _, names, _ in plan for name in names])
    for name, variable, names, convert in plan:
        try:
            _require_names(source, names)
            converted = to_array(convert(*map(arrays.take, names)))
            restoration.assignments.append((variable, wrap(_fitted(converted, variable))))
        except _Misfit as misfit:
            faults[name] = str(misfit)
    if faults:
        lines = "".join(f"\n  {name!r} {fault}" for name, fault in faults.items())
        raise CheckpointError(
            f"{source._title} does not fit the module, and nothing was changed. Map a name to None to leave "
            f"its Variable alone:{lines}"
        )
    restoration.apply()
    return [name for name in source.shapes if name not in arrays.uses]


def _require_names(reader: Reader, names: Sequence[str]) -> None:
    for name in names:
        if name not in reader.shapes:
            close = difflib.get_close_matches(name, reader.shapes, 1)
            raise _Misfit(
                f"needs {name!r}, which the file lacks" + "".join(f", though it has {x!r}" for x in close)
            )


def _fitted(array: Array, variable: Variable) -> Array:
    if array.shape != variable.shape or not np.can_cast(array.dtype, variable.dtype, "same_kind"):
        raise _Misfit(
            f"is {variable.dtype} of shape {variable.shape}, but gets {array.dtype} of shape {array.shape}"
        )
    with np.errstate(over="ignore"):
        cast = array.astype(variable.dtype, "C")
    if (
        cast.dtype != array.dtype
        and (np.isfinite(array) & ~np.isfinite(cast) if cast.dtype.kind in "fc" else cast != array).any()
    ):
        raise _Misfit(f"gets values that {variable.dtype} cannot hold")
    return cast
