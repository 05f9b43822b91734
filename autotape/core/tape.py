"""The gradient tape."""

import functools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from autotape.core.backward import Upstream, backward
from autotape.core.branches import needed_anyway
from autotape.core.convert import cast, operand, owned
from autotape.core.dispatch import ACTIVE, active, interpreting, run, unobserved, untransformed
from autotape.core.explain import explain, how_to_watch, source_title, why_missing
from autotape.core.graph import meets
from autotape.core.history import History, kept_bytes
from autotape.core.origins import Origin, set_origin
from autotape.core.paths import find_gap, leading_to, reached_from
from autotape.core.record import MISSED_FORWARD, OWN_GRADIENT, PAUSED, Entries, Record
from autotape.core.recorder import Recorder
from autotape.core.registry import FUNCTIONS, OPS, Family, Shape
from autotape.core.rules import HALF
from autotape.core.sizes import largest
from autotape.core.tensor import HOOKS, Tensor, next_id, wrap
from autotape.core.tree import Structure, flatten, flatten_like, leaf_names
from autotape.core.variable import Variable
from autotape.errors import ArgumentError, ArgumentTypeError, GradientError

Unconnected = Literal["auto", "zero", "none", "error"]
Pullback = Callable[[Sequence[Tensor | None]], list[Tensor | None]]

_ONES = {np.dtype(kind): kind(1) for kind in (np.float32, np.float64)}


class Workload(NamedTuple):
    """What a tape can tell of its backward pass."""

    ops: int
    widest: int  # the size of the largest gradient
    is_elementwise: bool
    replicas_meet: bool


class _Exit:
    """A tape's `__exit__`, which closes the tape even if Ctrl-C strikes before its first line.

    A `with` statement fetches it before the block, and drops it afterwards whatever happens.
    """

    def __get__(self, tape: "GradientTape | None", owner: "type[GradientTape]") -> Callable[..., None]:
        if tape is None:
            return owner._close
        method = functools.partial(tape._close)
        if not tape._record.is_open:
            tape._unclosed = weakref.ref(method, tape._close_if_entered)
        return method


