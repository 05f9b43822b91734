"""What a trace reads from outside. Each value is guarded, or else becomes an input."""

from __future__ import annotations

import copy
import functools
import zlib
from collections import Counter
from collections.abc import Sequence
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import PYTHON_NUMBERS, operand
from autotape.core.dispatch import interpreting
from autotape.core.origins import origin_of
from autotape.core.placement import placement_of
from autotape.core.sharing import memory_owner
from autotape.core.tensor import Array, Tensor, WeakTensor, wrap
from autotape.core.variable import Stateful, Variable
from autotape.frontend.state.guards import Guards, Source
from autotape.frontend.state.kinds import is_atom, is_number, is_numeric_array, same_atoms
from autotape.graph.ir import Value
from autotape.graph.tracer import Tracer
from autotape.introspection.libraries import is_users
from autotape.ops.numpy.shapes import transpose_op

_SMALL_BYTES = 2**14  # so few are quickest to compare as bytes
# An integer is often a size or a count with two values, and code is faster for knowing it.
_INTEGER_CHANGES = 2


class Memory:
    """What a compiled function has learnt from its traces, by the paths of the values."""

    def __init__(self) -> None:
        self.last: dict[str, Any] = {}  # a number, an object's id(), or an array's checksum
        self.changes = Counter[str]()  # these become inputs, or for objects, are known by their type alone
        self.needed: set[str] = set()  # Python needs their values, so they stay guarded
        self.integers: set[str] = set()  # those that have become inputs
        self.may_roll = True  # whether a loop may be traced as a loop
        # Whether slices such as `x[i : i + 3]` were traced, and are still taken to lie inside their arrays.
        self.has_windows, self.windows_fit = False, True


class Known(NamedTuple):
    value: Any
    source: Source
    original: Any = (
        None  # where `value` is the copy of a container among the arguments, or stands in for an array
    )


