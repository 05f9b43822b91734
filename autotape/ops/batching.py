"""What an op's batching rule works with.

A rule takes the batch, the op, and its inputs and attributes as one example sees them, and gives results of
the same kind. With no rule, or if that gives None, the op's family decides.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from autotape.core.dispatch import run
from autotape.core.op import Op, Result
from autotape.core.placement import Placement
from autotape.core.tensor import Shape, Tensor

T = TypeVar("T")


class Batch(abc.ABC):
    """The axis that one vmap runs over.

    If it has a placement, each example lives on one of the parts, and so looks like an ordinary tensor.
    """

    size: int
    placement: Placement | None

    @abc.abstractmethod
    def holds(self, tensor: Tensor) -> bool:
        """Whether the tensor differs between the examples."""

    @abc.abstractmethod
    def example(self, whole: Tensor) -> Tensor:
        """One example's view of a tensor whose first axis is the batch."""

    @abc.abstractmethod
    def whole(self, tensor: Tensor) -> Tensor:
        """The tensor with the batch as its first axis. One that all examples share is broadcast."""

    @abc.abstractmethod
    def call(self, function: Callable[..., T], *args: object) -> T:
        """Runs code that was written for one example."""

    @abc.abstractmethod
    def another(self) -> Batch:
        """A new batch of the same size and placement, which holds none of this one's tensors."""

    def examples(self, tensors: Sequence[Tensor], marks: Sequence[bool]) -> list[Tensor]:
        return [self.example(x) if marked else x for x, marked in zip(tensors, marks, strict=True)]

    def wholes(self, tensors: Sequence[Tensor], marks: Sequence[bool]) -> list[Tensor]:
        return [self.whole(x) if marked else x for x, marked in zip(tensors, marks, strict=True)]

    def aligned(self, x: Tensor, rank: int) -> Tensor:
        """Ready to broadcast against a batch of examples of this rank."""
        if not self.holds(x):
            return x
        whole = self.whole(x)
        return whole if x.ndim == rank else whole.reshape((self.size, *[1] * (rank - x.ndim), *x.shape))

    def run(self, op: Op, inputs: Iterable[Tensor], /, **attributes: object) -> Result:
        """The op on inputs that give its results a first axis for the batch."""
        result = run(op, tuple(inputs), attributes)
        return tuple(map(self.example, result)) if type(result) is tuple else self.example(result)

    def run_on_wholes(self, op: Op, inputs: Iterable[Tensor], /, **attributes: object) -> Result:
        return self.run(op, map(self.whole, inputs), **attributes)


def along_next_axis(batch: Batch, op: Op, *inputs: Tensor, axis: int | Shape, **attributes: object) -> Result:
    """The rule of an op whose only attribute that speaks of axes is `axis`."""
    shifted = axis + 1 if isinstance(axis, int) else tuple([i + 1 for i in axis])
    return batch.run_on_wholes(op, inputs, axis=shifted, **attributes)