class GradientTape:
    """Records the ops on watched tensors inside a `with` block, and differentiates them afterwards.

    A tape gives one gradient unless it is `persistent`. It watches the trainable Variables that the
    block uses, unless `watch_accessed_variables` is false.
    """

    _keeps_outline, _is_inner = True, False

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent = persistent
        self._record = Record(watch_accessed_variables)
        self._enclosing: frozenset[int] = frozenset()
        self._entered = False
        self._spent = False
        self._opened_at = self._closed_at = 0
        self._outline: Any = None  # what is left of the record once the gradient has used it up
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
        _require_tensors(leaves, structure, "watch", "the argument")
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
        self._spent, self._outline = False, None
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
        targets, upstreams = _upstreams(target, output_gradients)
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
                    gradients[position] = g = FUNCTIONS["zeros"](source.shape, source.dtype)
                elif not plain:  # the sweep may hand one tensor to several sources
                    gradients[position] = g = wrap(g._data) if untransformed() else run(OPS["copy"], (g,), {})
                if type(source) is not Tensor and isinstance(source, Variable):
                    may_be_unused |= surely_used is not None and source._id not in surely_used
                    set_origin(g, _origin(source._id, source.name, source._data.shape, may_be_unused))
        finally:
            self._finish(token)
        if self._persistent:
            self._note_results([*targets, *upstreams], gradients)
        return structure.unflatten(gradients)

    def jacobian(self, target: Any, sources: Any, unconnected_gradients: Unconnected = "auto") -> Any:
        """The derivative of each element of `target` by each of `sources`. The target's axes come first."""
        return HOOKS["jacobian"](self, target, sources, unconnected_gradients)

    def batch_jacobian(
        self, target: Tensor, source: Tensor, unconnected_gradients: Unconnected = "auto"
    ) -> Any:
        """The Jacobian of `target[i]` by `source[i]`, for each `i`. The examples must be independent."""
        return HOOKS["batch_jacobian"](self, target, source, unconnected_gradients)

    def explain(self, target: Any, source: Any) -> str:
        """In plain words, how the gradient flows from `target` to `source`, or where it stops.

        It works before and after `gradient`, and does not use the tape up. A tree of sources gets a
        paragraph for each.
        """
        return explain(self._history(), target, source)

    def draw(self, most_ops: int = 80) -> Any:
        """A `graphviz.Digraph` of the recorded ops. The middle of more than `most_ops` is left out."""
        return HOOKS["draw_tape"](self._history(), most_ops)

    def _repr_svg_(self) -> str | None:
        return HOOKS["svg"](self)

    def _history(self) -> History:
        record = self._record
        closed_at = math.inf if record.is_open else self._closed_at
        entries, tracked = self._outline or (record.entries, record.tracked)
        return History(record, entries, tracked, self._opened_at, closed_at)

    @contextmanager
    def _pullbacks(self, target: Any, sources: Any, mode: str) -> Iterator[Pullback]:
        """Gives a function from the upstreams of the target's leaves to the gradients of the sources' leaves.

        The block counts as one use of the tape.
        """
        pullback = self._begin(_target_leaves(target)[0], *flatten(sources), mode, False, target)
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
        _require_tensors(leaves, structure, "gradient", "sources")
        outputs = [y if y._view is None else _recut(y, record) for y in outputs]
        source_ids = {
            leaf._id for leaf in leaves if leaf._id in record.tracked or self._counts_as_watched(leaf)
        }
        relevant = None if record.watched <= source_ids else reached_from(record.entries, source_ids)
        self._check_paths(outputs, target, leaves, source_ids, structure, mode, relevant)
        for other in active().records:
            if other is not record and id(other) not in self._enclosing and not other.muted:
                unseen = record.tracked - record.watched - other.tracked
                other.note_gap(None, record.watched, tuple(unseen), MISSED_FORWARD)

        def pullback(upstreams: Sequence[Upstream | None]) -> list[Tensor | None]:
            entries = record.entries if once and not self._persistent else Entries(record.entries)
            seeds = [(y, g) for y, g in zip(outputs, upstreams, strict=True) if g is not None]
            found = backward(record, entries, seeds, source_ids, relevant, self._is_inner)
            gradients = [found.get(leaf._id) for leaf in leaves]
            for position, leaf in enumerate(() if self._is_inner else leaves):
                if leaf._data.dtype == HALF and gradients[position] is not None:
                    gradients[position] = cast(gradients[position], HALF)
            return gradients

        return pullback

    def _step_aside(self) -> Any:
        """Stop recording. Stepping off the chain also lets the sweep see that nothing observes it."""
        self._spent, top = not self._persistent, active()
        self._record.muted += 1
        if self._spent and self._keeps_outline:
            self._outline = self._record.entries.outline(), self._record.tracked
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
        exits = [cut for cut in record.cuts.values() if cut.how.startswith(".")]
        if exits and reached_from(record.entries, record.watched, through_flat_ops=True).isdisjoint(targets):
            raise GradientError(
                "the result does not depend on the arguments through any op, but their values left the tape "
                f"through {exits[0].how} at {exits[0].line}, so a derivative of zero may be wrong. Compute "
                "with the tensors themselves, or wrap that code in at.define_op. If the values are only "
                "looked at, take them from at.stop_gradient(t)."
            )

    def _workload(self) -> Workload:
        entries = [entry for entry in self._record.entries if type(entry.plan) is not str]
        wanted = (
            spec for entry in entries for spec, w in zip(entry.specs, entry.plan.wanted, strict=True) if w
        )
        simple = all(entry.op and entry.op.family in (Family.ELEMENTWISE, Family.VIEW) for entry in entries)
        hidden = [getattr(item, "widest", 0) for entry in entries for item in entry.attributes.values()]
        widest = max([0, *hidden, *[largest(math.prod(shape)) for shape, _ in wanted]])
        meet = self._record.is_parallel and any(e.op and meets(e.op, e.attributes) for e in entries)
        return Workload(len(entries), widest, simple, meet)

    def _check_paths(
        self,
        outputs: list[Tensor],
        target: Any,
        leaves: list[Tensor],
        watched: set[int],
        structure: Structure,
        mode: str,
        relevant: set[int] | None,
    ) -> None:
        """Raise, before anything is used up, if a gradient would be wrong or is unexpectedly missing."""
        record = self._record
        targets, ids = [y._id for y in outputs], [leaf._id for leaf in leaves]

        def why(position: int) -> str:
            return why_missing(self._history(), outputs or flatten(target)[0], leaves[position])

        def failure(position: int, reason: str) -> GradientError:
            title = source_title(structure, leaf_names(structure, "sources")[position], leaves[position])
            return GradientError(f"no gradient for {title}: {reason}")

        if record.may_have_gaps and (
            gap := find_gap(record.entries, watched | (record.strays & set(ids)), targets)
        ):
            raise failure(ids.index(gap[0]), gap[1])
        if mode in ("zero", "none"):
            return
        if not watched.issuperset(ids):
            position = next(i for i, source in enumerate(ids) if source not in watched)
            raise failure(position, why(position))
        if mode == "error":
            used = leading_to(record.entries, targets)
            for position, source in enumerate(ids):
                if source not in used:
                    unused = "the target does not depend on it, and unconnected_gradients='error'"
                    raise failure(position, f"{unused}: {why(position)}")
        elif (
            leaves
            and (record.tracked if relevant is None else relevant).isdisjoint(targets)
            and reached_from(record.entries, ids, through_flat_ops=True).isdisjoint(targets)
        ):
            raise GradientError(
                f"the target does not depend on any of the sources. There is {failure(0, why(0))} "
                "If a zero gradient is what you expect, pass unconnected_gradients='zero'."
            )

    def _counts_as_watched(self, source: Tensor) -> bool:
        record = self._record
        return source._id in record.tracked or (
            isinstance(source, Variable)
            and source.trainable
            and record.watches_variables
            and source.dtype.kind in "fc"
        )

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


