"""The steps of one `for` or `while`, with its jumps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import CellType
from typing import Any

from autotape.core.tensor import Tensor, WeakTensor
from autotape.frontend.flow.branches import branch
from autotape.frontend.rewriting.statements import BREAK, CONTINUE, JUMP, RETURN
from autotape.frontend.state.places import CellPlace, cells_of
from autotape.frontend.state.session import current
from autotape.graph.ir import Node
from autotape.graph.tracer import Tracer
from autotape.ops.numpy.elementwise import where


class Loop:
    """The steps of one loop. `going` says whether another is due, and `position` counts them."""

    def __init__(
        self,
        blocks: Sequence[Any],
        exit_kind: int,
        jump: Any,
        run: Callable[[Any], None],
        test: Callable[[Any], Any],
    ) -> None:
        self.session, self.run, self.test, self.exit_kind = current(), run, test, exit_kind
        self.jump = cells_of(jump)[0] if jump else CellPlace(CellType(0), JUMP)
        self.position, self.going = (
            CellPlace(CellType(0), "the step"),
            CellPlace(CellType(True), "the condition"),
        )
        self.cells = list(
            {cell.key: cell for cell in (self.position, self.going, self.jump, *cells_of(*blocks))}.values()
        )
        self.count: int | None = None  # at most, if that is known
        self.may_break = False
        self._seen: int | None = None
        self._size = 0

    def step(self) -> None:
        self.run(self.position.get())
        jump, position = self.jump.get(), self.position.get() + 1
        self.position.set(position)
        self.jump.set(jump := _without(jump, CONTINUE) if self.exit_kind else 0)
        stays = _is_zero(jump)
        if self.count is not None:  # its test has no effects
            self.going.set(stays & self.test(position) if stays is not True else self.test(position))
        else:
            self.going.set(branch(stays, lambda: self.test(position), lambda: False, self.cells))
        self.may_break |= stays is not True

    def guarded_step(self) -> None:
        """For a loop of known length that may have been left already."""
        position = self.position.get()
        branch(_is_zero(self.jump.get()), self.step, lambda: None, self.cells)
        self.position.set(position + 1)

    def finish(self, otherwise: Callable[[], None] | None) -> None:
        jump = self.jump.get()
        self.jump.set(_without(jump, BREAK) if self.exit_kind == RETURN else 0)
        if otherwise:
            branch(_is_zero(jump), otherwise, lambda: None, self.cells)

    def nodes(self) -> int:
        """How many have been traced since the loop began, also inside the graphs of others."""
        tracer = self.session.tracer()
        nodes = tracer.nodes if isinstance(tracer, Tracer) else []
        self._size += size_of(nodes[len(nodes) if self._seen is None else self._seen :], 1)
        self._seen = len(nodes)
        return self._size


def size_of(nodes: Sequence[Node], weight: int) -> int:
    """With the nodes inside loops and branches `weight` times."""
    return sum(
        1
        + sum(
            size_of(item.graph().nodes, weight) * (1 if item.is_inline else weight) for item in node.inner()
        )
        for node in nodes
    )


def _without(jump: Any, kind: int) -> Any:
    return (
        WeakTensor.of(where(jump == kind, 0, jump))
        if isinstance(jump, Tensor)
        else 0
        if jump == kind
        else jump
    )


def _is_zero(jump: Any) -> Any:
    return jump == 0
