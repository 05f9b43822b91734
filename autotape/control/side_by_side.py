"""Traces some steps of a loop side by side, as ops on arrays, or finds that one depends on another.

A step may read anything, add to sums, and write elements that no other step touches. Both sides of a branch
are computed, and the condition selects.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from autotape.control.staging import Tensors
from autotape.control.steps import increments
from autotape.control.vmap_axis import VmapAxis
from autotape.core.convert import snapshot
from autotape.core.dispatch import run
from autotape.core.op import ControlFlow, Family
from autotape.core.primitives import ASTYPE, COUNT
from autotape.core.tensor import Tensor, wrap
from autotape.graph.indexing import with_windows
from autotape.graph.ir import Graph, Node, Value, specs_of
from autotape.graph.marks import chosen
from autotape.graph.places import Places
from autotape.graph.prune import prune, used_inputs
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.checks import require
from autotape.ops.numpy.creation import arange, zeros
from autotape.ops.numpy.indexing import getitem_op
from autotape.ops.numpy.shapes import broadcast_to
from autotape.ops.numpy.ufuncs import where_op
from autotape.ops.numpy.windows import (
    ADD_WINDOW,
    CHECKED_INDEX,
    WINDOW,
    WITH_WINDOW,
    add_window,
    window,
    with_window,
)

_OPS_PER_READ, _FEW_NUMBERS = 8, 4
_HARMLESS = (Family.ELEMENTWISE, Family.VIEW, Family.REDUCTION)  # for values that a branch was to keep out


class Dependent(Exception):
    """The steps have to take turns."""


class TooWide(Exception):
    """A temporary array would be too large. The argument is its size for one step."""


@dataclass(eq=False)
class _Known:
    """A value of all steps. For integers, `places` may say what they are, with a first axis for the step."""

    tensor: Tensor
    places: Places | None = None
    limits: tuple[float, float] = -math.inf, math.inf  # of a term of such places


@dataclass(eq=False)
class _Change:
    """What all steps add to a carry, or write into it at `places`."""

    values: Tensor  # with a first axis for the step
    places: Places | None = None
    adds: bool = True
    guard: Tensor | None = None  # the steps that write


class _Carried(NamedTuple):
    position: int
    changes: tuple[_Change, ...] = ()


_Item = _Known | _Carried | None  # None for what only the steps in turn can give


class SideBySide:
    """`room` is the most elements that a temporary array may have."""

    def __init__(self, length: int, shared: Tensors, carry: Tensors, room: int) -> None:
        self.length, self.shared, self.carry, self.batch = length, shared, carry, VmapAxis(length)
        self.room = room
        self.touched: list[list[Places]] = [[] for _ in carry]  # by reads and by writes, for each carry
        self.changes: list[list[_Change]] = [[] for _ in carry]  # also those to a copy of the carry
        self.read: set[int] = set()
        self._applied: dict[_Carried, Tensor] = {}

    def run(self, graph: Graph, limits: Mapping[int, tuple[int, int]]) -> list[Tensor | None]:
        """The carries and the rows. None for a carry that each step only overwrites.

        `limits` has the least and the greatest first value of counters that are traced.
        """
        if self.length > self.room:
            raise TooWide(1)
        counters = increments(graph, len(self.shared), len(self.carry))
        inputs: list[_Item] = list(map(self.known, self.shared))
        for position, (first, step) in enumerate(zip(self.carry, counters, strict=True)):
            if step is None:
                inputs.append(_Carried(position))
            else:
                known = self.known(first)
                places, known.limits = known.places, limits.get(position, known.limits)
                counter = self.batch.example(first + step * arange(self.length))
                inputs.append(_Known(counter, places and places._replace(strides=(step,))))
        outputs, results = self.block(graph, inputs, None), list[Tensor | None]()
        for position, (first, step, end) in enumerate(zip(self.carry, counters, outputs, strict=False)):
            if step is not None:
                results.append(first + step * self.length)
            elif isinstance(end, _Carried) and end.position == position:
                self.require_apart(_Carried(position, tuple(self.changes[position])))
                results.append(self.applied(end))
            elif position in self.read or isinstance(end, _Carried):
                raise Dependent
            else:
                results.append(None)
        rows = outputs[len(self.carry) :]
        if not all(isinstance(x, _Known) for x in rows) or not (
            rows or any(x[1] for x in outputs if type(x) is _Carried)
        ):
            raise Dependent
        return [*results, *[self.batch.whole(x.tensor) for x in rows]]  # type: ignore[union-attr]

    def known(self, tensor: Tensor) -> _Known:
        """For what is the same in all steps."""
        made = _Known(tensor)
        if tensor.dtype == np.int64 and tensor.size:
            found = Places.of(tensor._data) if type(tensor._data) is np.ndarray else None
            found = found or (None if tensor.ndim else Places(((made, 1),), 0, (), ()))
            made.places = found and found._replace(
                shape=(self.length, *found.shape), strides=(0, *found.strides)
            )
        return made

    def block(self, graph: Graph, inputs: Sequence[_Item], guard: Tensor | None) -> list[_Item]:
        """`guard` holds in the steps that run this block."""
        graph = prune(with_windows(graph), checks=True)
        items = dict(zip(graph.inputs, inputs, strict=True))

        def item_of(value: Value) -> _Item:
            return items[value] if value.constant is None else self.known(wrap(value.constant))

        for node in graph.nodes:
            items.update(
                zip(node.outputs, self.node(node, list(map(item_of, node.inputs)), guard), strict=True)
            )
        return list(map(item_of, graph.outputs))

    def node(self, node: Node, inputs: list[Any], guard: Tensor | None) -> Sequence[_Item]:
        op, are_known = node.op, [isinstance(x, _Known) for x in inputs]
        if op.is_(COUNT):
            made = self.known(run(op, (), node.attributes))
            if made.places:
                made.places = Places((), node.attributes["start"], (self.length,), (0,))
            return [made]
        if op.control_flow is ControlFlow.COND and are_known[0]:
            return self.branch(node, inputs[0].tensor, inputs[1:], guard)
        if (guard is None or not node.may_raise) and (tensors := _inputs_of_plain_scan(node, inputs)):
            found = self.batch.call(run, op, tuple(tensors), node.attributes)
            return [_Known(x) if self.batch.holds(x) else self.known(x) for x in found]
        if op.holds_graphs or (op.is_(where_op) and not all(are_known)):
            if node.may_raise or any(x.op.has_effects for inner in node.inner() for x in inner.graph().nodes):
                raise Dependent
            return [None] * len(node.outputs)
        if (
            op.family is Family.OPAQUE
            or op.has_effects
            or not all(rule.built_in or not op.is_built_in for rule in op.gradient.rules)
        ):
            raise Dependent
        differs = any(
            not known or self.batch.holds(x.tensor) for x, known in zip(inputs, are_known, strict=True)
        )
        touched = node.inputs[1:] if op.is_(WITH_WINDOW, ADD_WINDOW) and not are_known[0] else node.outputs
        if differs and self.length * (size := max(x.size for x in touched)) > self.room:
            raise TooWide(size)
        if op.is_(ew.add) and are_known == [True, False]:
            inputs, are_known = inputs[::-1], are_known[::-1]
        if isinstance(inputs[0], _Carried) and all(are_known[1:]):
            return [self.on_carry(node, inputs[0], inputs[1:], guard)]
        if not all(are_known):
            raise Dependent
        if (
            op.is_(WINDOW)
            and not self.batch.holds(inputs[0].tensor)
            and (places := _window_of(node, inputs[1]))
        ):
            return [_Known(self.window(inputs[0].tensor, places))]
        places, tensors = _integers(node, inputs), [x.tensor for x in inputs]
        if guard is not None and places is None:
            tensors = self.guarded(node, tensors, guard)
        results = self.batch.call(
            run,
            replace(op, may_raise=False) if places and op.may_raise else op,
            tuple(tensors),
            node.attributes,
        )
        return [
            _Known(x, places) if places or self.batch.holds(x) else self.known(x)
            for x in (results if node.returns_tuple else [results])
        ]

    def guarded(self, node: Node, tensors: list[Tensor], guard: Tensor) -> list[Tensor]:
        """Inputs with which a check passes in the steps that do not make it."""
        if node.op.is_(CHECKED_INDEX, require):
            (x,), batch = tensors, self.batch
            condition = guard if batch.holds(x) else batch.whole(guard).any()
            return [batch.call(ew.where, condition, x, x.dtype.type(node.op.is_(require)))]
        if node.op.may_raise or not (node.op.family in _HARMLESS or node.op.moves_values):
            raise Dependent
        return tensors

    def branch(self, node: Node, test: Tensor, inputs: Sequence[_Item], guard: Tensor | None) -> list[_Item]:
        call, sides = self.batch.call, []
        for name, holds in (("if_true", test), ("if_false", self.batch.call(np.logical_not, test))):
            sides.append(
                self.block(
                    node.attributes[name],
                    inputs,
                    holds if guard is None else call(np.logical_and, guard, holds),
                )
            )
        found: list[_Item] = []
        for a, b in zip(*sides, strict=True):
            if isinstance(a, _Known) and isinstance(b, _Known):
                found.append(a if a is b else _Known(call(ew.where, test, a.tensor, b.tensor)))
            elif isinstance(a, _Carried) and isinstance(b, _Carried) and a.position == b.position:
                # What both have in common came before the branch. The rest is guarded, unless it came before
                # too.
                own = [x for x in (*a.changes, *b.changes) if (x in a.changes) != (x in b.changes)]
                if any(x in item.changes for x in own for item in inputs if isinstance(item, _Carried)):
                    raise Dependent
                found.append(a._replace(changes=tuple(dict.fromkeys((*a.changes, *b.changes)))))
            else:
                found.append(None)
        return found

    def on_carry(self, node: Node, carried: _Carried, inputs: list[_Known], guard: Tensor | None) -> _Item:
        op, batch, (result,) = node.op, self.batch, node.outputs
        start, places = self.carry[carried.position], None
        if op.is_(WINDOW, WITH_WINDOW, ADD_WINDOW):
            places = _window_of(node, inputs[-1])
            if places is None or (
                places.may_repeat() and not (op.is_(ADD_WINDOW) and _is_one_window(places))
            ):
                raise Dependent
            self.touched[carried.position].append(places)
        elif (
            not op.is_(ew.add, ew.subtract)
            or specs_of([result]) != specs_of([start])
            or result.dtype.char in "?e"
        ):
            raise Dependent
        if op.is_(WINDOW):
            assert places
            self.read.add(carried.position)
            return _Known(self.window(self.applied(carried), places))
        values = batch.call(broadcast_to, inputs[0].tensor, places.shape[1:] if places else result.shape)
        values = batch.call(Tensor.astype, values, result.dtype)
        values = batch.call(np.negative, values) if op.is_(ew.subtract) else values
        if op.is_(WITH_WINDOW):
            change = _Change(
                batch.whole(values), places, False, None if guard is None else batch.whole(guard)
            )
        else:
            values = values if guard is None else batch.call(ew.where, guard, values, result.dtype.type(0))
            change = _Change(batch.whole(values), places)
        self.changes[carried.position].append(change)
        return carried._replace(changes=(*carried.changes, change))

    def window(self, x: Tensor, places: Places) -> Tensor:
        """All steps' windows of one array."""
        if _is_one_window(places):
            return window(x, _offset(places), places.shape[1:], places.strides[1:])
        if slices := places.as_slices(x.shape):  # the gradients of slices fuse
            return self.batch.example(getitem_op(x, index=slices))
        # Windows that overlap have an offset each, which keeps the threads of their gradient apart.
        lead = next(
            i
            for i in range(len(places.shape) + 1)
            if not Places((), 0, places.shape[i:], places.strides[i:]).may_repeat()
        )
        starts = _offset(places) + Places((), 0, places.shape[:lead], places.strides[:lead]).array()
        return self.batch.example(window(x, starts, places.shape[lead:], places.strides[lead:]))

    def applied(self, carried: _Carried) -> Tensor:
        """The carry after these changes of all steps."""
        if not carried.changes:
            return self.carry[carried.position]
        if carried not in self._applied:
            x, change = self.applied(carried._replace(changes=carried.changes[:-1])), carried.changes[-1]
            values, places = change.values, change.places
            if places is None:
                x = x + values.sum(0).astype(x.dtype)
            elif _is_one_window(places):
                x = add_window(x, values.sum(0).astype(x.dtype), _offset(places), places.strides[1:])
            elif change.adds:
                x = add_window(x, values, _offset(places), places.strides)
            else:
                if change.guard is not None:
                    mask = change.guard.reshape(-1, *[1] * (values.ndim - 1))
                    values = ew.where(mask, values, self.batch.whole(self.window(x, places)))
                x = with_window(x, values, _offset(places), places.strides, False)
            self._applied[carried] = x
        return self._applied[carried]

    def require_apart(self, end: _Carried) -> None:
        """Sums may meet. Otherwise each element that is written belongs to one step."""
        if not end.changes or (end.position not in self.read and all(x.adds for x in end.changes)):
            return
        touched = list(dict.fromkeys(self.touched[end.position]))
        if (
            any(x.places is None or _is_one_window(x.places) for x in end.changes)
            or len({frozenset(x.terms) for x in touched}) > 1
        ):
            raise Dependent
        if len(touched) == 1:
            return
        low, high = min(x.bounds()[0] for x in touched), max(x.bounds()[1] for x in touched)
        owners = np.full(high + 1 - low, -1)
        steps = [np.arange(self.length).reshape(-1, *[1] * (len(x.shape) - 1)) for x in touched]
        for places, step in zip(touched, steps, strict=True):
            if any(places == x.places for x in end.changes):
                owners[places.array() - low] = step
        for places, step in zip(touched, steps, strict=True):
            if not (((found := owners[places.array() - low]) == step) | (found < 0)).all():
                raise Dependent


