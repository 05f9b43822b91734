"""The linear map from the tangents of an op's inputs to those of its results, made from what it declares."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from autotape.core.convert import owned
from autotape.core.dispatch import run
from autotape.core.op import Family, Op
from autotape.core.tensor import Shape, Spec, Tensor
from autotape.errors import GradientError
from autotape.forward.tangents import filled, fitted_to
from autotape.forward.transpose import Transpose
from autotape.graph.guesses import verified
from autotape.tape.record import Entry, RulePlan
from autotape.tape.rules import aliases, cotangent_dtype, rule_arguments
from autotape.tape.user_rules import results_of
from autotape.tape.zeros.poles import saved_tensors

# From tangents, by the position of their input. None is a tangent of zero.
LinearMap = Callable[[Mapping[int, Tensor]], Sequence[Tensor | None]]


def linear_map(entry: Entry, plan: RulePlan, results: Sequence[Spec]) -> LinearMap:
    """`plan` is for the inputs that have tangents."""
    if entry.gradient.forward is not None:
        return functools.partial(_by_forward_rule, entry, plan, results)
    if is_diagonal(entry, plan, results):
        return functools.partial(_by_elementwise_rules, entry, plan, results[0])
    if is_linear(entry, plan):
        return functools.partial(_by_the_op, entry)
    if entry.op and entry.op.bilinear and plan.is_built_in:
        return functools.partial(_by_product_rule, entry)
    return Transpose(entry, plan, results)


def has_users_forward_rule(entry: Entry) -> bool:
    return entry.gradient.forward is not None and not entry.gradient.forward.built_in


def is_diagonal(entry: Entry, plan: RulePlan, results: Sequence[Spec]) -> bool:
    """Whether the rules multiply each element by a number, and so are their own transposes."""
    op: Any = entry.op
    if op.family is not Family.ELEMENTWISE or not plan.is_built_in or len(results) > 1:
        return False
    return op.holomorphic or all(dtype.kind != "c" for _, dtype in (*entry.specs, *results))


def linear_positions(entry: Entry) -> range:
    op: Any = entry.op
    return range(len(entry.specs))[op.linear_in] if op.linear_in else range(0)


def is_linear(entry: Entry, plan: RulePlan) -> bool:
    """Whether the op itself maps the tangents. Its other inputs, such as indices, must have been saved."""
    linear = linear_positions(entry)
    others = [i for i in range(len(entry.specs)) if i not in linear]
    return plan.is_built_in and set(plan.positions) <= set(linear) and others == list(entry.plan.saved)


def linear_inputs(entry: Entry, given: Mapping[int, Tensor]) -> tuple[Tensor, ...]:
    """The op's inputs, with tangents or zeros in the place of those that it is linear in."""
    known, (position, model) = {**saved_tensors(entry), **given}, next(iter(given.items()))
    is_tangent = model.dtype == cotangent_dtype(entry.specs[position][1])  # and not a reach

    def zeros(shape: Shape, dtype: np.dtype[Any]) -> Tensor:
        return filled(shape, cotangent_dtype(dtype) if is_tangent and dtype.kind in "fc" else model.dtype)

    return tuple([known[i] if i in known else zeros(*spec) for i, spec in enumerate(entry.specs)])


def _by_the_op(entry: Entry, given: Mapping[int, Tensor]) -> list[Tensor]:
    assert entry.op is not None
    return [run(entry.op.op, linear_inputs(entry, given), entry.attributes)]


def product(entry: Entry, position: int, moving: Tensor, other: Tensor) -> Tensor:
    """A bilinear op, with `moving` at this position."""
    assert entry.op is not None
    return run(entry.op.op, (other, moving) if position else (moving, other), entry.attributes)


def _by_product_rule(entry: Entry, given: Mapping[int, Tensor]) -> list[Tensor]:
    factors = saved_tensors(entry)
    return [functools.reduce(operator.add, [product(entry, i, t, factors[1 - i]) for i, t in given.items()])]


def _by_elementwise_rules(
    entry: Entry, plan: RulePlan, result: Spec, given: Mapping[int, Tensor]
) -> list[Tensor | None]:
    terms = []
    for rule, positions in plan.steps:
        assert rule is not None
        arguments = rule_arguments(entry, plan, rule)
        for position in filter(given.__contains__, positions):
            tangent = fitted_to(given[position], result.shape, cotangent_dtype(result.dtype))
            term = rule.function(tangent, *arguments)
            terms.append(term[position - (rule.wrt or 0)] if isinstance(term, tuple | list) else term)
    terms = [term for term in terms if term is not None]
    return [functools.reduce(operator.add, terms) if terms else None]


def _by_forward_rule(
    entry: Entry, plan: RulePlan, results: Sequence[Spec], given: Mapping[int, Tensor]
) -> list[Tensor | None]:
    op, rule = entry.op, entry.gradient.forward
    assert op is not None and rule is not None
    arguments, is_single = rule_arguments(entry, plan, rule), len(op.inputs) == 1 and not op.variadic
    if rule.built_in:  # it gets None for an input that has no tangent
        return [
            rule.function(given[0] if is_single else [*map(given.get, range(len(entry.specs)))], *arguments)
        ]
    tangents = [
        given[i] if i in given else filled(shape, cotangent_dtype(dtype)) if dtype.kind in "fc" else None
        for i, (shape, dtype) in enumerate(entry.specs)
    ]
    safe = tuple([None if t is None else aliases(verified(t)) for t in tangents])
    first = safe[0] if is_single else safe
    several = type(entry.output_ids) is tuple

    def checked(returned: Any) -> list[Tensor | None]:
        parts = returned if several and isinstance(returned, tuple | list) else [returned]
        if len(parts) != len(results):
            raise GradientError(
                f"the forward rule for {op.name!r} returned {len(parts)} tangent(s), but the op has "
                f"{len(results)} result(s). Return one for each, with None for a result that has none."
            )
        return [None if x is None else _checked(op, x, spec) for x, spec in zip(parts, results, strict=True)]

    specs = [Spec(x.shape, cotangent_dtype(x.dtype)) for x in results]
    return list(results_of(rule, op.name, first, list(map(aliases, arguments)), checked, specs, False))


def _checked(op: Op, part: Any, result: Spec) -> Tensor:
    tangent = owned(part)
    fits = (
        op.family is Family.ELEMENTWISE and np.broadcast_shapes(tangent.shape, result.shape) == result.shape
    )
    if tangent.shape != result.shape and not fits:
        raise GradientError(
            f"the forward rule for {op.name!r} returned shape {tangent.shape} for a result of shape "
            f"{result.shape}. Return the result's shape."
        )
    return tangent
