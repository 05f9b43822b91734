"""Makes the Python values of a trace again for each call, from the outputs of the compiled code."""

from __future__ import annotations

import copy
import functools
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from autotape.core.convert import operand, snapshot
from autotape.core.origins import origin_of, set_origin
from autotape.core.tensor import Spec, Tensor, WeakTensor, is_concrete, wrap
from autotape.core.tree import tree_map
from autotape.core.variable import Stateful, Variable
from autotape.frontend.rewriting.conversion import is_rewritten
from autotape.frontend.state.buffers import for_ops, resolved, taken_over
from autotape.frontend.state.forms import Form, Rows
from autotape.frontend.state.kinds import (
    CONTAINERS,
    Maybe,
    as_traced_number,
    attributes_of,
    is_atom,
    is_numeric_array,
    is_record,
    is_sequence,
    is_traced,
    like_tuple,
    load,
    refuse,
    with_attributes,
)
from autotape.frontend.state.provenance import is_tensor_in_python
from autotape.frontend.state.session import Session
from autotape.graph.ir import Value
from autotape.ops.numpy.sparse.entries import is_sparse
from autotape.sizes.symbolic import Size, as_numbers, has_sizes

_DEEPEST = 100


class Results(NamedTuple):
    """What one call has for making its values."""

    objects: Sequence[Any]  # the outside ones that the trace refers to
    convert: Callable[
        [Any, bool], Any
    ]  # from an output, and whether it is a Python number, to the user's value


class _Making(NamedTuple):
    values: Sequence[Any]
    results: Results
    made: dict[int, Any]  # so that what was one object stays one


Maker = Callable[[_Making], Any]


class Later:
    """Text that holds traced values. It is made when they are known, and only an effect can use it."""

    def __init__(self, function: Callable[..., str], *args: Any, **kwargs: Any) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs

    def _refuse(self, *args: object) -> NoReturn:
        refuse("uses text that holds a traced value, other than to print, keep or return it")

    __bool__ = __len__ = __iter__ = __eq__ = __hash__ = __getitem__ = __lt__ = _refuse

    def __repr__(self) -> str:
        return "<text with traced values>"


