"""The usual step of eager forward mode, on plain arrays: nothing looks on, and every zero is out of reach."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.core.op import Attributes, Family, Op
from autotape.core.tensor import BORROWED, Array
from autotape.kernels.runtime.probes import contains, is_finite
from autotape.ops.numpy.elementwise import add
from autotape.tape.array_rules import rules_on_arrays
from autotape.tape.record import Entry, plan_for

_ADD = add.op.compute


def tangent_on_arrays(
    op: Op, inputs: Sequence[Array], tangents: Sequence[Array | None], attributes: Attributes, out: Array
) -> Array | None:
    """None if the step needs more care than that."""
    if op.gradient.forward is not None and not (op.selects and op.gradient.forward.built_in):
        return None
    if out is inputs[0] and op.linear_in and tangents[0] is not None and op.family is Family.ELEMENTWISE:
        return (
            tangents[0] if all(rule.built_in for rule in op.gradient.rules) else None
        )  # it has changed nothing
    if op.family is Family.ELEMENTWISE:
        found = (
            None if attributes or (op.square and contains(out, 0.0)) else _by_rules(op, inputs, tangents, out)
        )
    elif not all(rule.built_in for rule in op.gradient.rules):
        return None
    elif op.bilinear:
        (x, y), (s, t) = inputs, tangents
        terms = [
            op.compute(*pair, **attributes)
            for pair in ((s, y), (x, t))
            if pair[0] is not None and pair[1] is not None
        ]
        found = np.asarray(terms[0] if len(terms) == 1 else _ADD(*terms))
    elif (
        op.linear_in and op.compute is not op.in_place and all(t is not None for t in tangents[op.linear_in])
    ):
        given: list[Any] = list(inputs)
        given[op.linear_in] = tangents[op.linear_in]
        found = np.asarray(op.compute(*given, **attributes))
        if op.moves_values and found.dtype == out.dtype:
            return found
    else:
        return None
    if found is None or found.dtype != out.dtype or not is_finite(found):
        return None
    if found.shape != out.shape:
        found = np.broadcast_to(found, out.shape)
    if not contains(found, 0.0):
        return found
    return found if op.family is Family.ELEMENTWISE and _zeros_were_there(found, tangents) else None


def _zeros_were_there(found: Array, tangents: Sequence[Array | None]) -> bool:
    is_zero = found == 0
    return not any((is_zero & (t != 0)).any() for t in tangents if t is not None)


def _by_rules(op: Op, inputs: Sequence[Array], tangents: Sequence[Array | None], out: Array) -> Array | None:
    """With the kernels of the backward sweep, since an elementwise rule is its own transpose."""
    total, gradient = None, op.gradient
    for position, tangent in enumerate(tangents):
        if tangent is None:
            continue
        wanted = tuple([i == position for i in range(len(inputs))])
        plan = gradient.plans.get(wanted) or plan_for(op, gradient, wanted)
        kernel = plan.on_arrays
        if kernel is None:
            specs, saved = [(x.shape, x.dtype) for x in inputs], [inputs[i] for i in plan.saved]
            entry = Entry(op, [BORROWED] * len(inputs), BORROWED, plan, gradient, {}, specs, saved, out)
            kernel = rules_on_arrays(entry, plan, tangent, (plan, ()))
        if not kernel or tangent.dtype != out.dtype:
            return None
        parts = kernel(tangent, *[inputs[i] for i in plan.saved], *[out] * plan.saves_out)
        if not parts:
            return None
        total = parts[0] if total is None else np.asarray(_ADD(total, parts[0]))
    return total
