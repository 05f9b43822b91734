"""`at.GradientTape`: a tape that can also explain itself, draw itself, and give Jacobians."""

import math
from typing import Any

from autotape.core.tensor import Tensor
from autotape.core.tree import flatten
from autotape.diagnosis.explain import explain, why_missing
from autotape.diagnosis.history import History, kept_bytes
from autotape.diagnosis.pictures import draw_tape, svg
from autotape.errors import GradientError
from autotape.tape.paths import leading_to, reached_from
from autotape.tape.query import Query
from autotape.tape.record import Entries
from autotape.tape.tape import Tape, Unconnected
from autotape.transforms.jacobian import tape_batch_jacobian, tape_jacobian


class GradientTape(Tape):
    """Records the ops on watched tensors inside a `with` block, and differentiates them afterwards.

    A tape gives one gradient unless it is `persistent`. It watches the trainable Variables that the
    block uses, unless `watch_accessed_variables` is false.
    """

    _outline: tuple[Entries, set[int]] | None = (
        None  # what is left of the record once the gradient has used it
    )

    def reset(self) -> None:
        """Forget all that was watched and recorded, as if the tape were new."""
        super().reset()
        self._outline = None

    def jacobian(self, target: Any, sources: Any, unconnected_gradients: Unconnected = "auto") -> Any:
        """The derivative of each element of `target` by each of `sources`. The target's axes come first."""
        return tape_jacobian(self, target, sources, unconnected_gradients)

    def batch_jacobian(
        self, target: Tensor, source: Tensor, unconnected_gradients: Unconnected = "auto"
    ) -> Any:
        """The Jacobian of `target[i]` by `source[i]`, for each `i`. The examples must be independent."""
        return tape_batch_jacobian(self, target, source, unconnected_gradients)

    def explain(self, target: Any, source: Any) -> str:
        """In plain words, how the gradient flows from `target` to `source`, or where it stops.

        It works before and after `gradient`, and does not use the tape up. A tree of sources gets a
        paragraph for each.
        """
        return explain(self._history(), target, source)

    def draw(self, most_ops: int = 80) -> Any:
        """A `graphviz.Digraph` of the recorded ops. The middle of more than `most_ops` is left out."""
        return draw_tape(self._history(), most_ops)

    def _repr_svg_(self) -> str | None:
        return svg(self.draw)

    def _history(self) -> History:
        record = self._record
        closed_at = math.inf if record.is_open else self._closed_at
        entries, tracked = self._outline or (record.entries, record.tracked)
        return History(record, entries, tracked, self._opened_at, closed_at)

    def __repr__(self) -> str:
        record = self._record
        state = "spent" if self._spent else "open" if record.is_open else "closed"
        names = [repr(v.name) for v in self.watched_variables() if v.name is not None]
        listed = f" ({', '.join(names[:6])}{', ...' * (len(names) > 6)})" if names else ""
        ops, kept = len(self._history().entries), sum(kept_bytes(record).values())
        state += ", persistent" * self._persistent
        return (
            f"<GradientTape, {state}: {len(record.watched)} watched{listed}, {ops} ops, {kept:,} bytes kept>"
        )

    def _step_aside(self) -> Any:
        if not self._persistent:
            self._outline = self._record.entries.outline(), self._record.tracked
        return super()._step_aside()

    def _check_paths(self, query: Query, mode: str) -> None:
        """Also raises if a gradient is unexpectedly missing, and says why."""
        super()._check_paths(query, mode)
        if mode in ("zero", "none") or (mode == "auto" and query.is_usual(self._record.tracked)):
            return
        record, targets, ids = self._record, [y._id for y in query.outputs], [x._id for x in query.sources]

        def why(position: int) -> str:
            return why_missing(
                self._history(), query.outputs or flatten(query.target)[0], query.sources[position]
            )

        if not query.watched.issuperset(ids):
            position = next(i for i, source in enumerate(ids) if source not in query.watched)
            raise query.failure(position, why(position))
        if mode == "error":
            used = leading_to(record.entries, targets)
            for position, source in enumerate(ids):
                if source not in used:
                    unused = "the target does not depend on it, and unconnected_gradients='error'"
                    raise query.failure(position, f"{unused}: {why(position)}")
        elif (
            ids
            and (record.tracked if query.relevant is None else query.relevant).isdisjoint(targets)
            and reached_from(record.entries, ids, through_flat_ops=True).isdisjoint(targets)
        ):
            raise GradientError(
                f"the target does not depend on any of the sources. There is {query.failure(0, why(0))} "
                "If a zero gradient is what you expect, pass unconnected_gradients='zero'."
            )