class HiddenTape(GradientTape):
    """A transform's own tape, which no one can ask to explain itself afterwards."""

    _keeps_outline = False


class InnerTape(HiddenTape):
    """Its backward pass is one step of another, as for the body of a loop."""

    _is_inner = True

    def pull_back(
        self, targets: list[Tensor], sources: list[Tensor], upstreams: Sequence[Upstream | None]
    ) -> list[Any]:
        """The sources' gradients, or None. They are `Cotangent`s if the upstreams are."""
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


def _require_tensors(leaves: list[Any], structure: Structure, method: str, what: str) -> None:
    for position, leaf in enumerate(leaves):
        if not isinstance(leaf, Tensor):
            name = leaf_names(structure, what)[position]
            remedy = how_to_watch(leaf)
            raise _NotATensor(f"tape.{method} takes tensors, but {name} is a {type(leaf).__name__}. {remedy}")


class _NotATensor(GradientError, ArgumentTypeError):
    pass


def _target_leaves(target: Any) -> tuple[list[Tensor], Structure]:
    leaves, structure = flatten(target)
    _require_tensors(leaves, structure, "gradient", "target")
    return leaves, structure


def _upstreams(target: Any, output_gradients: Any) -> tuple[list[Tensor], list[Tensor | None]]:
    """The target's floating-point leaves, and the upstream gradient of each."""
    if type(target) is Tensor and output_gradients is None and (one := _ONES.get(target._data.dtype)):
        shape = target._data.shape
        return [target], [FUNCTIONS["ones"](shape, target.dtype) if shape else wrap(np.array(one))]
    leaves, structure = _target_leaves(target)
    weights: list[Any] = [None] * len(leaves)
    if output_gradients is not None:
        try:
            weights = flatten_like(structure, output_gradients, "output_gradients")
        except ArgumentError as error:
            raise GradientError(str(error)) from None
    targets, upstreams = [], list[Tensor | None]()
    for leaf, weight in zip(leaves, weights, strict=True):
        shape, dtype = leaf._data.shape, leaf._data.dtype
        if dtype.kind not in "fc":
            continue
        seed = FUNCTIONS["ones"](shape, dtype) if weight is None else owned(weight)
        if seed._data.shape != shape:
            raise GradientError(
                f"output_gradients has shape {seed.shape} where the target has shape {shape}. Match them."
            )
        targets.append(leaf)
        upstreams.append(cast(seed, dtype))
    return targets, upstreams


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
