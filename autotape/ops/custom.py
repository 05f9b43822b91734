"""The op that carries a hand-written backward function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from autotape.core.op import Attributes, Case, Family, Op, Result
from autotape.core.tensor import Array, Tensor
from autotape.core.tree import tree_map
from autotape.ops.batching import Batch
from autotape.ops.declare import primitive


@dataclass(frozen=True, eq=False, repr=False)
class CustomRule:
    """From the upstreams, and which gradients are wanted, to the gradients of all inputs."""

    function: Callable[[Any, Sequence[bool]], Sequence[Any]]
    title: str = "backward"
    is_exact: bool = False  # as opposed to a surrogate, whose transpose would be something else
    # For a rule that runs ops again and sweeps over them: the size of their largest operand, and their
    # worst `Singularity`.
    widest: int = 0
    singularity: int | None = None
    rerun: Callable[[], Sequence[Tensor]] | None = (
        None  # those ops alone, from the op's inputs to its results
    )

    def __call__(self, upstreams: Any, wanted: Sequence[bool]) -> Sequence[Any]:
        return self.function(upstreams, wanted)

    def __repr__(self) -> str:
        return self.title


def _batch_custom(batch: Batch, op: Op, *inputs: Tensor, count: int, backward: CustomRule) -> Result:
    marks = [position < count or batch.holds(x) for position, x in enumerate(inputs)]

    def for_batch(upstreams: Any, wanted: Sequence[bool]) -> list[Any]:
        parts = batch.call(backward, tree_map(batch.example, tuple(upstreams)), wanted)
        return [
            tree_map(batch.whole if marked else lambda x: batch.whole(x).sum(0), part)
            for part, marked in zip(parts, marks, strict=True)
        ]

    rerun = backward.rerun
    batched = replace(
        backward, function=for_batch, rerun=rerun and (lambda: [*map(batch.whole, batch.call(rerun))])
    )
    return batch.run(op, batch.wholes(inputs, marks), count=count, backward=batched)


@primitive(
    "custom_gradient",
    Family.OPAQUE,
    selects=True,
    moves_values=True,
    holomorphic=False,
    shape_rule=lambda *inputs, count, backward: list(inputs[:count]),
    placement_rule=lambda marks, count, backward: marks[:count],
    batching_rule=_batch_custom,
    cases=[Case((2,), (3,), count=2, backward=CustomRule(lambda upstreams, wanted: upstreams))],
)
def custom_op(*inputs: Array, count: int, backward: CustomRule) -> tuple[Array, ...]:
    """The first `count` inputs, whose gradients go to `backward`."""
    return inputs[:count]


def custom_rule(op: Op, attributes: Attributes) -> CustomRule | None:
    return attributes["backward"] if op.original is custom_op.op else None
