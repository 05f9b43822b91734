"""The link of the chain that turns ops on one example into ops on a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autotape.core.collectives import replicated
from autotape.core.dispatch import Inputs, Interpreter, active, interpreting
from autotape.core.layout import gives_c_order
from autotape.core.origins import pass_origin_on
from autotape.core.registry import Attributes, Family, Op
from autotape.core.replicas import numbered
from autotape.core.sizes import like
from autotape.core.tensor import Placeholder, Tensor, next_id, wrap
from autotape.errors import TraceError, user_line
from autotape.ops.shapes import broadcast_to

# By op name or family: from (batch, op, inputs, attributes) to results, all as one example sees them.
RULES: dict[str | Family | None, Callable[..., Any]] = {}


class Batched(Placeholder):
    """One example's view of `whole`, whose first axis is the batch."""

    __slots__ = ("batch", "dtype", "shape", "whole")

    def __init__(self, whole: Tensor, batch: Batch) -> None:
        whole = replicated(whole, batch.replicas)
        self.whole, self.batch, self.dtype = wrap(whole._data, whole._id), batch, whole._data.dtype
        self.shape = whole.shape[1:] if batch.replicas else like(whole.shape, whole.shape[1:])

    def refusal(self, action: str) -> Exception:
        if not self.batch.depth:
            return TraceError(
                f"a batched tensor escaped from vmap and was used at {user_line()}. Return it from the "
                "function, in place of storing it in a list, an attribute or a global."
            )
        return TraceError(
            f"{action} at {user_line()} needs the values of one example, but vmap runs all examples at once. "
            "Use at.where or at.cond in place of `if` and of boolean masks, at.while_loop for loops, and "
            "at.define_op for code that needs arrays."
        )

    def __repr__(self) -> str:
        return f"batch of {self.batch.size}: {self.whole}"


class Batch:
    """The axis that one vmap runs over.

    If it is spread over `replicas`, each example lives on one of them, and so looks like an ordinary tensor.
    """

    def __init__(self, size: int, draws_differ: bool = True, replicas: Any = None) -> None:
        self.size, self.draws_differ, self.replicas = size, draws_differ, replicas
        self.may_split_examples = False  # over replicas, if it does not run along the axis of their shards
        self.depth = 0  # how many of its links are in chains

    def holds(self, tensor: Tensor) -> bool:
        return type(tensor._data) is Batched and tensor._data.batch is self

    def example(self, whole: Tensor) -> Tensor:
        return wrap(Batched(whole, self))

    def examples(self, tensors: Sequence[Tensor], marks: Sequence[bool]) -> list[Tensor]:
        return [
            self.example(tensor) if marked else tensor for tensor, marked in zip(tensors, marks, strict=True)
        ]

    def whole(self, tensor: Tensor) -> Tensor:
        """With the batch as first axis, along which what all examples share is broadcast."""
        if self.holds(tensor):
            return tensor._data.whole
        return broadcast_to(replicated(tensor, self.replicas), (self.size, *tensor.shape))

    def wholes(self, tensors: Sequence[Tensor], marks: Sequence[bool]) -> list[Tensor]:
        return [
            self.whole(tensor) if marked else tensor for tensor, marked in zip(tensors, marks, strict=True)
        ]

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.depth += 1
        try:
            with interpreting(_Batcher(active(), self)):
                return function(*args, **kwargs)
        finally:
            self.depth -= 1


class _Batcher(Interpreter):
    __slots__ = ("batch", "first_id")

    def __init__(self, below: Interpreter, batch: Batch) -> None:
        super().__init__(below)
        self.batch, self.first_id = batch, next_id()

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        batch = self.batch
        if not any(map(batch.holds, inputs)):
            return self.below.apply(op, inputs, attributes)
        rule = (None if op.body else RULES.get(op.name)) or RULES.get(op.family) or RULES[None]
        with interpreting(self.beneath()):
            result = rule(batch, op, inputs, attributes)
        if type(result) is Tensor and batch.holds(result):
            result._data.in_c_order = gives_c_order(op, inputs, attributes)
            pass_origin_on(inputs, result)
        return result

    def assign(self, variable: Tensor, value: Tensor) -> None:
        if self.batch.holds(value):
            raise TraceError(
                f"under vmap, {variable._title()} cannot take a value that differs between examples "  # type: ignore[attr-defined]
                f"({user_line()}). Return the value, reduce it, and assign it outside. If this is a random "
                "draw in a cond or while_loop whose condition differs between examples, draw before it."
            )
        self.below.assign(variable, value)

    def release(self, tensor: Tensor, action: str, on_purpose: bool) -> None:
        self.below.release(tensor._data.whole if self.batch.holds(tensor) else tensor, action, on_purpose)

    def check_write(self, tensor: Tensor) -> None:
        if tensor._id < self.first_id and not self.batch.holds(tensor):
            raise TraceError(
                f"under vmap, a tensor that all examples share cannot be written into ({user_line()}). "
                "Write into a copy, and return that."
            )
        self.below.check_write(tensor)

    def example_number(self) -> tuple[Any, int]:
        (outer, count), batch = self.below.example_number(), self.batch
        if not batch.draws_differ:
            return outer, count
        with interpreting(self.beneath()):
            numbers, total = numbered((batch.size,), batch.replicas)
        return outer * total + batch.example(numbers), count * total
