"""The tape: opening and closing it, and the way from its record into the sweep."""

import functools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.dispatch import (
    ACTIVE,
    LISTENERS,
    active,
    interpreting,
    report_derivatives,
    run,
    unobserved,
    untransformed,
)
from autotape.core.origins import Origin, set_origin
from autotape.core.tensor import Shape, Tensor, next_id, wrap
from autotape.core.tree import Structure, flatten
from autotape.core.variable import Variable
from autotape.errors import ArgumentError, GradientError
from autotape.graph.ir import has_collective, widest_inside
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.elementwise import copy_op
from autotape.sizes.shapes import upper_bound
from autotape.tape.backward import Upstream, as_seed, backward, is_plain
from autotape.tape.branches import needed_anyway
from autotape.tape.paths import find_gap, leading_to, reached_from
from autotape.tape.query import Query, require_tensors, target_leaves, targets_and_upstreams
from autotape.tape.record import MISSED_FORWARD, OWN_GRADIENT, PAUSED, Entries, Record
from autotape.tape.recorder import Recorder
from autotape.tape.rules import HALF
from autotape.tape.sweep import Sweep

Unconnected = Literal["auto", "zero", "none", "error"]
Pullback = Callable[[Sequence[Tensor | None]], list[Tensor | None]]


class Workload(NamedTuple):
    """What a tape can tell of its backward pass."""

    widest: int  # the size of the largest gradient
    has_collective: bool


class _Exit:
    """A tape's `__exit__`, which closes the tape even if Ctrl-C strikes before its first line.

    A `with` statement fetches it before the block, and drops it afterwards whatever happens.
    """

    def __get__(self, tape: "Tape | None", owner: "type[Tape]") -> Callable[..., None]:
        if tape is None:
            return owner._close
        method = functools.partial(tape._close)
        if not tape._record.is_open:
            tape._unclosed = weakref.ref(method, tape._close_if_entered)
        return method


