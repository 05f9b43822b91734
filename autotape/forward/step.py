"""One step of forward mode: from the tangents of an entry's inputs to those of its results."""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from autotape.core.convert import cast
from autotape.core.op import Family
from autotape.core.tensor import Spec, Tensor
from autotape.forward.elementwise import elementwise_tangent
from autotape.forward.maps import LinearMap, is_linear, linear_map, product
from autotape.forward.reach import has_users_rule, only_moves, reaches_of_results
from autotape.forward.tangents import (
    ROUGH,
    Carried,
    Tangent,
    fitted_to,
    is_regular,
    is_rough,
    reach_of,
    simplified,
    zero_tangent,
)
from autotape.forward.transpose import Transpose
from autotape.graph.guesses import guess, guess_kept, may_not_be_finite
from autotape.ops.numpy.elementwise import maximum, where
from autotape.ops.numpy.logic import isfinite
from autotape.tape.record import Entry, RulePlan, plan_for
from autotape.tape.rules import cotangent_dtype
from autotape.tape.zeros.doubt import resolved
from autotape.tape.zeros.kinks import may_go_on, with_kink
from autotape.tape.zeros.poles import Singularity, at_singularity, may_be_singular, saved_tensors


def step(
    entry: Entry, inputs: Sequence[Carried], results: Sequence[Spec], follows_reach: bool
) -> Sequence[Carried]:
    """Unless it `follows_reach`, no op has a pole, and any zero wins against any infinity."""
    op: Any = entry.op
    plan = plan_for(op, entry.gradient, tuple([t is not None for t in inputs]))
    given = {i: t for i, t in enumerate(inputs) if isinstance(t, Tangent)}
    failed = {i: t for i, t in enumerate(inputs) if isinstance(t, Exception)}
    try:
        # A hand-written rule may pass over an input whose tangent has failed.
        apply = None if op.resolves_doubt else linear_map(entry, plan, results)
        for position, error in failed.items():
            if type(apply) is not Transpose or position in apply.gradients:
                return [error] * len(results)
        if type(apply) is Transpose:
            given = {i: t for i, t in given.items() if i in apply.gradients}
        if not given:
            return [None] * len(results)
        if apply is None:
            gradient, doubt = (given.get(i) or zero_tangent(results[0]) for i in range(2))
            reach = maximum(reach_of(gradient), reach_of(doubt)) if follows_reach else None
            return [Tangent(resolved(gradient.value, doubt.value), reach)]
        found = _tangents(entry, plan, apply, given, results, follows_reach)
        found = [_at_kink(entry, given, found[0])] if op.square and not entry.plan.poles else found
        return found if only_moves(entry) else list(map(simplified, found))
    except Exception as error:
        return [error] * len(results)


def _tangents(
    entry: Entry,
    plan: RulePlan,
    apply: LinearMap,
    given: Mapping[int, Tangent],
    results: Sequence[Spec],
    follows_reach: bool,
) -> list[Tangent | None]:
    op: Any = entry.op
    has_slopes = not (plan.is_built_in and (op.selects or op.chooses)) and entry.gradient.forward is None
    if op.family is Family.ELEMENTWISE and has_slopes and len(results) == 1:
        return [elementwise_tangent(entry, apply, given, results[0], follows_reach)]
    moving = {i: t.value for i, t in given.items()}
    if type(apply) is Transpose and has_users_rule(entry, plan):
        # The zero rule of its tape would hide a pole from a tangent that has arrived as zero.
        for i in [i for i, t in given.items() if t.reach is not None]:
            is_hidden = (moving[i] == 0) & (reach_of(given[i]) != 0) & ~isfinite(apply.gradients[i])
            moving[i] = where(is_hidden, math.nan, moving[i])
    values = [
        None if x is None else fitted_to(x, spec.shape, cotangent_dtype(spec.dtype))
        for x, spec in zip(apply(moving), results, strict=True)
    ]
    is_exact = plan.is_built_in and (
        only_moves(entry) or op.chooses or (op.selects and (op.linear_in or op.family is Family.ELEMENTWISE))
    )
    is_exact = is_exact and not (op.family is Family.REDUCTION and 0 in entry.specs[0][0])  # 0 / 0 in a mean
    if (
        (is_exact and not follows_reach)
        or (only_moves(entry) and is_linear(entry, plan) and all(t.reach is None for t in given.values()))
        or (not only_moves(entry) and all(x is None or is_regular(x, not follows_reach) for x in values))
    ):
        return [None if x is None else Tangent(x) for x in values]
    if op.bilinear and plan.is_built_in and values[0] is not None:
        values = [_guarded_product(entry, given, values[0])]
    found: list[Tangent | None] = []
    for x, reach in zip(values, reaches_of_results(entry, plan, apply, given, values), strict=True):
        if x is not None and not is_exact and may_not_be_finite(x):
            x = guess_kept(x, (x == x) | (reach != 0))
            reach = reach if op.bilinear else where(isfinite(x), reach, ROUGH)
        found.append(None if x is None else Tangent(x, reach if follows_reach else None))
    return found


def _guarded_product(entry: Entry, given: Mapping[int, Tangent], usual: Tensor) -> Tensor:
    """In a sum of products, a tangent that is not finite may meet only smooth zeros."""
    if not any(may_not_be_finite(t.value) for t in given.values()):
        return usual
    factors, terms, spoilt = saved_tensors(entry), [], []
    for i, (tangent, _) in given.items():
        passes = factors[1 - i] != 0
        passes = passes | is_rough(reach_of(given[1 - i])) if 1 - i in given else passes
        is_finite, real = isfinite(tangent), usual.real.dtype
        terms.append(product(entry, i, where(is_finite, tangent, 0), factors[1 - i]))
        spoilt.append(product(entry, i, cast(~is_finite, real), cast(passes, real)))
    total, count = (functools.reduce(operator.add, parts) for parts in (terms, spoilt))
    return guess(usual, where(count != 0, usual, cast(total, usual.dtype)))


def _at_kink(entry: Entry, given: Mapping[int, Tangent], found: Tangent | None) -> Tangent | None:
    """For an absolute value or a norm."""
    if found is None or not may_be_singular(entry, Singularity.KINK):
        return found
    op: Any = entry.op
    (value, reach), at_kink, saved = found, at_singularity(entry), saved_tensors(entry)
    if may_go_on() and saved:
        growth = functools.reduce(operator.add, [(saved[i].conj() * t.value).real for i, t in given.items()])
        growth = growth.sum(**entry.attributes) if op.family is Family.REDUCTION else growth
        value = with_kink(value, growth, at_kink)
    return Tangent(value, where(at_kink & (reach != 0), ROUGH, reach) if isinstance(reach, Tensor) else reach)
