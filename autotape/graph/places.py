"""Evenly spaced integers, which may start at a traced one: the elements of a window, or an index."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autotape.core.tensor import Array, Shape
from autotape.graph.ir import Node
from autotape.ops.numpy.indexing import Slices, getitem_op
from autotape.ops.numpy.shapes import transpose_op
from autotape.ops.numpy.windows import flat_strides, places, sliced_window
from autotape.sizes.shapes import broadcast_shapes
from autotape.sizes.symbolic import has_sizes


class Places(NamedTuple):
    """`start`, plus each traced term times its factor, plus the dot product of a position with `strides`."""

    terms: tuple[tuple[Any, int], ...]
    start: int
    shape: Shape
    strides: Shape

    @classmethod
    def of(cls, array: Array) -> Places | None:
        """None unless the array is such."""
        start = int(array.flat[0])
        steps = [int(array.flat[step]) - start for step in flat_strides(array.shape)]
        found = cls((), start, array.shape, tuple(steps))
        return (
            found if max(map(abs, found.bounds())) < 2**62 and np.array_equal(found.array(), array) else None
        )

    def array(self) -> Array:
        """Apart from the terms."""
        return places(np.array(self.start), self.shape, self.strides)

    def bounds(self) -> tuple[int, int]:
        """The least and the greatest, apart from the terms."""
        spans = [step * (size - 1) for size, step in zip(self.shape, self.strides, strict=True)]
        return self.start + sum(x for x in spans if x < 0), self.start + sum(x for x in spans if x > 0)

    def lies_in(self, low: float, high: float) -> bool:
        return not self.terms and low <= self.bounds()[0] and self.bounds()[1] <= high

    def tidied(self) -> Places:
        strides = [0 if size == 1 else step for size, step in zip(self.shape, self.strides, strict=True)]
        return self._replace(strides=tuple(strides))

    def times(self, factor: int) -> Places:
        terms = tuple([(term, weight * factor) for term, weight in self.terms])
        return Places(terms, self.start * factor, self.shape, tuple([x * factor for x in self.strides]))

    def plus(self, other: Places) -> Places:
        """They broadcast."""
        terms, shape = Counter[Hashable](dict(self.terms)), broadcast_shapes(self.shape, other.shape)
        terms.update(dict(other.terms))
        first, second = ((0,) * (len(shape) - len(x.shape)) + x.tidied().strides for x in (self, other))
        strides = tuple([a + b for a, b in zip(first, second, strict=True)])
        return Places(tuple(terms.items()), self.start + other.start, shape, strides)

    def viewed(self, node: Node) -> Places | None:
        """After a slice, a transpose or a reshape. None for a reshape that needs a copy."""
        shape, start = node.outputs[0].shape, 0
        if node.op.is_(getitem_op):
            start, strides = sliced_window(node.attributes["index"], self.strides)
        elif node.op.is_(transpose_op):
            strides = tuple([self.strides[axis] for axis in node.attributes["axes"]])
        elif has_sizes((self.shape, self.strides)):
            return None
        else:
            try:
                strides = (
                    as_strided(np.empty(1, bool), self.shape, self.strides).reshape(shape, copy=False).strides
                )
            except ValueError:
                return None
        return Places(self.terms, self.start + start, shape, strides).tidied()

    def may_repeat(self) -> bool:
        """It may say so of places that do not."""
        reach = 0
        for step, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and step <= reach:
                return True
            reach += step * (size - 1)
        return False

    def as_slices(self, shape: Shape) -> Slices | None:
        """The same elements of an array of this shape, if slices with a step of 1 pick them in this order."""
        if self.terms or 1 in self.shape:
            return None
        sizes, found = list(zip(self.shape, self.strides, strict=True)), list[int | slice | None]()
        rest = self.start
        for size, step in zip(shape, flat_strides(shape), strict=True):
            first, rest = divmod(rest, step) if step and rest >= step else (0, rest)
            if sizes and sizes[0][1] == step and first + sizes[0][0] <= size:
                found.append(slice(first, first + sizes.pop(0)[0], 1))
            else:
                found.append(first)
        return None if sizes else tuple(found)
