"""Arrays with sizes that are traced, such as `a[i, :j]`: their views, and the loops that read and write them.

A traced size has an upper bound, but work follows the size itself: a span is a formula for its elements, and
whatever needs them all is a loop over its traced axes. Other axes stay whole, and so use vectors.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from autotape.control.cond import cond_with
from autotape.control.staging import Tensors, trace
from autotape.control.while_loop import staged_while_loop
from autotape.core.convert import cast, number_like, operand, snapshot
from autotape.core.dispatch import active, run
from autotape.core.tensor import Shape, Tensor, WeakTensor, wrap
from autotape.core.views import overwrite
from autotape.errors import OutOfRangeError
from autotape.frontend.operations.stand_ins import ArrayStandIn
from autotape.frontend.state.kinds import expect, is_traced
from autotape.frontend.state.session import current
from autotape.frontend.state.stores import needs_values
from autotape.graph.ir import specs_of
from autotape.graph.tracer import Tracer
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.elementwise import maximum, minimum, where
from autotape.ops.numpy.shapes import broadcast_to
from autotape.ops.numpy.windows import CHECKED_INDEX, add_window, flat_strides, window, with_window

Size = Tensor | int
Position = Sequence[Tensor | None]  # along each axis; None for those of known size
Memo = dict[object, Tensor]  # of one step, so that a span that is used twice is computed once
Formula = Callable[[Position, Memo], Tensor]  # its result has size 1 along the traced axes
_INTEGER = np.dtype(np.int64)
_LEAST_BUFFER, _BUFFER_GROWTH = 64, 16


class Storage(NamedTuple):
    """Where a span lies in a tensor, as a window does."""

    tensor: Tensor
    offset: Size
    strides: Shape
    is_copy: bool = False  # and so no write may go into it

    def start(self, position: Position) -> Tensor:
        terms = [
            k if step == 1 else k * step
            for k, step in zip(position, self.strides, strict=True)
            if k is not None
        ]
        return operand(sum(terms, self.offset))


def repeated(sizes: Sequence[Size], step: Callable[[Position, Tensors], Tensors], state: Tensors) -> Tensors:
    """Nested loops over the traced sizes."""

    def nest(position: Position, state: Tensors) -> Tensors:
        if len(position) == len(sizes):
            return step(position, state)
        if type(size := sizes[len(position)]) is int:
            return nest([*position, None], state)
        start = [wrap(np.array(0)), *map(operand, state)]
        test = trace(lambda k, *_: [k < size], specs_of(start), Tracer("a loop over a slice"))
        body = trace(
            lambda k, *x: [k + 1, *nest([*position, k], x)], specs_of(start), Tracer("a loop over a slice")
        )
        return staged_while_loop(test, body, start)[1:]

    return nest([], state)


class Span(ArrayStandIn):
    """It has a `storage`, or else a formula, which reads the tensors in `roots` as they were when it was
    made.
    """

    description = "a slice whose length is traced"

    def __init__(
        self,
        sizes: Sequence[Size],
        bounds: Shape,
        dtype: np.dtype[Any],
        source: Storage | Formula,
        roots: frozenset[int] = frozenset(),
    ) -> None:
        self.sizes, self.bounds, self.dtype, self.ndim = tuple(sizes), tuple(bounds), dtype, len(sizes)
        self._source, self._roots, self._maker = source, roots, active()

    @classmethod
    def of(cls, x: Tensor) -> Self:
        return cls(x.shape, x.shape, x.dtype, Storage(x, 0, flat_strides(x.shape)))

    def refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise needs_values(operand(sum(self.sizes)), "This use of a slice whose length varies")

    @property
    def count(self) -> Size:
        return self.shape[0]

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple([WeakTensor.of(x) if isinstance(x, Tensor) else x for x in self.sizes])

    @property
    def is_view(self) -> bool:
        return isinstance(self._source, Storage)

    @property
    def whole_sizes(self) -> Shape:
        """The shape of what its formula gives."""
        return tuple([x if type(x) is int else 1 for x in self.sizes])

    def formula(self) -> tuple[Formula, frozenset[int]]:
        """For the values that it has now, with the id() of the tensors that it reads."""
        source, shape = self._source, self.whole_sizes
        if isinstance(source, Storage):
            now = snapshot(source.tensor)
            roots = frozenset([id(current().root_of(source.tensor))])
            return lambda position, _: window(now, source.start(position), shape, source.strides), roots

        def remembered(position: Position, memo: Memo) -> Tensor:
            if (own := (source, *map(id, position))) not in memo:
                memo[own] = source(position, memo)
            return memo[own]

        return remembered, self._roots

    def storage(self) -> Storage:
        """A formula is computed into a buffer. In a deeper loop or branch, that serves only for reading."""
        if isinstance(source := self._source, Storage):
            return source
        stored = self._buffered(self.bounds)._replace(is_copy=active() is not self._maker)
        self._source = source if stored.is_copy else stored
        return stored

    def _buffered(self, bounds: Shape) -> Storage:
        stored, (formula, _) = Storage(zeros(bounds, self.dtype), 0, flat_strides(bounds)), self.formula()

        def fill(position: Position, state: Tensors) -> Tensors:
            return [
                with_window(state[0], formula(position, {}), stored.start(position), stored.strides, False)
            ]

        return stored._replace(tensor=repeated(self.sizes, fill, [stored.tensor])[0])

    def viewed(self, axes: Sequence[int | None]) -> Self:
        """With these of its axes. None adds one."""
        stored = self.storage()
        sizes = [1 if axis is None else self.sizes[axis] for axis in axes]
        bounds = tuple([1 if axis is None else self.bounds[axis] for axis in axes])
        strides = tuple([0 if axis is None else stored.strides[axis] for axis in axes])
        return type(self)(sizes, bounds, self.dtype, stored._replace(strides=strides))

    def sliced(self, parts: Sequence[Any]) -> Any:
        """By integers, slices and new axes. A number, or an array whose shape is known, comes as a tensor."""
        given = sum(item is not None and item is not ... for item in parts)
        if given > self.ndim:
            raise OutOfRangeError(f"too many indices for an array of {self.ndim} dimensions")
        if given == self.ndim == len(parts) and slice not in map(type, parts) and not self.is_view:
            indices = list(map(_checked, parts, self.sizes))
            position = [
                None if type(size) is int else operand(i) for i, size in zip(indices, self.sizes, strict=True)
            ]
            return self.formula()[0](position, {})[
                tuple([i if k is None else 0 for i, k in zip(indices, position, strict=True)])
            ]
        stored, axis, kept = self.storage(), 0, list[tuple[Size, int, int]]()
        offset, rest = stored.offset, [slice(None)] * (self.ndim - given)
        parts = parts if any(item is ... for item in parts) else [*parts, ...]
        for item in itertools.chain(*[rest if item is ... else [item] for item in parts]):
            if item is None:
                kept.append((1, 1, 0))
                continue
            size, bound, stride = self.sizes[axis], self.bounds[axis], stored.strides[axis]
            axis += 1
            if type(item) is slice:
                start, size, step = _resolved(item, size)
                kept.append((size, size if type(size) is int else -(-bound // abs(step)), stride * step))
            else:
                start = _checked(item, size)
            offset = offset if type(start) is int and not start else offset + start * stride
        sizes, bounds, strides = map(tuple, zip(*kept, strict=True)) if kept else ((), (), ())
        return type(self)(sizes, bounds, self.dtype, stored._replace(offset=offset, strides=strides))

    def as_tensor(self) -> Any:
        """Itself, unless all its sizes are known."""
        if any(type(size) is not int for size in self.sizes):
            return self
        return self.formula()[0]([None] * self.ndim, {})

    def aligned(self, sizes: Sequence[Size]) -> tuple[Formula, frozenset[int]]:
        """The formula for it as an operand that is broadcast to these sizes."""
        span, skipped = self, len(sizes) - self.ndim
        own = list(self.sizes)
        for axis, (size, target) in enumerate(zip(self.sizes, sizes[skipped:], strict=True)):
            if size is not target and not (type(size) is int and size == 1):
                expect(size == target, "combines slices of different lengths")
                own[axis] = target
        if list(map(type, own)) != list(map(type, self.sizes)):
            span = type(self)(own, self.bounds, self.dtype, self.storage())
        formula, roots = span.formula()
        picks = [None if type(size) is int else axis for axis, size in enumerate(own, skipped)]
        return lambda position, memo: formula(
            [None if i is None else position[i] for i in picks], memo
        ), roots

    def write(self, value: Any, combine: Callable[[Tensor, Tensor], Tensor] | None = None) -> None:
        """`self[...] = value`, or with `combine`, as by `+=`."""
        stored, shape = self.storage(), self.whole_sizes
        if stored.is_copy:
            self.refuse()

        def put(tensor: Tensor, position: Position, new: Tensor) -> Tensor:
            start = stored.start(position)
            if (
                combine in (operator.add, operator.sub)
                and np.result_type(self.dtype, new.dtype) == self.dtype
            ):
                new = broadcast_to(cast(new, self.dtype), shape)
                return add_window(tensor, new if combine is operator.add else -new, start, stored.strides)
            new = combine(window(tensor, start, shape, stored.strides), new) if combine else new
            return with_window(
                tensor, broadcast_to(cast(new, self.dtype), shape), start, stored.strides, False
            )

        self.write_each(stored.tensor, value, put)

    def write_each(
        self, target: Tensor, value: Any, put: Callable[[Tensor, Position, Tensor], Tensor]
    ) -> None:
        """Changes `target` by `put` at each position of this span, with the value's element there."""
        current().refuse_foreign_write(target)
        if np.ndim(value) > self.ndim:
            self.refuse()
        if isinstance(value, Span) or np.ndim(value):
            span = value if isinstance(value, Span) else type(self).of(operand(value))
            dtype, (formula, roots) = span.dtype, span.aligned(self.sizes)
        else:
            dtype = np.result_type(
                target.dtype,
                number_like(value) if type(value) is WeakTensor else getattr(value, "dtype", value),
            )
            number = snapshot(cast(value, dtype))
            formula, roots = lambda *_: number, frozenset()

        def written(formula: Any) -> Tensors:
            return repeated(self.sizes, lambda k, x: [put(x[0], k, formula(k, {}))], [snapshot(target)])

        def through_buffer(bounds: Shape) -> Tensors:
            whole = type(self)(
                self.sizes, bounds, dtype, lambda *given: broadcast_to(formula(*given), self.whole_sizes)
            )
            return written(whole.viewed(range(self.ndim)).formula()[0])

        def by_length(least: int) -> Tensors:
            """Clearing a buffer must not cost much more than filling it."""
            (axis, *others), bounds = [i for i, x in enumerate(self.sizes) if type(x) is not int], self.bounds
            if others or bounds[axis] <= least * _BUFFER_GROWTH:
                return through_buffer(bounds)
            short = functools.partial(through_buffer, (*bounds[:axis], least, *bounds[axis + 1 :]))
            return cond_with(
                operand(self.sizes[axis] <= least), short, lambda: by_length(least * _BUFFER_GROWTH)
            )

        # A loop that read the old array while it wrote the new one would need a copy of all of it.
        reads_target = id(current().root_of(target)) in roots and any(type(x) is not int for x in self.sizes)
        overwrite(target, (by_length(_LEAST_BUFFER) if reads_target else written(formula))[0])