def _inputs_of_plain_scan(node: Node, inputs: Sequence[_Item]) -> list[Tensor] | None:
    """If it is a recurrence of numbers, which waits less when many run side by side."""
    if node.op.control_flow is not ControlFlow.SCAN or not node.attributes["length"]:
        return None
    body = prune(with_windows(node.attributes["body"]), checks=True)
    reads = sum(x.op.is_(WINDOW) for x in body.nodes)  # which become gathers
    if (
        _OPS_PER_READ * reads > len(body.nodes)
        or any(x.op.family is Family.OPAQUE or x.outputs[0].size > _FEW_NUMBERS for x in body.nodes)
        or not all(isinstance(x, _Known) for x in chosen(inputs, used_inputs(body)))
    ):
        return None
    pairs = zip(inputs, node.inputs, strict=True)
    return [x.tensor if isinstance(x, _Known) else zeros(value.shape, value.dtype) for x, value in pairs]


def _is_one_window(places: Places) -> bool:
    """Whether all steps have the same."""
    return not places.strides[0] and not Places((), 0, places.shape[1:], places.strides[1:]).may_repeat()


def _offset(places: Places) -> Tensor:
    return sum([term.tensor * factor for term, factor in places.terms], snapshot(places.start))


def _window_of(node: Node, offset: _Known) -> Places | None:
    """The elements that a read or a write touches."""
    if offset.places is None:
        return None
    terms, start, lead, steps = offset.places
    shape = node.attributes["shape"] if node.op.is_(WINDOW) else node.inputs[1].shape[len(lead) - 1 :]
    return Places(terms, start, (*lead, *shape), (*steps, *node.attributes["strides"])).tidied()