class Template:
    """Makes values again for each call, from the outputs that `tensors` become."""

    def __init__(self, session: Session, use: Literal["shown", "kept", "final"]) -> None:
        """Values that are shown are wanted as they are now.

        Kept ones are copied now, and so must not change.
        """
        self.session, self.use = session, use
        self.tensors: list[Tensor] = []
        self._makers: dict[int, tuple[object, Maker]] = {}

    def output(self, tensor: Tensor) -> Maker:
        position, is_weak = len(self.tensors), type(tensor) is WeakTensor
        if not is_concrete(data := operand(tensor)._data) and type(data) is not Value:
            refuse("keeps a batched value")
        self.tensors.append(snapshot(tensor))
        origin = origin_of(tensor)
        if origin:
            return lambda m: (
                set_origin(x, origin)
                if isinstance(x := m.results.convert(m.values[position], False), Tensor)
                else x
            )
        return lambda m: m.results.convert(m.values[position], is_weak)

    def has(self, value: object) -> bool:
        return id(value) in self._makers

    def of(self, value: Any, depth: int = _DEEPEST) -> Maker:
        if type(value) is Size:
            return self.output(as_traced_number(value))
        if is_atom(value) and not (type(value) is tuple and has_sizes(value)):
            as_numbers(value)
            return lambda m: value
        if (key := id(value)) not in self._makers:
            if not depth:
                refuse("keeps or returns an object that refers to itself")
            make = self._maker(load(value), depth - 1)
            number = len(self._makers)
            self._makers[key] = (
                value,
                lambda m: m.made[number] if number in m.made else m.made.setdefault(number, make(m)),
            )
        return self._makers[key][1]

    def _maker(self, value: Any, depth: int) -> Maker:
        session, kind = self.session, type(value)
        reads = session.reads
        assert reads
        is_shown, source = self.use == "shown", reads.source_of(value)
        if id(value) in session.borrowed and not is_shown:
            source = session.borrowed[id(value)].source
        if source and not (
            is_shown and (resolved(session, value) is not value or isinstance(value, Variable))
        ):
            position = reads.guards.keep(source)
            return lambda m: m.results.objects[position]
        if self.use == "kept" and kind not in (tuple, WeakTensor):
            root = taken_over(session, value) if is_numeric_array(value) and value.ndim else value
            root = session.root_of(root) if isinstance(root, Tensor) else root
            if not isinstance(root, Variable) and getattr(root, "ndim", None) != 0:
                session.frozen[id(root)] = root
        if kind is np.ndarray:
            value = for_ops(session, value) if is_numeric_array(value) else value
            if type(value) is np.ndarray:
                kept = value.copy()
                return lambda m: kept.copy()
        if isinstance(value, Variable) and is_shown:
            return self.output(operand(value))
        if isinstance(value, Tensor) and not isinstance(value, Variable):
            if not is_traced(value):
                data = operand(value)._data
                if kind is WeakTensor or not is_tensor_in_python(session, value):
                    return lambda m: data.item() if kind is WeakTensor else data.copy()[()]
                return lambda m: wrap(data)
            return self.output(value)
        if kind is Later:
            parts = self.of((value.args, value.kwargs), depth)
            return lambda m: value.function(*(given := parts(m))[0], **given[1])
        if kind is list and any(type(item) in (Rows, Maybe) for item in value):
            runs = [self._run(item, depth) for item in value]
            return lambda m: [item for run in runs for item in run(m)]
        if is_sequence(value) or kind in (set, deque):
            items, extra = [self.of(item, depth) for item in value], [value.maxlen] if kind is deque else []
            return lambda m: (
                kind([x(m) for x in items], *extra)
                if kind in (set, deque)
                else like_tuple(kind, [x(m) for x in items])
            )
        if kind in CONTAINERS:
            empty, pairs = copy.copy(value), [(key, self.of(item, depth)) for key, item in value.items()]
            empty.clear()
            return lambda m: _filled(empty.copy(), [(key, item(m)) for key, item in pairs])
        if is_record(value):
            pairs = [(name, self.of(item, depth)) for name, item in attributes_of(value).items()]

            def make(m: _Making) -> Any:
                made = with_attributes(kind, [(name, item(m)) for name, item in pairs])
                # As a tree, a sparse array whose values are NumPy's becomes SciPy's.
                return tree_map(lambda x: x, made) if is_sparse(made) else made

            return make
        if kind in (MethodType, BuiltinMethodType) and (source := reads.source_of(value.__self__)):
            owner, name = self.of(value.__self__, depth), value.__name__
            return lambda m: (
                MethodType(value.__func__, owner(m)) if kind is MethodType else getattr(owner(m), name)
            )
        if isinstance(value, Variable | Stateful):
            session.makes_state |= not (isinstance(value, Variable) and -value._id < reads.tracer.first_id)
            return lambda m: value
        if (
            isinstance(value, type)
            or (callable(value) and not _closes_over_trace(value))
            or is_constant(value)
        ):
            return lambda m: value
        refuse(f"keeps or returns {getattr(kind, 'description', f'a {kind.__name__} that it has made')}")

    def _run(self, item: Any, depth: int) -> Maker:
        """The items of a list that this one stands for."""
        if type(item) is Maybe:
            items, is_there = self._run(item.value, depth), self.of(item.is_set)
            return lambda m: items(m) if is_there(m) else []
        return self._rows(item) if type(item) is Rows else self.of([item], depth)

    def _rows(self, rows: Rows) -> Maker:
        stacks = [self.output(stack) for stack in rows.stacks]
        as_numbers(rows.count)
        _require_numbers(rows.forms)

        def make(m: _Making) -> list[Any]:
            arrays = [stack(m) for stack in stacks]
            steps = (iter([array[step] for array in arrays]) for step in range(rows.count))
            return [_rebuilt(form, values, m.results) for values in steps for form in rows.forms]

        return make

    def making(self, make: Maker) -> Callable[[Sequence[Any], Results], Any]:
        return lambda values, results: make(_Making(values, results, {}))


def is_constant(value: object) -> bool:
    """True of the objects of libraries that hold no traced value, and that no one changes."""
    return (
        type(value) is object
        or type(value).__module__ in ("re", "datetime", "typing")
        or isinstance(value, Spec | type(sys))
    )


def _closes_over_trace(function: Any) -> bool:
    inner = getattr(function, "__wrapped__", None)
    if isinstance(function, FunctionType) and (is_rewritten(function) or inner is None):
        return is_rewritten(function) or (bool(function.__closure__) and not hasattr(function, "op"))
    return isinstance(function, functools.partial | MethodType) or (
        inner is not None and _closes_over_trace(inner)
    )


def _filled(mapping: Any, pairs: list[tuple[Any, Any]]) -> Any:
    for key, item in pairs:
        mapping[key] = item
    return mapping


def _require_numbers(forms: Sequence[Form]) -> None:
    """What is not an output is the same in each call."""
    for form in forms:
        if type(rows := form.value) is Rows:
            as_numbers(rows.count)
            _require_numbers(rows.forms)
        as_numbers(form.value if form.is_fixed else None)
        _require_numbers(form.children)


def _rebuilt(form: Form, values: Iterator[Any], results: Results) -> Any:
    if form.is_fixed:
        return form.value
    if form.kind == "array":
        return results.convert(next(values), form.is_weak)
    (kind, keys), children = form.layout, [_rebuilt(child, values, results) for child in form.children]
    if kind is Rows:
        steps = (iter([stack[step] for stack in children]) for step in range(keys.count))
        return _Spliced([_rebuilt(each, row, results) for row in steps for each in keys.forms])
    if type(keys) is int:
        return like_tuple(
            kind, [x for child in children for x in (child if type(child) is _Spliced else [child])]
        )
    return (
        dict(zip(keys, children, strict=True))
        if kind is dict
        else with_attributes(kind, zip(keys, children, strict=True))
    )


class _Spliced(list[Any]):
    """Items that belong in the list around them."""
