"""The sweep for a tape with poles or kinks, where zero times infinity may be anything.

If a slope happens to vanish and then meets a pole, as in `cos(sqrt(x))` at 0, the true derivative is unknown.
The gradient goes on as if it were zero, and a *doubt* starts there: an arbitrary number that goes backwards
by the same rules. A source that it reaches gets NaN. If a later slope is zero, as on the diagonal of a matrix
of distances, the doubt ends, and the gradient is right whatever the unknown was.

At a kink, as in `cos(abs(x))`, the doubt is zero but has a slope, and so spoils the second derivative alone.
"""

import math
from collections.abc import Collection, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from autotape.context import local
from autotape.core.dispatch import is_tracing, run
from autotape.core.op import Family, internal_op
from autotape.core.tensor import Array, Tensor, wrap
from autotape.graph.guesses import guess, if_guessing, with_verified_gradient
from autotape.ops.custom import custom_op, custom_rule
from autotape.ops.numpy.elementwise import divide, power, stop_gradient, where
from autotape.ops.numpy.logic import isfinite
from autotape.ops.numpy.shapes import broadcast_to
from autotape.sizes.shapes import reduced_shape
from autotape.tape.cotangents import Cotangents
from autotape.tape.record import Entry, RulePlan, as_ids, plan_for, pole_values
from autotape.tape.rules import Parts, apply_rules, bare_rules, with_zero_rule
from autotape.tape.sweep import Sweep
from autotape.tape.zeros.poles import at_singularity, saved_tensors
from autotape.tape.zeros.reach import (
    by_structure,
    indicator,
    irregular,
    reach_rules,
    steep_values,
    unbounded_values,
    unless_saturated,
)

# Whether the ops that run now compute the reach or the doubt. Their NaNs are no gradient's.
IS_AUXILIARY: ContextVar[bool] = local("autotape_auxiliary", False)


class DoubtedCotangent(NamedTuple):
    """What the sweep has for one tensor. It passes whole into loops, branches and calls, and out again."""

    gradient: Tensor
    reach: Tensor
    doubt: Tensor


def everywhere(model: Tensor, value: int) -> Tensor:
    return broadcast_to(wrap(np.array(value, model.dtype)), model.shape)


class _DoubtSums(Cotangents):
    def add(self, tensor_id: int, part: Tensor) -> None:
        """Terms that cancel but for rounding, as along the radius of a normalised vector, leave no doubt."""
        if (earlier := self.totals.pop(tensor_id, None)) is not None:
            total = earlier + part
            noise = where(abs(total) < 16 * np.finfo(total.dtype).eps * abs(part), total, 0)
            part = total - stop_gradient(noise)
        self.totals[tensor_id] = part


