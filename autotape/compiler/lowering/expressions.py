"""What one element of a value is, as an expression of the position in a nest of loops."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autotape.core.tensor import Array, Shape
from autotape.ops.numpy.windows import flat_strides
from autotape.sizes.symbolic import formula

Dtype = np.dtype[Any]


@dataclass(eq=False, slots=True)
class Buffer:
    size: int
    dtype: Dtype
    constant: Any = None  # an array, or a Size that comes to one

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def address(self) -> int:
        """Of a constant."""
        return formula(address_of, self.constant)


def address_of(array: Array) -> int:
    return array.ctypes.data


class Affine(NamedTuple):
    """`start`, plus each loop's position times its step, plus each computed index times its factor."""

    steps: tuple[int, ...]
    start: int = 0
    terms: tuple[tuple[Expr, int], ...] = ()

    def shifted(self, amount: int) -> Affine:
        return Affine(self.steps, self.start + amount, self.terms)

    def bounds(self, domain: Shape) -> tuple[int, int]:
        """The least and greatest value, apart from the terms."""
        spans = [step * (extent - 1) for step, extent in zip(self.steps, domain, strict=True)]
        return self.start + sum(s for s in spans if s < 0), self.start + sum(s for s in spans if s > 0)

    def axes(self) -> int:
        """The loops that it depends on, one bit each."""
        bits = sum(1 << axis for axis, step in enumerate(self.steps) if step)
        for index, _ in self.terms:
            bits |= index.axes
        return bits


Index = tuple[Affine, ...]


def combined(index: Iterable[Affine], factors: Iterable[int], start: int, rank: int) -> Affine:
    steps, terms = [0] * rank, []
    for part, factor in zip(index, factors, strict=True):
        if factor:
            start += part.start * factor
            terms += [(term, weight * factor) for term, weight in part.terms]
            for axis, step in enumerate(part.steps):
                steps[axis] += step * factor
    return Affine(tuple(steps), start, tuple(terms))


def domain_of(shape: Shape) -> tuple[Shape, Index]:
    """The loops over a shape, which skip its axes of size 1, and the index that they give."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    index = tuple(Affine(tuple([int(axis == other) for other in axes])) for axis in range(len(shape)))
    return tuple([shape[axis] for axis in axes]), index


class Layout(NamedTuple):
    """Where a value lies in a buffer, in elements."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    start: int = 0

    @classmethod
    def whole(cls, buffer: Buffer, shape: Shape) -> Layout:
        return cls(buffer, shape, flat_strides(shape))

    @property
    def is_contiguous(self) -> bool:
        return self.strides == flat_strides(self.shape)

    def offset(self, index: Index, rank: int) -> Affine:
        return combined(index, self.strides, self.start, rank)


class Expr:
    """A node of an expression. `Expressions` makes equal ones the same object.

    `kind` is "constant", "load" (whose argument, if any, says whether it may touch memory), "inside"
    (whether the offset lies in `range(detail)`), "count" (the offset itself, or the float with its bits),
    "index" or "label" (a range check), "call", or a formula.
    """

    __slots__ = ("arguments", "axes", "detail", "dtype", "kind", "offset", "serial")
    _serials = itertools.count()

    def __init__(
        self, kind: str, dtype: Dtype, arguments: tuple[Expr, ...], detail: Any, offset: Affine | None
    ):
        self.kind, self.dtype, self.arguments, self.detail, self.offset = (
            kind,
            dtype,
            arguments,
            detail,
            offset,
        )
        self.serial = next(self._serials)  # greater than that of all it depends on
        self.axes: int = offset.axes() if offset else 0
        for argument in arguments:
            self.axes |= argument.axes

    def children(self) -> Sequence[Expr]:
        return [*self.arguments, *[term for term, _ in self.offset.terms]] if self.offset else self.arguments


class Expressions:
    def __init__(self) -> None:
        self._made: dict[Any, Expr] = {}

    def make(
        self,
        kind: str,
        dtype: Dtype,
        arguments: tuple[Expr, ...] = (),
        detail: Any = None,
        offset: Affine | None = None,
    ) -> Expr:
        key = (kind, dtype, arguments, detail, offset)
        return self._made.get(key) or self._made.setdefault(key, Expr(*key))

    def constant(self, number: Any, dtype: Dtype) -> Expr:
        return self.make("constant", dtype, (), dtype.type(number).tobytes())  # bytes tell 0.0 from -0.0

    def load(self, buffer: Buffer, offset: Affine, guard: Expr | None = None) -> Expr:
        return self.make("load", buffer.dtype, (guard,) if guard else (), buffer, offset)

    def substituter(self, nodes: Iterable[Expr], replacements: dict[Expr, Expr]) -> Callable[[Any], Any]:
        """A function that makes the replacements in an Expr or an Affine whose parts are among `nodes`."""
        done: dict[Expr, Expr] = {}

        def apply(item: Any) -> Any:
            if type(item) is Expr:
                return done[item]
            return item and item._replace(terms=tuple([(done[term], factor) for term, factor in item.terms]))

        for node in nodes:
            if node in replacements:
                done[node] = replacements[node]
            elif all(done[child] is child for child in node.children()):
                done[node] = node
            else:
                done[node] = self.make(
                    node.kind, node.dtype, tuple(map(apply, node.arguments)), node.detail, apply(node.offset)
                )
        return apply


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """The roots and all below them, each after what it depends on."""
    found, stack = set(), list(roots)
    while stack:
        if (node := stack.pop()) not in found:
            found.add(node)
            stack += node.children()
    return sorted(found, key=lambda node: node.serial)