class Reads:
    def __init__(self, tracer: Tracer, memory: Memory) -> None:
        self.tracer, self.memory, self.guards = tracer, memory, Guards()
        self.objects: dict[int, Known] = {}  # by id()
        self.by_owner: dict[
            int, list[Array]
        ] = {}  # the arrays among them, by the id() of their memory's owner
        self.covered: set[int] = set()  # the containers whose items need no further guards
        self.copies: dict[
            int, Any
        ] = {}  # by the id() of a container among the arguments, what the function got
        self.inputs: list[Value] = []
        self.paths: dict[Value, str] = {}  # of those inputs that could be guarded instead
        self.arguments: set[str] = set()  # those of the paths that lead to arguments
        self.tensor_inputs: set[Value] = set()  # those that are tensors outside, and not arrays
        self.lent: dict[int, Tensor] = {}  # by the id() of an array or a tensor, its traced stand-in
        self.seen: dict[str, object] = {}
        self._admitted: dict[str, Any] = {}
        self._compared: set[int] = set()

    def start_afresh(self) -> None:
        self.guards.start_afresh()
        self._admitted.clear()
        self._compared.clear()
        self.covered &= set(map(id, self.copies.values()))

    def source_of(self, value: object) -> Source | None:
        found = self.objects.get(id(value))
        return found and found.source

    def adopt(self, value: object, path: str) -> Source:
        """For an object that the trace reaches by a way that cannot change."""
        if id(value) not in self.objects:
            self.objects[id(value)] = Known(value, self.guards.fixed(value, path))
        return self.objects[id(value)].source

    def pin(self, value: object) -> None:
        """From now on the object's identity matters."""
        if (found := self.objects.get(id(value))) and not found.source.is_fixed and found.original is None:
            self.guards.require_same(value, found.source)

    def admit(self, value: Any, source: Source) -> Any:
        """What the function sees in place of a value from outside."""
        if source.code not in self._admitted:
            self._admitted[source.code] = self._admit(value, source)
        return self._admitted[source.code]

    def changes(self, source: Source, mark: object, times: int = 1) -> bool:
        """Whether the value has differed so many times from that in the trace before."""
        memory, path = self.memory, source.path
        count = memory.changes[path] + (not same_atoms(memory.last.get(path, mark), mark))
        self.seen[path] = mark
        return count >= times and path not in memory.needed

    def items_change(self, source: Source, items: Sequence[object]) -> bool:
        """For numbers and other constants, which are guarded as one until some of them change."""
        whole = source.child("", "[:]")
        if has_changed := self.changes(whole, tuple(items)):
            for position, item in enumerate(self.memory.last.get(whole.path, ())):
                self.memory.last.setdefault(f"{source.path}[{position}]", item)
        return has_changed

    def remember(self) -> None:
        """Once for each call that is traced, however many attempts that took."""
        memory = self.memory
        memory.changes.update(
            path for path, mark in self.seen.items() if not same_atoms(memory.last.get(path, mark), mark)
        )
        memory.last |= self.seen

    def admit_any(self, value: object, source: Source) -> None:
        """An object of which only the type matters."""
        if known := self.objects.get(id(value)):
            self.guards.require(f"{{0}} is {known.source.code}", source)
        else:
            self.objects[id(value)] = Known(value, source := self.guards.fetched(source))
            self.guards.require(
                f"type({{0}}) is {self.guards.constant(type(value))}", source._replace(path="")
            )

    def expect_change(self, source: Source) -> None:
        self.memory.changes[source.path] += _INTEGER_CHANGES

    def _admit(self, value: Any, source: Source) -> Any:
        guards, kind = self.guards, type(value)
        if id(value) in self.copies:
            guards.require(
                f"{{0}} is {self.objects[id(self.copies[id(value)])].source.code}",
                source._replace(is_stable=False),
            )
            return self.copies[id(value)]
        times = _INTEGER_CHANGES if isinstance(value, int | np.integer) else 1
        if is_number(value) and kind is not bool and self.changes(source, value, times) and _fits(value):
            return self.number_input(value, source)
        if is_atom(value) and not (kind is tuple and self.items_change(source, value)):
            guards.require_same(value, source)
            return value
        if kind in (MethodType, BuiltinMethodType) and not isinstance(
            value.__self__, ModuleType | type(None)
        ):
            if kind is MethodType:
                self.admit(value.__func__, source.child(".__func__", ""))
            else:
                guards.require(f"{{0}}.__name__ == {value.__name__!r}", source)
            self.admit(value.__self__, source.child(".__self__"))
            return value
        if isinstance(value, Tensor) and not isinstance(value, Variable):
            return self._admit_tensor(value, guards.fetched(source))
        if known := self.objects.get(id(value)):
            guards.require(
                f"{{0}} is {known.source.code}",
                source._replace(is_stable=source.is_stable and known.source.is_fixed),
            )
        elif kind is np.ndarray:
            source = guards.fetched(source)
            described = map(guards.constant, (kind, value.shape, value.dtype))
            guards.require(
                "type({{0}}) is {} and {{0}}.shape == {} and {{0}}.dtype == {}".format(*described), source
            )
            self.objects[id(value)] = Known(value, source)
            self.by_owner.setdefault(id(memory_owner(value)), []).append(value)
            if not is_numeric_array(value):
                self.compare(value)
        elif isinstance(value, Variable | Stateful | type | ModuleType) or not (
            kind is tuple or self.changes(source, id(value))
        ):
            guards.require_same(value, source)
            self.adopt(value, source.path)
        else:
            source = guards.fetched(source)
            guards.require(f"type({{0}}) is {guards.constant(kind)}", source)
            self.objects[id(value)] = Known(value, source)
            if (
                callable(value)
                and kind is not functools.partial
                and not is_users(value if kind is FunctionType else kind)
            ):
                self.pin(value)
        return value

    def new_input(self, value: Any, source: Source, code: str = "{0}") -> Tensor:
        tensor = self.tracer.new_tensor(value)
        tensor._data.in_c_order = True
        self.inputs.append(tensor._data)
        self.guards.inputs.append(code.replace("{0}", source.code))
        return tensor

    def number_input(self, value: Any, source: Source, may_be_guarded: bool = True) -> Tensor:
        source = self.guards.fetched(source)
        self.guards.require(
            f"type({{0}}) is {self.guards.constant(type(value))}"
            + " and abs({0}) < 2**62" * (type(value) is int),
            source,
        )
        tensor = self.new_input(np.asarray(value), source, "array({0})")
        if may_be_guarded:
            self.paths[tensor._data] = source.path
            self.memory.integers.update([source.path] * isinstance(value, int | np.integer))
        return WeakTensor.of(tensor) if type(value) in PYTHON_NUMBERS else tensor

    def _admit_tensor(self, value: Tensor, source: Source) -> Tensor:
        guards = self.guards
        if type(value._data) is Value:  # an enclosing trace's, or one that has escaped
            guards.require_same(value, source)
            return value
        if known := self.objects.get(id(value)):
            guards.require(f"{{0}} is {known.source.code}", source)
            return self.lent.get(id(value), value)
        self.objects[id(value)] = Known(value, source)
        if source.path in self.memory.needed or type(value) not in (Tensor, WeakTensor):
            guards.require_same(value, source)
            guards.require_same(value._data, source.child("._data", ""))
            return value
        with interpreting(self.tracer.outer):
            now = operand(value)
        guards.require(
            f"{guards.constant(_described)}({{0}}) == {guards.constant(_described(value))}", source
        )
        tensor = self.new_input(wrap(now._data, now._id), source, guards.constant(operand) + "({0})")
        # Under its own ID, it is as old as the function's other code must take it to be.
        tensor._id, self.paths[tensor._data] = now._id, source.path
        self.tensor_inputs.add(tensor._data)
        self.lent[id(value)] = tensor = WeakTensor.of(tensor) if type(value) is WeakTensor else tensor
        return tensor

    def array_input(self, array: Array) -> Tensor:
        """By reference, so that the array's size costs nothing."""
        if id(array) not in self.lent:
            source, is_turned = (
                self.objects[id(array)].source,
                array.flags.f_contiguous and not array.flags.c_contiguous,
            )
            tensor = self.new_input(array.T, source, "{0}.T") if is_turned else self.new_input(array, source)
            self.paths[tensor._data] = source.path
            if is_turned:
                with interpreting(self.tracer):
                    tensor = transpose_op(tensor, axes=tuple(range(array.ndim)[::-1]))
            self.lent[id(array)] = wrap(tensor._data)
        return self.lent[id(array)]

    def is_input(self, array: Array, by_choice: bool) -> bool:
        """Whether ops get the array as an input.

        Plain NumPy gets its values, unless those have changed before.
        """
        source = self.objects[id(array)].source
        if source.path in self.memory.needed or not is_numeric_array(array):
            return False
        return by_choice or (id(array) not in self._compared and self.changes(source, _checksum(array)))

    def checksums(self) -> dict[int, int]:
        """Of the outside arrays whose values the trace has used."""
        arrays = [x for some in self.by_owner.values() for x in some if is_numeric_array(x)]
        return {id(x): _checksum(x) for x in arrays if id(x) in self.lent}

    def compare(self, value: Any) -> None:
        """The trace has used the values in an array, or in something like one."""
        if id(value) not in self._compared:
            self._compared.add(id(value))
            kept = self.guards.constant(copy.deepcopy(value))
            self.guards.require(
                f"{self.guards.constant(_same_content)}({{0}}, {kept})",
                self.objects[id(value)].source._replace(is_stable=False),
            )


def _fits(number: object) -> bool:
    return type(number) is not int or abs(number) < 2**62


def _described(x: object) -> tuple[object, ...] | None:
    if not isinstance(x, Tensor):
        return None
    return type(x), x.shape, x.dtype, placement_of(x.shape), origin_of(x)


def _checksum(array: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(array).data)


def _same_content(value: Any, kept: Any) -> bool:
    if type(value) is not type(kept):
        return False
    if hasattr(value, "equals"):  # a table, with its labels
        return bool(value.equals(kept))
    a, b = np.asarray(value), np.asarray(kept)
    if (
        a.shape != b.shape
        or a.dtype != b.dtype
        or (hasattr(value, "mask") and not np.array_equal(value.mask, kept.mask))
    ):
        return False
    if a.nbytes < _SMALL_BYTES or a.dtype.kind not in "biuf" or a.itemsize > 8:
        return a.tobytes() == b.tobytes() or (a.dtype.kind == "O" and same_atoms(a.tolist(), b.tolist()))
    return bool((a.view(f"u{a.itemsize}") == b.view(f"u{a.itemsize}")).all())
