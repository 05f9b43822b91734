"""Builds the expression for one element of a value, through all the values that are not stored."""

import functools
import itertools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from autotape.compiler.lowering import storing
from autotape.compiler.lowering.expressions import (
    Affine,
    Buffer,
    Expr,
    Expressions,
    Index,
    Layout,
    combined,
    domain_of,
    walk,
)
from autotape.compiler.lowering.failures import requirement_number
from autotape.compiler.passes.merging import split_axes
from autotape.compiler.passes.rewrites import uniform
from autotape.core.tensor import Shape
from autotape.graph.ir import Node, Value
from autotape.kernels.codegen.formulas import FORMULAS, is_native
from autotape.ops.numpy.shapes import broadcast_op, reshape_op, transpose_op
from autotape.ops.numpy.windows import flat_strides, is_position
from autotape.sizes.symbolic import formula, is_within

_BOOL = np.dtype(bool)


def cycles_of(node: Expr) -> float:
    """Roughly, for one vector, and apart from memory."""
    return (
        FORMULAS[node.kind].cost
        if node.kind in FORMULAS
        else {"call": 100, "constant": 0, "load": 0}.get(node.kind, 3)
    )


class Elements:
    """A `guard` holds wherever the element will be used. Elsewhere its index may be out of range."""

    def __init__(self, kinds: dict[Node, str], expressions: Expressions) -> None:
        self.expressions = expressions
        self.layouts: dict[Value, Layout] = {}
        self.sources: dict[Node, Layout] = {}  # of windows, in C order
        self._kinds = kinds
        self.producers = {value: node for node in kinds for value in node.outputs}
        self._made: dict[object, Expr] = {}

    def of(self, value: Value, index: Index, domain: Shape, guard: Expr | None = None) -> Expr:
        if value.constant is not None and value not in self.layouts:
            if (number := uniform(value.constant)) is not None and is_native(value.dtype):
                return self.expressions.constant(number, value.dtype)
            self.layouts[value] = _constant_layout(value)
        key = (value, index, domain, guard, value in self.layouts)
        if key not in self._made:
            if layout := self.layouts.get(value):
                offset = layout.offset(index, len(domain))
                if guard and not offset.terms:
                    low, high = offset.bounds(domain)
                    guard = None if is_within(-low, 0) and is_within(high - layout.buffer.size, -1) else guard
                self._made[key] = self.expressions.load(layout.buffer, offset, guard)
            else:
                node = self.producers[value]
                self._made[key] = self._BY_KIND[self._kinds[node]](self, node, value, index, domain, guard)
        return self._made[key]

    def layout_of(self, value: Value) -> Layout | None:
        """Where the value lies, if it is stored or is a view of what is."""
        base = value
        while base not in self.layouts and base.constant is None:
            if self._kinds[node := self.producers[base]] != "view":
                return None
            base = node.inputs[0]
        domain, index = domain_of(value.shape)
        load = None if value in self.layouts else self.of(value, index, domain)
        if value in self.layouts or load is None:
            return self.layouts[value]
        if load.offset is None:
            return None
        steps = iter(load.offset.steps)
        strides = tuple([0 if size == 1 else next(steps) for size in value.shape])
        return Layout(load.detail, value.shape, strides, load.offset.start)

    def cycles(self, value: Value) -> float:
        domain, index = domain_of(value.shape)
        return sum(map(cycles_of, walk([self.of(value, index, domain)])))

    def gathered(
        self, indices: Sequence[Value], rank: int, index: Index, domain: Shape, guard: Expr | None = None
    ) -> Index:
        """The index into a source of this rank, for an `index` into what is gathered from it."""
        picked = len(index) - (rank - len(indices))
        found = [self.of(each, index[picked - each.ndim : picked], domain, guard) for each in indices]
        return (*[_as_affine(e, domain) for e in found], *index[picked:])

    def window(
        self, offset: Value, strides: Shape, index: Index, domain: Shape, guard: Expr | None = None
    ) -> Affine:
        """Where an element of a window lies in its array."""
        start = _as_affine(self.of(offset, index[: offset.ndim], domain, guard), domain)
        return combined([start, *index[offset.ndim :]], [1, *strides], 0, len(domain))

    def _window(self, node: Node, value: Value, index: Index, domain: Shape, guard: Expr | None) -> Expr:
        source, place = (
            self.sources[node],
            self.window(node.inputs[1], node.attributes["strides"], index, domain, guard),
        )
        return self.expressions.load(source.buffer, place.shifted(source.start), guard)

    def _map(self, node: Node, value: Value, index: Index, domain: Shape, guard: Expr | None) -> Expr:
        arguments = tuple([self.of(x, _broadcast(index, x.shape), domain, guard) for x in node.inputs])
        if not node.op.is_built_in:
            return self.expressions.make(
                "call", value.dtype, arguments, storing.user_formulas(node)[node.outputs.index(value)]
            )
        return self.expressions.make(storing.formula_of(node), value.dtype, arguments)

    def _check(self, node: Node, value: Value, index: Index, domain: Shape, guard: Expr | None) -> Expr:
        kind, given = storing.formula_of(node), self.of(node.inputs[0], index, domain)
        detail, *_ = (
            [requirement_number(**node.attributes)] if kind == "require" else node.attributes.values()
        )
        return self.expressions.make(kind, value.dtype, (given,), detail)

    def _gather(self, node: Node, value: Value, index: Index, domain: Shape, guard: Expr | None) -> Expr:
        source, *indices = node.inputs
        return self.of(source, self.gathered(indices, source.ndim, index, domain, guard), domain, guard)

    def _view(self, node: Node, value: Value, index: Index, domain: Shape, guard: Expr | None) -> Expr:
        (source,), (how,), rank = node.inputs, node.attributes.values(), len(domain)
        inner: list[Affine] = []
        if node.op.is_(broadcast_op):
            inner += _broadcast(index, source.shape)
        elif node.op.is_(transpose_op):
            inner += [index[how.index(axis)] for axis in range(source.ndim)]
        elif node.op.is_(reshape_op):
            for group in split_axes(source.shape, how) or ():
                factors = flat_strides(tuple([how[axis] for axis in group]))
                inner.append(combined([index[axis] for axis in group], factors, 0, rank))
        else:
            outer = iter(index)
            for item in how:
                if is_position(item):
                    inner.append(Affine((0,) * rank, item))
                elif item is None:
                    next(outer)
                else:
                    inner.append(combined([next(outer)], [item.step], item.start, rank))
        return self.of(source, tuple(inner), domain, guard)

    def _fold(self, node: Node, value: Value, index: Index, domain: Shape, guard: Expr | None) -> Expr:
        (source,), zero = node.inputs, (0,) * len(domain)
        choices = [
            [Affine(zero, i) for i in range(size)] if axis in node.attributes["axis"] else [index[axis]]
            for axis, size in enumerate(source.shape)
        ]
        terms = [self.of(source, inner, domain, guard) for inner in itertools.product(*choices)]
        return self._joined(storing.formula_of(node), terms)

    def _padding(self, node: Node, value: Value, index: Index, domain: Shape, guard: Expr | None) -> Expr:
        make, zero, terms = self.expressions.make, self.expressions.constant(0, value.dtype), []
        for part, slices in zip(node.inputs, node.attributes["indices"], strict=True):
            inner, tests, outer, extents = (
                [],
                [],
                iter(zip(index, value.shape, strict=True)),
                iter(part.shape),
            )
            for item in slices:
                extent = 1 if is_position(item) else next(extents)
                position, size = (Affine((0,) * len(domain)), 1) if item is None else next(outer)
                if type(item) is slice:
                    position = combined([position], [item.step], -item.start * item.step, len(domain))
                if not is_position(item):
                    inner.append(position)
                low, high = position.bounds(domain)
                is_inside = is_within(-low, 0) and is_within(high - extent, -1) and not position.terms
                if extent != size and not is_inside:
                    tests.append(make("inside", _BOOL, (), extent, position))
            inside = self._joined("logical_and", tests) if tests else None
            both = self._joined("logical_and", [guard, inside]) if guard and inside else guard or inside
            term = self.of(part, tuple(inner), domain, both)
            terms.append(make("where", value.dtype, (inside, term, zero)) if inside else term)
        return self._joined("add", terms)

    def _count(self, node: Node, value: Value, index: Index, domain: Shape, guard: Expr | None) -> Expr:
        start = node.attributes["start"]
        start = start if value.dtype.kind == "i" else formula(_bits, start)
        place = combined(index, flat_strides(value.shape), start, len(domain))
        return self.expressions.make("count", value.dtype, offset=place)

    _BY_KIND: ClassVar = {
        "count": _count,
        "map": _map,
        "check": _check,
        "gather": _gather,
        "window": _window,
        "view": _view,
        "fold": _fold,
        "padding": _padding,
    }

    def _joined(self, formula: str, terms: list[Expr]) -> Expr:
        return functools.reduce(lambda a, b: self.expressions.make(formula, a.dtype, (a, b)), terms)


def _bits(number: float) -> int:
    return np.float64(number).view(np.int64).item()


def _as_affine(number: Expr, domain: Shape) -> Affine:
    zero = (0,) * len(domain)
    if number.kind == "constant":
        return Affine(zero, int(np.frombuffer(number.detail, number.dtype)[0]))
    return Affine(zero, 0, ((number, 1),))


def _broadcast(index: Index, shape: Shape) -> Index:
    """The index into an operand of this shape."""
    own = index[len(index) - len(shape) :]
    if 1 not in shape:
        return own
    return tuple(
        [Affine((0,) * len(part.steps)) if size == 1 else part for part, size in zip(own, shape, strict=True)]
    )


def _constant_layout(value: Value) -> Layout:
    """Each element is kept once, however the array was broadcast."""
    array = np.asarray(value.constant)
    kept = array[(*[slice(0, 1) if step == 0 else slice(None) for step in array.strides], ...)]
    return Layout(Buffer(kept.size, value.dtype, kept.ravel()), value.shape, flat_strides(kept.shape))