def _integer(value: Any) -> Size:
    if not is_traced(value):
        return operator.index(value)
    if value.ndim or value.dtype.kind not in "iu":
        raise TypeError("slice indices must be integers or None or have an __index__ method")
    return cast(snapshot(value), _INTEGER)


def _checked(index: Any, size: Size) -> Size:
    index = _integer(index)
    if type(size) is int and type(index) is not int:
        return run(CHECKED_INDEX, (index,), {"size": size, "dtype": _INTEGER})
    expect((index >= -size) & (index < size), "has an index that is out of bounds")
    wrapped = (
        (index + size if index < 0 else index)
        if type(index) is int
        else where(index < 0, index + size, index)
    )
    # What is made of it may be computed before the check is.
    return wrapped if type(wrapped) is type(size) is int else maximum(minimum(wrapped, size - 1), 0)


def _resolved(item: slice, size: Size) -> tuple[Size, Size, int]:
    """The start, the length and the step, as Python works them out."""
    step = 1 if item.step is None else operator.index(item.step)
    start, stop = (None if x is None else _integer(x) for x in (item.start, item.stop))
    if Tensor not in (type(start), type(stop), type(size)) or not step:
        positions = range(size if step else 0)[slice(start, stop, step)]
        return positions.start if positions else 0, len(positions), step
    if start is stop is None and step == 1:
        return 0, size, 1
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def limited(x: Size | None, default: Size) -> Size:
        if x is None or (type(x) is int and x == 0 and step > 0):
            return default if x is None else 0
        return minimum(maximum(where(x < 0, x + size, x), low), high)

    start, stop = (
        (limited(start, low), limited(stop, high)) if step > 0 else (limited(start, high), limited(stop, low))
    )
    span = stop - start if step > 0 else start - stop
    length = maximum(span if abs(step) == 1 else (span + (abs(step) - 1)) // abs(step), 0)
    return start, length if is_traced(length) else int(length), step
