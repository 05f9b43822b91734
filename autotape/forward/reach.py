"""Which elements of an op's results the direction reaches. Too wide a reach costs only a NaN."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from autotape.core.convert import cast
from autotape.core.op import Family
from autotape.core.tensor import Shape, Tensor
from autotape.forward.maps import LinearMap, has_users_forward_rule, product
from autotape.forward.tangents import REACH, Tangent, fitted_to, is_rough, levelled, reach_of
from autotape.ops.custom import custom_op
from autotape.ops.numpy.cumulative import cumprod_op
from autotape.ops.numpy.elementwise import maximum, where
from autotape.tape.record import Entry, RulePlan
from autotape.tape.zeros.poles import saved_tensors


def only_moves(entry: Entry) -> bool:
    op: Any = entry.op
    return bool(op.moves_values and op.linear_in and entry.plan.is_built_in)


def has_users_rule(entry: Entry, plan: RulePlan) -> bool:
    op: Any = entry.op
    return not plan.is_built_in or op.is_(custom_op) or has_users_forward_rule(entry)


def reaches_of_results(
    entry: Entry,
    plan: RulePlan,
    apply: LinearMap,
    given: Mapping[int, Tangent],
    tangents: Sequence[Tensor | None],
) -> list[Any]:
    """One for each of the results' `tangents`, or None where that is."""
    return [
        None if x is None else fitted_to(_reach(entry, plan, apply, given, i, x), x.shape, REACH)
        for i, x in enumerate(tangents)
    ]


def _reach(
    entry: Entry,
    plan: RulePlan,
    apply: LinearMap,
    given: Mapping[int, Tangent],
    position: int,
    tangent: Tensor,
) -> Tensor:
    op: Any = entry.op
    inputs = {i: reach_of(t) for i, t in given.items()}
    is_known = not has_users_rule(entry, plan)
    if op.family is Family.ELEMENTWISE and not (is_known and (op.selects or op.chooses) and entry.saved):
        return functools.reduce(maximum, inputs.values())
    if not is_known:
        if any(reach.shape != tangent.shape for reach in inputs.values()):
            return _by_structure(entry, inputs, tangent.shape)
        # A user's rule runs only once, and shows where the tangents went, but not where their zeros did.
        unseen = {i: where((given[i].value == 0) | is_rough(x), x, 0) for i, x in inputs.items()}
        shown = functools.reduce(maximum, inputs.values(), cast(tangent != 0, REACH))
        return maximum(shown, _by_structure(entry, unseen, tangent.shape))
    if op.bilinear:
        factors = saved_tensors(entry)
        passes = {i: (factors[1 - i] != 0) | (inputs.get(1 - i, 0) != 0) for i in inputs}
        terms = [product(entry, i, reach, cast(passes[i], REACH)) for i, reach in inputs.items()]
        return levelled(functools.reduce(operator.add, terms))
    if (
        op.chooses
        or op.moves_values
        or (op.selects and op.family is not Family.REDUCTION and not op.is_(cumprod_op))
    ):
        moved = apply(inputs)[position]
        assert moved is not None
        # A write into a large array must not cost a pass over it.
        return moved if only_moves(entry) else levelled(abs(moved))
    return _by_structure(entry, inputs, tangent.shape)


def _by_structure(entry: Entry, inputs: Mapping[int, Tensor], shape: Shape) -> Tensor:
    """Takes each element of the result to depend on all that its family allows."""
    op: Any = entry.op
    if op.family is Family.REDUCTION:
        return levelled(inputs[0].sum(entry.attributes["axis"], keepdims=entry.attributes["keepdims"]))
    if op.family is Family.ALONG_AXIS:
        return levelled(inputs[0].sum(entry.attributes["axis"], keepdims=True))
    stack = entry.specs[0][0][:-2] if op.family is Family.STACKED and not op.linear_in else ()
    rank = (
        len(stack)
        if all(x[: len(stack)] == stack for x in (shape, *[x.shape for x in inputs.values()]))
        else 0
    )
    total = functools.reduce(operator.add, [x.sum(tuple(range(rank, x.ndim))) for x in inputs.values()])
    return levelled(total).reshape(total.shape + (1,) * (len(shape) - rank))
