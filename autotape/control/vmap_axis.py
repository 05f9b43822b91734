"""The link of the chain that turns ops on one example into ops on a batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autotape.control.scan import scan_with
from autotape.core.dispatch import active, beneath, example_number, interpreting, is_tracing, run
from autotape.core.interpreter import ExampleLink, GuardLink, Interpreter, Reader, VariableLink
from autotape.core.layout import gives_c_order
from autotape.core.op import Attributes, Family, Inputs, Op, Result
from autotape.core.origins import pass_origin_on
from autotape.core.placement import Placement, broadcast_over, trailing_shape
from autotape.core.tensor import Array, Placeholder, Tensor, arrays_in, next_id, wrap
from autotape.core.variable import Position
from autotape.errors import TraceError, user_line
from autotape.graph.marks import chosen
from autotape.ops.batching import Batch, along_next_axis
from autotape.ops.numpy.creation import element_numbers
from autotape.ops.numpy.shapes import broadcast_to, stack


class Batched(Placeholder):
    """One example's view of `whole`, whose first axis is the batch."""

    __slots__ = ("batch", "dtype", "shape", "whole")

    def __init__(self, whole: Tensor, batch: VmapAxis) -> None:
        whole = broadcast_over(whole, batch.placement)
        self.whole, self.batch, self.dtype = wrap(whole._data, whole._id), batch, whole._data.dtype
        self.shape = whole.shape[1:] if batch.placement else trailing_shape(whole.shape, whole.shape[1:])

    def refusal(self, action: str) -> Exception:
        if not self.batch.depth:
            return TraceError(
                f"a batched tensor escaped from vmap and was used at {user_line()}. Return it from the "
                "function, in place of storing it in a list, an attribute or a global."
            )
        return TraceError(
            f"{action} at {user_line()} needs the values of one example, but vmap runs all examples at once. "
            "Write at.function(at.vmap(f)), which takes `if`, `while` and boolean masks as they are. Or use "
            "at.where, at.cond and at.while_loop, and at.define_op for code that needs arrays."
        )

    def arrays(self) -> list[Array]:
        return arrays_in(self.whole._data)

    def __repr__(self) -> str:
        return f"batch of {self.batch.size}: {self.whole}"


class VmapAxis(Batch):
    def __init__(self, size: int, draws_differ: bool = True, placement: Placement | None = None) -> None:
        self.size, self.draws_differ, self.placement = size, draws_differ, placement
        self.may_split_examples = False  # over the parts, if it does not run along the axis of their shards
        self.depth = 0  # how many of its links are in chains

    def holds(self, tensor: Tensor) -> bool:
        return type(tensor._data) is Batched and tensor._data.batch is self

    def example(self, whole: Tensor) -> Tensor:
        return wrap(Batched(whole, self))

    def whole(self, tensor: Tensor) -> Tensor:
        if self.holds(tensor):
            return tensor._data.whole
        return broadcast_to(broadcast_over(tensor, self.placement), (self.size, *tensor.shape))

    def another(self) -> Batch:
        return VmapAxis(self.size, placement=self.placement)

    def call(self, function: Callable[..., Any], *args: object) -> Any:
        self.depth += 1
        try:
            with interpreting(_Batcher(active(), self)):
                return function(*args)
        finally:
            self.depth -= 1


class _Batcher(VariableLink, GuardLink, ExampleLink):
    __slots__ = ("_positions", "batch", "first_id")

    def __init__(self, below: Interpreter, batch: VmapAxis) -> None:
        super().__init__(below)
        self.batch, self.first_id = batch, next_id()
        # By a generator's Position: what it holds below, which is the furthest, and where each example is.
        self._positions: dict[int, tuple[object, Tensor]] = {}

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        batch = self.batch
        if not any(map(batch.holds, inputs)):
            return self.below.apply(op, inputs, attributes)
        with interpreting(beneath(self)):
            result = op.batching_rule(batch, op, *inputs, **attributes) if op.batching_rule else None
            if result is None:
                result = _by_family(batch, op, inputs, attributes)
        if type(result) is Tensor and batch.holds(result):
            result._data.in_c_order = gives_c_order(op, inputs)
            pass_origin_on(inputs, result)
        return result

    def assign(self, variable: Tensor, value: Tensor) -> None:
        below = self.below.nearest(VariableLink)
        if self.batch.holds(value) and isinstance(variable, Position):
            with interpreting(beneath(self)):
                below.assign(variable, self.batch.whole(value).max(0, initial=0))
            self._positions[variable._id] = below.read_for_update(variable)._data, value
            return
        if self.batch.holds(value):
            raise TraceError(
                f"under vmap, {variable._title()} cannot take a value that differs between examples "  # type: ignore[attr-defined]
                f"({user_line()}). Return the value, reduce it, and assign it outside."
            )
        below.assign(variable, value)

    def read_for_update(self, variable: Tensor) -> Tensor:
        return _of_example(self._positions, variable, super().read_for_update(variable))

    def freeze(self) -> Reader:
        positions, read = dict(self._positions), super().freeze()
        return lambda variable: _of_example(positions, variable, read(variable))

    def release(self, tensor: Tensor, action: str, on_purpose: bool) -> None:
        self.below.nearest(GuardLink).release(
            tensor._data.whole if self.batch.holds(tensor) else tensor, action, on_purpose
        )

    def check_write(self, tensor: Tensor) -> None:
        if tensor._id < self.first_id and not self.batch.holds(tensor):
            raise TraceError(
                f"under vmap, a tensor that all examples share cannot be written into ({user_line()}). "
                "Write into a copy, and return that."
            )
        self.below.nearest(GuardLink).check_write(tensor)

    def example_number(self) -> tuple[Any, int]:
        (outer, count), batch = example_number(self.below), self.batch
        if not batch.draws_differ:
            return outer, count
        with interpreting(beneath(self)):
            numbers, total = element_numbers((batch.size,), batch.placement)
        return outer * total + batch.example(numbers), count * total


def _of_example(positions: dict[int, tuple[object, Tensor]], variable: Tensor, shared: Tensor) -> Tensor:
    furthest, own = positions.get(variable._id, (None, shared))
    return own if furthest is shared._data else shared


def _by_family(batch: Batch, op: Op, inputs: Inputs, attributes: Attributes) -> Result:
    if op.family is Family.ELEMENTWISE:
        rank = max([len(x._data.shape) for x in inputs])
        return batch.run(op, [batch.aligned(x, rank) for x in inputs], **attributes)
    if op.family in (Family.REDUCTION, Family.ALONG_AXIS):
        return along_next_axis(batch, op, *inputs, **attributes)
    if op.family is Family.STACKED:
        return batch.run_on_wholes(op, inputs, **attributes)
    return _one_by_one(batch, op, inputs, attributes)


def _one_by_one(batch: Batch, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
    marks, several = list(map(batch.holds, inputs)), []
    wholes = chosen(batch.wholes(inputs, marks), marks)

    def step(*rows: Tensor) -> Any:
        given = iter(rows)
        result = run(
            op,
            tuple([next(given) if marked else x for x, marked in zip(inputs, marks, strict=True)]),
            attributes,
        )
        several.append(type(result) is tuple)
        return result if several[0] else (result,)

    if is_tracing() or batch.placement or not batch.size:
        results = scan_with(step, (), wholes, batch.size)[1]
    else:
        results = list(map(stack, zip(*[step(*rows) for rows in zip(*wholes, strict=True)], strict=True)))
    return tuple(map(batch.example, results)) if several[0] else batch.example(results[0])