def _integers(node: Node, inputs: Sequence[_Known]) -> Places | None:
    """What the op makes of evenly spaced integers, if that is such too."""
    op, rank = node.op, node.outputs[0].ndim
    if len(inputs) > 2 or node.outputs[0].dtype != np.int64 or not all(x.places for x in inputs):
        return None
    first, *rest = [_with_rank(x.places, rank) for x in inputs if x.places]
    numbers = [
        x.start if not (x.terms or any(x.strides) or math.prod(x.shape[1:]) > 1) else None
        for x in (first, *rest)
    ]
    if op.is_(CHECKED_INDEX):
        size = node.attributes["size"]
        return (
            first
            if _lies_in(first, 0, size - 1)
            else first._replace(start=first.start + size)
            if _lies_in(first, -size, -1)
            else None
        )
    if op.is_(ew.add, ew.subtract):
        found = first.plus(rest[0].times(1 if op.is_(ew.add) else -1))
    elif op.is_(ew.multiply) and numbers != [None, None]:
        found = rest[0].times(numbers[0]) if numbers[1] is None else first.times(numbers[1])  # type: ignore[arg-type]
    elif op.is_(ew.maximum, ew.minimum) and numbers[1] is not None:
        limits = (numbers[1], math.inf) if op.is_(ew.maximum) else (-math.inf, numbers[1])
        return first if _lies_in(first, *limits) else None
    else:
        return first if op.is_(ASTYPE) else None
    return found if max(map(abs, found.bounds())) < 2**62 else None


def _with_rank(places: Places, rank: int) -> Places:
    extra = rank + 1 - len(places.shape)
    (length, *shape), (step, *strides) = places.shape, places.strides
    return places._replace(shape=(length, *[1] * extra, *shape), strides=(step, *[0] * extra, *strides))


def _lies_in(places: Places, low: float, high: float) -> bool:
    spans = [sorted(factor * x for x in term.limits) for term, factor in places.terms if factor]
    least, greatest = (own + sum(span[i] for span in spans) for i, own in enumerate(places.bounds()))
    return bool(low <= least and greatest <= high)