class Tape:
    """Records and differentiates. Transforms use it as it is, and `at.GradientTape` adds to it."""

    _is_inner = False

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent = persistent
        self._record = Record(watch_accessed_variables)
        self._enclosing: frozenset[int] = frozenset()
        self._entered = False
        self._spent = False
        self._opened_at = self._closed_at = 0
        self._unclosed: object = None  # see _Exit

    def __enter__(self) -> Self:
        record = self._record
        if record.is_open:
            raise GradientError(
                "this tape is already open. Nest a second tape in place of entering it twice."
            )
        if self._spent or (self._entered and not self._persistent):
            raise GradientError(
                "this tape has been used, and cannot be entered again. "
                "Make a new GradientTape for each step, or pass persistent=True."
            )
        if record.lost_count:
            raise GradientError(
                "too many ops ran on this tape's tensors while it was closed for it to be entered again. "
                "Make a new GradientTape, or call reset()."
            )
        self._entered = record.is_open = True
        self._opened_at = self._opened_at or next_id()
        record.listen()
        self._enclosing = active().record_keys
        ACTIVE.set(Recorder(active(), record))
        return self

    __exit__ = _Exit()

    def _close_if_entered(self, _: object) -> None:
        self._unclosed = None
        if self._record.is_open or self._record in active().records:
            self._close()

    def _close(self, *exception: object) -> None:
        record = self._record
        record.is_open, self._closed_at = False, next_id()
        if not self._persistent:
            record.stop_listening()
        # Tapes may close in any order: a closed one lets ops pass until it comes to the top.
        top = active()
        while type(top) is Recorder and not top.record.is_open:
            top = top.below
        ACTIVE.set(top)
        self._unclosed = None

    def watch(self, tree: Any) -> None:
        """Record what is computed from the tensors in `tree` from now on."""
        leaves, structure = flatten(tree)
        require_tensors(leaves, structure, "watch", "the argument")
        record = self._record
        for leaf in leaves:
            if leaf._data.dtype.kind in "fc":
                if leaf._view is not None:
                    fresh = operand(leaf)
                    leaf._data, leaf._id, leaf._view = fresh._data, fresh._id, fresh._view
                record.watch(leaf)
                if isinstance(leaf, Variable):
                    record.variables[leaf._id] = leaf

    def watched_variables(self) -> tuple[Variable, ...]:
        """The Variables that the tape watches, in the order in which it met them."""
        return tuple(self._record.variables.values())  # type: ignore[arg-type]

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        """What is computed inside this block is a constant to the tape."""
        token = PAUSED.set((*PAUSED.get(), self._record))
        self._record.pauses += 1
        try:
            yield
        finally:
            self._record.pauses -= 1
            PAUSED.reset(token)

    def reset(self) -> None:
        """Forget all that was watched and recorded, as if the tape were new."""
        self._record.clear()
        self._record.muted -= self._spent
        self._spent = False
        self._entered = self._record.is_open
        self._opened_at = next_id() if self._entered else 0

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Unconnected = "auto",
    ) -> Any:
        """The gradient of the sum of `target` with respect to each of `sources`, in the same tree.

        `output_gradients` weights the elements of `target`. With `unconnected_gradients="auto"`, it is
        an error if a source was never watched or if the target depends on no source, and other unused
        sources get zeros. With "zero" or "none" they all get that, and with "error" they all raise.
        """
        leaves, structure = flatten(sources)
        targets, upstreams = targets_and_upstreams(target, output_gradients)
        pullback = self._begin(targets, leaves, structure, unconnected_gradients, True, target)
        record = self._record
        surely_used = needed_anyway(record.entries, [y._id for y in targets]) if record.has_branches else None
        token = self._step_aside()
        try:
            gradients, plain = pullback(upstreams), unobserved()
            for position, g in enumerate(gradients):
                source, may_be_unused = leaves[position], g is None
                if g is None:
                    if unconnected_gradients == "none":
                        continue
                    gradients[position] = g = zeros(source.shape, source.dtype)
                elif not plain:  # the sweep may hand one tensor to several sources
                    gradients[position] = g = wrap(g._data) if untransformed() else run(copy_op.op, (g,), {})
                if type(source) is not Tensor and isinstance(source, Variable):
                    may_be_unused |= surely_used is not None and source._id not in surely_used
                    set_origin(g, _origin(source._id, source.name, source._data.shape, may_be_unused))
        finally:
            self._finish(token)
        if LISTENERS:
            self._note_results([*targets, *upstreams], gradients)
        return structure.unflatten(gradients)

    @contextmanager
    def _pullbacks(self, target: Any, sources: Any, mode: str) -> Iterator[Pullback]:
        """Gives a function from the upstreams of the target's leaves to the gradients of the sources' leaves.

        The block counts as one use of the tape.
        """
        pullback = self._begin(target_leaves(target)[0], *flatten(sources), mode, False, target)
        token = self._step_aside()
        try:
            yield pullback
        finally:
            self._finish(token)

    def _begin(
        self,
        outputs: list[Tensor],
        leaves: list[Any],
        structure: Structure,
        mode: str,
        once: bool,
        target: Any,
    ) -> Callable[[Sequence[Upstream | None]], list[Tensor | None]]:
        """Raises before anything is used up. A pullback that is called only `once` frees as it goes."""
        if mode not in ("auto", "zero", "none", "error"):
            raise ArgumentError(f"unconnected_gradients is {mode!r}, not 'auto', 'zero', 'none' or 'error'")
        if self._spent:
            raise GradientError(
                "this tape has given its gradient. Ask for all sources in one call, or pass persistent=True."
            )
        record = self._record
        require_tensors(leaves, structure, "gradient", "sources")
        outputs = self._as_recorded(outputs)
        source_ids = {
            leaf._id for leaf in leaves if leaf._id in record.tracked or self._counts_as_watched(leaf)
        }
        relevant = None if record.watched <= source_ids else reached_from(record.entries, source_ids)
        self._check_paths(Query(target, outputs, leaves, structure, source_ids, relevant), mode)
        for other in active().records:
            if other is not record and id(other) not in self._enclosing and not other.muted:
                unseen = record.tracked - record.watched - other.tracked
                other.note_gap(None, record.watched, tuple(unseen), MISSED_FORWARD)

        def pullback(upstreams: Sequence[Upstream | None]) -> list[Tensor | None]:
            entries = record.entries if once and not self._persistent else Entries(record.entries)
            found = self._sweep(entries, zip(outputs, upstreams, strict=True), source_ids, relevant)
            gradients = []
            for leaf in leaves:
                g = found.get(leaf._id)
                narrows = leaf._data.dtype.char == "e" and g is not None and not self._is_inner
                gradients.append(cast(g, HALF) if narrows else g)
            return gradients

        return pullback

    def _as_recorded(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        return [y if y._view is None else _recut(y, self._record) for y in outputs]

    @np.errstate(all="ignore")
    def _sweep(
        self,
        entries: Entries,
        upstreams: Iterable[tuple[Tensor, Upstream | None]],
        sources: set[int],
        relevant: set[int] | None,
    ) -> dict[int, Any]:
        record = self._record
        seeds = [(y._id, as_seed(g, y, record)) for y, g in upstreams if g is not None]
        if not self._is_inner and is_plain(record, entries):
            return Sweep(sources, relevant, on_arrays=True).run(entries, seeds)
        return backward(record, entries, seeds, sources, relevant, self._is_inner)

    def _step_aside(self) -> Any:
        """Stop recording. Stepping off the chain also lets the sweep see that nothing observes it."""
        self._spent, top = not self._persistent, active()
        self._record.muted += 1
        return ACTIVE.set(top.below) if type(top) is Recorder and top.record is self._record else None

    def _finish(self, token: Any) -> None:
        if token:
            ACTIVE.reset(token)
        if self._persistent:
            self._record.muted -= 1
        else:
            self._record.entries.clear()
            self._record.tracked = set()

    def _note_results(self, origins: Sequence[Tensor | None], results: Sequence[Tensor | None]) -> None:
        if len(LISTENERS) > self._record.is_listening:
            report_derivatives(origins, results)
        if self._persistent and self._record.is_listening:
            before, after = ([x._id for x in some if x is not None] for some in (origins, results))
            self._record.note_gap(None, before, tuple(after), OWN_GRADIENT)

    def _connected(self, targets: Sequence[Tensor], sources: Sequence[Tensor]) -> list[bool]:
        used = leading_to(self._record.entries, [target._id for target in targets])
        return [source._id in used and self._counts_as_watched(source) for source in sources]

    def _refuse_if_left(self, outputs: Sequence[Tensor]) -> None:
        """Raise if the outputs stem from no watched tensor, but may stem from values that left the tape."""
        record, targets = self._record, [y._id for y in outputs]
        if not record.cuts or not record.tracked.isdisjoint(targets):
            return
        if reached_from(record.entries, record.watched, through_flat_ops=True).isdisjoint(targets):
            record.refuse_exits()

    def _workload(self) -> Workload:
        entries = [entry for entry in self._record.entries if type(entry.plan) is not str]
        wanted = (
            spec for entry in entries for spec, w in zip(entry.specs, entry.plan.wanted, strict=True) if w
        )
        hidden = [widest_inside(entry.op, entry.attributes) for entry in entries if entry.op]
        widest = max([0, *hidden, *[upper_bound(math.prod(shape)) for shape, _ in wanted]])
        meet = self._record.is_placed and any(e.op and has_collective(e.op, e.attributes) for e in entries)
        return Workload(widest, meet)

    def _check_paths(self, query: Query, mode: str) -> None:
        """Raise, before anything is used up, if a gradient would be wrong."""
        record = self._record
        if record.may_have_gaps:
            ids = [leaf._id for leaf in query.sources]
            origins = query.watched | (record.strays & set(ids))
            if gap := find_gap(record.entries, origins, [y._id for y in query.outputs]):
                raise query.failure(ids.index(gap[0]), gap[1])

    def _counts_as_watched(self, source: Tensor) -> bool:
        record = self._record
        return source._id in record.tracked or (
            isinstance(source, Variable)
            and source._trainable
            and record.watches_variables
            and source.dtype.kind in "fc"
        )


class InnerTape(Tape):
    """Its backward pass is one step of another, as for the body of a loop."""

    _is_inner = True

    def pull_back(
        self, targets: list[Tensor], sources: list[Tensor], upstreams: Sequence[Upstream | None]
    ) -> list[Any]:
        """The sources' gradients, or None. They are `DoubtedCotangent`s if the upstreams are."""
        pullback = self._begin(targets, *flatten(sources), "zero", True, targets)
        token = self._step_aside()
        try:
            return pullback(
                [g if y.dtype.kind in "fc" else None for y, g in zip(targets, upstreams, strict=True)]
            )
        finally:
            self._finish(token)


@functools.lru_cache(maxsize=4096)
def _origin(variable_id: int, name: str | None, shape: Shape, may_be_unused: bool) -> Origin:
    return Origin(frozenset([(variable_id, name)]), shape, may_be_unused)


def _recut(view: Tensor, record: Record) -> Tensor:
    """A view whose root was written inside the block is cut again, and the tape must see that."""
    if record.is_open:
        return operand(view)
    record.is_open = True
    try:
        with interpreting(Recorder(active(), record)):
            return operand(view)
    finally:
        record.is_open = False
