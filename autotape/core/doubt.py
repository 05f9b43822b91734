"""The sweep for a tape with poles or kinks, where zero times infinity may be anything.

If a slope happens to vanish and then meets a pole, as in `cos(sqrt(x))` at 0, the true derivative is unknown.
The gradient goes on as if it were zero, and a *doubt* starts there: an arbitrary number that goes backwards
by the same rules. A source that it reaches gets NaN. If a later slope is zero, as on the diagonal of a matrix
of distances, the doubt ends, and the gradient is right whatever the unknown was.

At a kink, as in `cos(abs(x))`, the doubt is zero but has a slope, and so spoils the second derivative alone.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from autotape.core.dispatch import is_tracing, run
from autotape.core.guesses import guess, if_guessing, with_verified_gradient
from autotape.core.inference import reduced_shape
from autotape.core.linearity import TRANSPOSING
from autotape.core.poles import at_singularity, saved_tensors
from autotape.core.reach import (
    by_structure,
    indicator,
    irregular,
    reach_rules,
    steep_values,
    unbounded_values,
    unless_saturated,
)
from autotape.core.record import Entries, Entry, Plan, as_entry, as_ids, plan_for, pole_values
from autotape.core.registry import FUNCTIONS, Family, internal_op
from autotape.core.rules import Parts, Rules, apply_rules, bare_rules, with_zero_rule
from autotape.core.sweep import Sweep
from autotape.core.tensor import Array, Tensor, wrap

# Whether the ops that run now compute the reach or the doubt. Their NaNs are no gradient's.
IS_AUXILIARY: ContextVar[bool] = ContextVar("autotape_auxiliary", default=False)


class Cotangent(NamedTuple):
    """What the sweep has for one tensor. It passes whole into loops, branches and calls, and out again."""

    gradient: Tensor
    reach: Tensor
    doubt: Tensor


def everywhere(like: Tensor, value: int) -> Tensor:
    return FUNCTIONS["broadcast_to"](wrap(np.array(value, like.dtype)), like.shape)


class _DoubtSums(Sweep):
    def add(self, tensor_id: int, part: Tensor) -> None:
        """Terms that cancel but for rounding, as along the radius of a normalised vector, leave no doubt."""
        if (earlier := self.totals.pop(tensor_id, None)) is not None:
            total = earlier + part
            noise = FUNCTIONS["where"](abs(total) < 16 * np.finfo(total.dtype).eps * abs(part), total, 0)
            part = total if TRANSPOSING.get() else total - FUNCTIONS["stop_gradient"](noise)
        self.totals[tensor_id] = part


class Doubts:
    """The state of one such sweep.

    `singular` has the results of the entries that may be at a pole or a kink. With `is_nested`, the sources
    are themselves results of an outer tape, and get whole `Cotangent`s.
    """

    def __init__(self, entries: Sequence[Entry], singular: set[int], is_nested: bool) -> None:
        self._singular, self._is_nested = singular, is_nested
        self._after_singular, meets_itself, saturates = set(singular), False, False
        for entry in entries:
            marks = [i in self._after_singular for i in entry.input_ids]
            if any(marks) and entry.op and type(entry.plan) is Plan:
                self._after_singular.update(as_ids(entry.output_ids))
                meets_itself |= all(marks) and (entry.op.bilinear or entry.op.name == "divide")
                saturates |= entry.op.saturates
        self._steep = steep_values(entries, singular) if meets_itself else {}
        # In a nested sweep, any input may come from a pole outside.
        self._unbounded = unbounded_values(entries, singular) if saturates and not is_nested else None
        self._reach: Any = None  # of the outputs of the entry whose rules run
        self._doubt: Any = None
        self._reach_parts: Parts = []  # what those rules found besides the gradients
        self._doubt_parts: Parts = []
        self._count = 0  # of the doubts that have started

    def sweep(
        self,
        entries: Entries,
        seeds: Iterable[tuple[int, Any]],
        gradients: Sweep,
        placed: Callable[[Rules], Rules],
    ) -> dict[int, Any]:
        """`gradients` has rules that end in `self.rules`. `placed` adapts rules to replicas."""
        sources, relevant = gradients.sources, gradients.relevant
        reaches = Sweep(sources, relevant, placed(lambda *_: self._reach_parts))
        doubts = _DoubtSums(sources, relevant, placed(self._doubt_rules))
        for target, seed in seeds:
            for channel, part in zip((gradients, reaches, doubts), self._seeded(seed), strict=False):
                channel.add(target, part)
        for entry in map(as_entry, entries.drain()):
            if type(entry.plan) is str:
                continue
            plan = entry.plan if relevant is None else gradients.narrowed(entry)
            g, self._reach, self._doubt = (each.upstream(entry) for each in (gradients, reaches, doubts))
            self._reach_parts, self._doubt_parts = [], []
            if g is not None:
                gradients.pass_on(entry, plan, g)
            token = IS_AUXILIARY.set(True)
            try:
                if self._reach is not None:
                    reaches.pass_on(entry, plan, self._reach)
                if self._doubt is not None or self._doubt_parts:
                    doubts.pass_on(entry, plan, self._doubt)
            finally:
                IS_AUXILIARY.reset(token)
        return self._results(sources, gradients, reaches, doubts)

    def _seeded(self, seed: Tensor | tuple[Tensor, ...]) -> Sequence[Tensor]:
        """A seed may come with its reach, or with that and its doubt."""
        if isinstance(seed, tuple):
            return seed[0], guess(1, seed[1]), *seed[2:]
        return seed, indicator(seed)

    def _results(self, sources: Collection[int], *channels: Sweep) -> dict[int, Any]:
        found: dict[int, Any] = {}
        for source in sources:
            g, reach, doubt = parts = [channel.finish(source) for channel in channels]
            model = doubt if g is None else g
            if model is None:
                continue
            g, reach, whole_doubt = (everywhere(model, 0) if part is None else part for part in parts)
            if self._is_nested:
                found[source] = Cotangent(g, reach, whole_doubt)
            else:
                found[source] = g if doubt is None else resolved(g, doubt)
        return found

    def rules(self, entry: Entry, plan: Plan, g: Any) -> Parts:
        op = entry.op
        assert op is not None
        if holds_ops(entry):
            return self._through_inner_sweep(entry, plan, g)
        bare = bare_rules(entry, plan, g)
        parts = with_zero_rule(entry, plan, g, bare)
        if self._reach is None:
            return parts
        wanted = [
            w and (self._is_nested or i in self._after_singular)
            for w, i in zip(plan.wanted, entry.input_ids, strict=True)
        ]
        if any(wanted):
            narrow = plan_for(op, entry.gradient, tuple(wanted))
            given = [(i, part) for i, part in parts if wanted[i]]
            self._reach_parts = reach_rules(entry, narrow, self._reach, given, self._steep)
            if op.saturates and self._unbounded is not None and plan.is_built_in:
                self._reach_parts = unless_saturated(entry, narrow, g, self._reach_parts, self._unbounded)
        if op.resolves_doubt:  # the derivative of a gradient is in doubt wherever its doubt has a slope
            self._doubt_parts = [(1, g)] * plan.wanted[1]
            return parts
        if as_ids(entry.output_ids)[0] in self._singular and type(g) is Tensor:
            return [
                (i, self._at_singular(entry, i, g, raw, part))
                for (i, raw), (_, part) in zip(bare, parts, strict=True)
            ]
        return parts

    def _at_singular(self, entry: Entry, position: int, g: Tensor, bare: Tensor, part: Tensor) -> Tensor:
        """Starts the doubt about one input, and gives its gradient."""
        op, where, reach = entry.op, FUNCTIONS["where"], self._reach
        assert op is not None
        if op.name in ("divide", "power") and not op.body and not pole_values(op, position):
            return part  # x / 0 is infinite for all x nearby, and so flat in x
        is_doubtful = reach != 0 if op.body else at_singularity(entry) & (reach != 0)  # see poles.py
        is_pole = bool(entry.plan.poles or op.body)
        if not (is_pole and TRANSPOSING.get()):  # a dummy upstream says nothing of the real one
            is_doubtful = is_doubtful & (g == 0)
        if not op.square and bare.shape == g.shape:
            is_doubtful = is_doubtful & ~FUNCTIONS["isfinite"](bare)
        if type(is_doubtful._data) is np.ndarray and not is_doubtful._data.any():
            return part
        self._count += 1
        doubt, saved = irregular(indicator(reach), self._count), saved_tensors(entry)
        if is_pole:  # the unknown depends on the upstream and on the input, and so must its doubt
            near = saved.get(position, g if type(entry.output_ids) is tuple or entry.out is None else None)
            near = wrap(entry.out, entry.output_ids) if near is None else near
            doubt = doubt * (math.pi + where(FUNCTIONS["isfinite"](near), near, 0)) + g
        doubt = where(is_doubtful, doubt, 0)
        if op.family is Family.REDUCTION:
            kept = reduced_shape(entry.specs[0][0], entry.attributes["axis"], True)
            doubt, is_doubtful = doubt.reshape(kept), is_doubtful.reshape(kept)
        if not is_pole:
            doubt = doubt * where(is_doubtful, saved[position], 0)
        self._doubt_parts.append((position, doubt))
        return _alarmed(part, is_doubtful)

    def _doubt_rules(self, entry: Entry, plan: Plan, doubt: Any) -> Parts:
        assert entry.op is not None
        if doubt is None or (holds_ops(entry) and self._doubt_parts):
            return self._doubt_parts
        if entry.op.resolves_doubt:
            return [*self._doubt_parts, *[(i, doubt) for i in plan.positions]]
        if plan.is_built_in and ("backward" not in entry.op.attributes or holds_ops(entry)):
            return self._doubt_parts + apply_rules(entry, plan, doubt)
        return self._doubt_parts + by_structure(entry, plan, doubt)  # a user's rule may have side effects

    def _through_inner_sweep(self, entry: Entry, plan: Plan, g: tuple[Tensor | None, ...]) -> Parts:
        nothing = (None,) * len(g)
        upstreams: list[Cotangent | None] = []
        for parts in zip(g, self._reach or nothing, self._doubt or nothing, strict=True):
            model = next((part for part in parts if part is not None), None)
            filled = [] if model is None else [everywhere(model, 0) if x is None else x for x in parts]
            upstreams.append(Cotangent(*filled) if filled else None)
        found = bare_rules(entry, plan, tuple(upstreams))
        self._reach_parts = [(i, guess(1, indicator(part.reach))) for i, part in found]
        self._doubt_parts = [(i, part.doubt) for i, part in found]
        return [(i, part.gradient) for i, part in found]


def holds_ops(entry: Entry) -> bool:
    """Whether its gradient is an inner sweep, which takes and gives `Cotangent`s."""
    assert entry.op is not None
    return entry.op.runs_graphs or hasattr(entry.attributes.get("backward"), "singularity")


def _alarmed(part: Tensor, is_doubtful: Tensor) -> Tensor:
    """A program with guesses follows no doubt, and gives NaN wherever one would start."""
    if not is_tracing():
        return part
    factor = FUNCTIONS["where"](if_guessing(is_doubtful), math.nan, np.ones((), part.dtype))
    return with_verified_gradient(part) * factor


def _resolve(gradient: Array, doubt: Array) -> Array:
    return np.where((doubt != 0) & np.isfinite(gradient), math.nan, gradient).astype(gradient.dtype)


def _expand_resolve(gradient: Tensor, doubt: Tensor) -> Tensor:
    return FUNCTIONS["where"]((doubt != 0) & FUNCTIONS["isfinite"](gradient), math.nan, gradient)


_RESOLVE = internal_op(
    "resolve_doubt",
    _resolve,
    Family.STACKED,
    lambda g: (g, None),
    infer=lambda gradient, doubt: gradient,
    expand=_expand_resolve,
    resolves_doubt=True,
)


def resolved(gradient: Tensor, doubt: Tensor) -> Tensor:
    """The gradient, with NaN where it is finite and in doubt."""
    return run(_RESOLVE, (gradient, doubt), {})
