"""Turns chains of views, gathers and writes into single windows of the array at their root.

`a[:, j][i] = v` is traced as a read of a column, a write into that, and a write of the column. In a loop,
that would take the time of a column in each step, and its gradient the time of all of `a`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autotape.core.op import Op
from autotape.core.placement import is_placed
from autotape.core.primitives import ASTYPE, COUNT
from autotape.core.tensor import Array, Spec
from autotape.graph.ir import Graph, Node, Value
from autotape.graph.places import Places
from autotape.graph.shape_rules import infer
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.indexing import gather, getitem_op, scatter, scatter_add, setitem_op
from autotape.ops.numpy.shapes import reshape_op, transpose_op
from autotape.ops.numpy.windows import (
    ADD_WINDOW,
    CHECKED_INDEX,
    SLICE_POSITIONS,
    WINDOW,
    WITH_WINDOW,
    flat_strides,
    sliced_window,
)
from autotape.sizes.shapes import broadcast_shapes
from autotape.sizes.symbolic import Size, estimate, in_general

_INTEGER = np.dtype(np.int64)
# A slice is read as a window if its array is at least this many times as large, or it has so few elements.
_FRACTION, _FEW = 8, 16


class _View(NamedTuple):
    root: Value
    places: Places

    @classmethod
    def whole(cls, root: Value) -> "_View":
        return cls(root, Places((), 0, root.shape, flat_strides(root.shape)))


def with_windows(graph: Graph) -> Graph:
    """All its values stay defined, since a custom gradient may have closed over any."""
    if any(is_placed(value) for node in graph.nodes for value in (*node.inputs, *node.outputs)):
        return graph
    rewriter = _Rewriter()
    with in_general():
        for node in graph.nodes:
            rewriter.visit(node)
    return replace(graph, nodes=rewriter.nodes, outputs=[rewriter.same.get(x, x) for x in graph.outputs])


class _Rewriter:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.same: dict[Value, Value] = {}
        self._views: dict[Value, _View] = {}
        # For a view that was written into: what it is of the new root, and the view before the writes.
        self._written: dict[Value, tuple[_View, _View]] = {}
        self._indices: dict[Value, Places] = {}  # integers that are known not to be negative
        self._limits: dict[Value, int] = {}  # and a size that they stay below
        self._scattered: dict[Value, Node] = {}
        self._sums: dict[Value, Node] = {}
        self._made: dict[object, Value] = {}

    def visit(self, node: Node) -> None:
        node = replace(node, inputs=tuple([self.same.get(x, x) for x in node.inputs]))
        op = node.op
        is_plain = all(rule.built_in for rule in op.gradient.rules) and all(
            x.size for x in (*node.inputs, *node.outputs)
        )
        found = None
        if is_plain and op.is_(ew.copy_op):
            found = node.inputs[0]
        elif is_plain and op.is_(getitem_op, transpose_op, reshape_op):
            found = self._view(node)
        elif is_plain and op.is_(gather):
            found = self._read(node)
        elif is_plain and op.is_(setitem_op, scatter):
            found = self._write(node)
        elif is_plain and op.is_(scatter_add):
            self._scattered[node.outputs[0]] = node
        elif is_plain and op.is_(ew.add, ew.subtract):
            self._sums[node.outputs[0]] = node
            found = self._accumulation(node) if op.is_(ew.add) else None
        elif op.is_(SLICE_POSITIONS) and not node.inputs[0].shape:
            self._note_positions(node)
        if found is not None:
            self.same[node.outputs[0]] = found
            node = Node(ew.copy_op.op, (found,), {}, node.outputs)
        elif node.outputs and node.outputs[0] in self._written:
            _drop_check(node)
        self.nodes.append(node)

    def _emit(self, op: Op, *inputs: Value | int, **attributes: object) -> Value:
        key = (op.op, inputs, *attributes.values())
        if key not in self._made:
            values = tuple(map(self._as_value, inputs))
            spec = infer(op, values, attributes)
            assert isinstance(spec, Spec)
            self._made[key] = Value(spec.shape, spec.dtype)
            self.nodes.append(Node(op, values, attributes, (self._made[key],)))
        return self._made[key]

    def _as_value(self, item: Value | int | Size) -> Value:
        if type(item) is Size:
            return self._emit(COUNT, start=item, shape=(), dtype=_INTEGER)
        return item if isinstance(item, Value) else Value((), _INTEGER, None, np.array(item))

    def _offset(self, where: Places) -> Value | int:
        terms: list[Value | int] = [
            term if factor == 1 else self._emit(ew.multiply.op, term, factor) for term, factor in where.terms
        ]
        total, *rest = [*terms, where.start] if where.start or not terms else terms
        for term in rest:
            total = self._emit(ew.add.op, total, term)
        return total

    def _view_of(self, value: Value) -> _View:
        return self._views.get(value) or _View.whole(value)

    def _view(self, node: Node) -> Value | None:
        (source,), (result,) = node.inputs, node.outputs
        if source in self._indices and (moved := self._indices[source].viewed(node)):
            self._indices[result], self._limits[result] = moved, self._limits[source]
        if source in self._written and (moved := self._written[source][0].places.viewed(node)):
            after, before = self._written[source]
            if _View(after.root, moved) == _View.whole(after.root):
                return after.root
            self._written[result] = _View(after.root, moved), before
        root, where = self._view_of(source)
        moved = where.viewed(node)
        return None if moved is None else self._noted(result, _View(root, moved))

    def _noted(self, result: Value, view: _View) -> Value | None:
        root, where = view
        if view == _View.whole(root):
            return root
        size, whole = estimate((result.size, root.size))
        if where.terms or _FRACTION * size <= whole or size <= _FEW < whole:
            found = self._emit(WINDOW, root, self._offset(where), shape=where.shape, strides=where.strides)
            self._views[found] = view
            return found
        self._views[result] = view
        return None

    def _note_positions(self, node: Node) -> None:
        count, step, size = (node.attributes[name] for name in ("count", "step", "size"))
        start = self._emit(ASTYPE, node.inputs[0], dtype=_INTEGER)
        start = self._emit(ew.minimum.op, self._emit(ew.maximum.op, start, 0), size - 1 - (count - 1) * step)
        self._indices[node.outputs[0]] = Places(((start, 1),), 0, (count,), (step,)).tidied()
        self._limits[node.outputs[0]] = size

    def _regular(self, index: Value, size: int) -> Places | None:
        """The index as evenly spaced positions that lie in range, if it is such."""
        if index.constant is not None:
            found = Places.of(index.constant)
            return found if found and found.lies_in(0, size - 1) else None
        if index in self._indices and self._limits[index] <= size:
            return self._indices[index]
        root, where = self._view_of(index)
        if root.constant is not None and root.size <= size and _is_arange(root.constant):
            return where
        return None

    def _indexed(self, node: Node, base: Places, indices: Sequence[Value]) -> tuple[Places, int]:
        """What the indices pick. The second number counts the leading axes that come from arrays of terms."""
        picked = broadcast_shapes(*[index.shape for index in indices])
        regular = [self._regular(index, size) for index, size in zip(indices, base.shape, strict=False)]
        is_irregular = any(found is None and x.shape for found, x in zip(regular, indices, strict=True))
        terms, start, strides = list(base.terms), base.start, np.zeros(len(picked), int)
        for index, found, size, step in zip(indices, regular, base.shape, base.strides, strict=False):
            if found is None or (is_irregular and index.shape):
                check = replace(CHECKED_INDEX, may_raise=node.op.may_raise)
                terms.append((self._emit(check, index, size=size, dtype=_INTEGER), step))
            else:
                terms += [(term, factor * step) for term, factor in found.terms]
                start += found.start * step
                strides[len(picked) - index.ndim :] += np.array(found.strides, int) * step
        rest = len(indices)
        shape, steps = (*picked, *base.shape[rest:]), (*strides.tolist(), *base.strides[rest:])
        return Places(tuple(terms), start, shape, steps).tidied(), len(picked) * is_irregular

    def _read(self, node: Node) -> Value | None:
        source, *indices = node.inputs
        root, base = self._view_of(source)
        where, lead = self._indexed(node, base, indices)
        if not lead:
            return self._noted(node.outputs[0], _View(root, where)) or self._window(root, where, 0)
        return self._window(root, where, lead)

    def _window(self, root: Value, where: Places, lead: int) -> Value:
        offset = self._offset(where)
        return self._emit(WINDOW, root, offset, shape=where.shape[lead:], strides=where.strides[lead:])

    def _write(self, node: Node) -> Value | None:
        target, values, *indices = node.inputs
        view = self._view_of(target)
        view, before = self._written.get(target, (view, view))
        root, lead = view.root, 0
        if indices:
            where, lead = self._indexed(node, view.places, indices)
        else:
            start, strides = sliced_window(node.attributes["index"], view.places.strides)
            where = Places(view.places.terms, view.places.start + start, values.shape, strides).tidied()
        if not lead and where.may_repeat():
            return None
        inner = self._written.get(values)
        if inner and not lead and inner[1] == _View(root, where) and inner[0].places == where:
            changed = inner[0].root  # a view is put back where it was taken
        elif not lead and _View(root, where) == _View.whole(root):
            changed = values
        elif not lead and (term := self._added_to(_View(root, where), values)):
            changed = self._emit(ADD_WINDOW, root, term, self._offset(where), strides=where.strides)
        else:
            changed = self._emit(
                WITH_WINDOW,
                root,
                values,
                self._offset(where),
                strides=where.strides[lead:],
                may_repeat=bool(lead),
            )
        if view == _View.whole(root):
            return changed
        self._written[node.outputs[0]] = _View(changed, view.places), before
        return None

    def _added_to(self, old: _View, new: Value) -> Value | None:
        """What `+=` or `-=` adds. Its gradient only reads, where that of a write would also write twice."""
        node = self._sums.get(new)
        if node is None or any((x.shape, x.dtype) != (new.shape, new.dtype) for x in node.inputs):
            return None
        first, second = node.inputs
        if self._views.get(first) == old:
            return second if node.op.is_(ew.add) else self._emit(ew.negative.op, second)
        return first if node.op.is_(ew.add) and self._views.get(second) == old else None

    def _accumulation(self, node: Node) -> Value | None:
        """`x + scatter_add(...)`, as `np.add.at` gives."""
        for total, part in (node.inputs, node.inputs[::-1]):
            scattered = self._scattered.get(part)
            if scattered and (total.shape, total.dtype) == (part.shape, part.dtype):
                values, *indices = scattered.inputs
                if 4 * values.size <= total.size:
                    where, lead = self._indexed(scattered, _View.whole(total).places, indices)
                    if lead or not where.may_repeat():
                        offset = self._offset(where)
                        _drop_check(scattered)
                        return self._emit(ADD_WINDOW, total, values, offset, strides=where.strides[lead:])
        return None


def _drop_check(node: Node) -> None:
    """A window checks its indices now, and the node goes if nothing else needs it."""
    node.op = replace(node.op, may_raise=False)


def _is_arange(array: Array) -> bool:
    return bool(array.flat[-1] == array.size - 1) and np.array_equal(array.ravel(), np.arange(array.size))