class DoubtingSweep(Sweep):
    """It takes three cotangents through each entry: the gradient, the reach and the doubt.

    `singular` has the results of the entries that may be at a pole or a kink. With `is_nested`, the sources
    are themselves results of an outer tape, and get whole `DoubtedCotangent`s.
    """

    def __init__(
        self,
        sources: Collection[int],
        relevant: set[int] | None,
        entries: Sequence[Entry],
        singular: set[int],
        is_nested: bool,
    ) -> None:
        super().__init__(sources, relevant, on_arrays=False)
        self._reaches, self._doubts = Cotangents(sources), _DoubtSums(sources)
        self.rules = self._gradient_rules
        self._singular, self._is_nested = singular, is_nested
        self._after_singular, meets_itself, saturates = set(singular), False, False
        for entry in entries:
            marks = [i in self._after_singular for i in entry.input_ids]
            if any(marks) and entry.op and type(entry.plan) is RulePlan:
                self._after_singular.update(as_ids(entry.output_ids))
                meets_itself |= all(marks) and (entry.op.bilinear or entry.op.is_(divide))
                saturates |= entry.op.saturates
        self._steep = steep_values(entries, singular) if meets_itself else {}
        # In a nested sweep, any input may come from a pole outside.
        self._unbounded = unbounded_values(entries, singular) if saturates and not is_nested else None
        self._reach: Any = None  # of the outputs of the entry whose rules run
        self._doubt: Any = None
        self._reach_parts: Parts = []  # what those rules found besides the gradients
        self._doubt_parts: Parts = []
        self._count = 0  # of the doubts that have started

    def seed(self, target: int, upstream: Any) -> None:
        """It may come with its reach, or with that and its doubt."""
        g, reach, *doubt = upstream if isinstance(upstream, tuple) else (upstream, None)
        super().seed(target, g)
        self._reaches.add(target, indicator(g) if reach is None else guess(1, reach))
        for part in doubt:
            self._doubts.add(target, part)

    def step(self, entry: Entry, plan: RulePlan) -> None:
        g, self._reach, self._doubt = (
            each.upstream(entry) for each in (self.gradients, self._reaches, self._doubts)
        )
        self._reach_parts, self._doubt_parts = [], []
        if g is not None:
            self.gradients.add_parts(entry, self.rules(entry, plan, g))
        token = IS_AUXILIARY.set(True)
        try:
            if self._reach is not None:
                self._reaches.add_parts(
                    entry, self.placed(lambda *_: self._reach_parts)(entry, plan, self._reach)
                )
            if self._doubt is not None or self._doubt_parts:
                self._doubts.add_parts(entry, self.placed(self._doubt_rules)(entry, plan, self._doubt))
        finally:
            IS_AUXILIARY.reset(token)

    def take(self, tensor_id: int) -> Any:
        return _filled([each.take(tensor_id) for each in (self.gradients, self._reaches, self._doubts)])

    def results(self) -> dict[int, Any]:
        found: dict[int, Any] = {}
        for source in self.sources:
            g, reach, doubt = parts = [
                each.finish(source) for each in (self.gradients, self._reaches, self._doubts)
            ]
            model = doubt if g is None else g
            if model is None:
                continue
            g, reach, whole_doubt = (everywhere(model, 0) if part is None else part for part in parts)
            if self._is_nested:
                found[source] = DoubtedCotangent(g, reach, whole_doubt)
            else:
                found[source] = g if doubt is None else resolved(g, doubt)
        return found

    def _gradient_rules(self, entry: Entry, plan: RulePlan, g: Any) -> Parts:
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
        op, reach = entry.op, self._reach
        assert op is not None
        if op.is_(divide, power) and not pole_values(op, position):
            return part  # x / 0 is infinite for all x nearby, and so flat in x
        is_doubtful = at_singularity(entry) & (reach != 0) if op.is_built_in else reach != 0  # see poles.py
        is_pole = bool(entry.plan.poles or not op.is_built_in)
        is_doubtful = is_doubtful & (g == 0)
        if not op.square and bare.shape == g.shape:
            is_doubtful = is_doubtful & ~isfinite(bare)
        if type(is_doubtful._data) is np.ndarray and not is_doubtful._data.any():
            return part
        self._count += 1
        doubt, saved = irregular(indicator(reach), self._count), saved_tensors(entry)
        if is_pole:  # the unknown depends on the upstream and on the input, and so must its doubt
            near = saved.get(position, g if type(entry.output_ids) is tuple or entry.out is None else None)
            near = wrap(entry.out, entry.output_ids) if near is None else near
            doubt = doubt * (math.pi + where(isfinite(near), near, 0)) + g
        doubt = where(is_doubtful, doubt, 0)
        if op.family is Family.REDUCTION:
            kept = reduced_shape(entry.specs[0][0], entry.attributes["axis"], True)
            doubt, is_doubtful = doubt.reshape(kept), is_doubtful.reshape(kept)
        if not is_pole:
            doubt = doubt * where(is_doubtful, saved[position], 0)
        self._doubt_parts.append((position, doubt))
        return _alarmed(part, is_doubtful)

    def _doubt_rules(self, entry: Entry, plan: RulePlan, doubt: Any) -> Parts:
        assert entry.op is not None
        if doubt is None or (holds_ops(entry) and self._doubt_parts):
            return self._doubt_parts
        if entry.op.resolves_doubt:
            return [*self._doubt_parts, *[(i, doubt) for i in plan.positions]]
        if plan.is_built_in and (not entry.op.is_(custom_op) or holds_ops(entry)):
            return self._doubt_parts + apply_rules(entry, plan, doubt)
        return self._doubt_parts + by_structure(entry, plan, doubt)  # a user's rule may have side effects

    def _through_inner_sweep(self, entry: Entry, plan: RulePlan, g: tuple[Tensor | None, ...]) -> Parts:
        nothing = (None,) * len(g)
        upstreams = map(_filled, zip(g, self._reach or nothing, self._doubt or nothing, strict=True))
        found = bare_rules(entry, plan, tuple(upstreams))
        self._reach_parts = [(i, guess(1, part.reach)) for i, part in found]
        self._doubt_parts = [(i, part.doubt) for i, part in found]
        return [(i, part.gradient) for i, part in found]


def _filled(parts: Sequence[Tensor | None]) -> DoubtedCotangent | None:
    model = next((part for part in parts if part is not None), None)
    return (
        None
        if model is None
        else DoubtedCotangent(*[everywhere(model, 0) if x is None else x for x in parts])
    )


def holds_ops(entry: Entry) -> bool:
    """Whether its gradient is an inner sweep, which takes and gives `DoubtedCotangent`s."""
    assert entry.op is not None
    rule = custom_rule(entry.op, entry.attributes)
    return entry.op.holds_graphs or entry.op.uses_stack or (rule is not None and rule.singularity is not None)


def _alarmed(part: Tensor, is_doubtful: Tensor) -> Tensor:
    """A program with guesses follows no doubt, and gives NaN wherever one would start."""
    if not is_tracing():
        return part
    factor = where(if_guessing(is_doubtful), math.nan, np.ones((), part.dtype))
    return with_verified_gradient(part) * factor


def _resolve(gradient: Array, doubt: Array) -> Array:
    return np.where((doubt != 0) & np.isfinite(gradient), math.nan, gradient).astype(gradient.dtype)


def _expand_resolve(gradient: Tensor, doubt: Tensor) -> Tensor:
    return where((doubt != 0) & isfinite(gradient), math.nan, gradient)


_RESOLVE = internal_op(
    "resolve_doubt",
    _resolve,
    Family.STACKED,
    lambda g: (g, None),
    shape_rule=lambda gradient, doubt: gradient,
    expand=_expand_resolve,
    resolves_doubt=True,
)


def resolved(gradient: Tensor, doubt: Tensor) -> Tensor:
    """The gradient, with NaN where it is finite and in doubt."""
    return run(_RESOLVE, (gradient, doubt), {})
