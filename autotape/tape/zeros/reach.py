"""Tells the zeros of a gradient apart, by following which elements have any effect on the target.

An element is *reached* unless it was not selected, or was multiplied by a zero that has no pole of its own.
The reach goes backwards as a gradient does, and is a tensor that is zero where an element is not reached.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from autotape.core.convert import cast
from autotape.core.op import Family
from autotape.core.tensor import BORROWED, Tensor, wrap
from autotape.graph.guesses import guess
from autotape.ops.custom import custom_op
from autotape.ops.numpy.creation import arange, ones
from autotape.ops.numpy.cumulative import cumprod_op
from autotape.ops.numpy.elementwise import divide
from autotape.ops.numpy.logic import isinf
from autotape.ops.numpy.shapes import broadcast_to
from autotape.sizes.shapes import reduced_shape
from autotape.tape.record import Entry, RulePlan, as_ids, has_unknown_poles
from autotape.tape.rules import Parts, Piece, bare_rules
from autotape.tape.zeros.poles import at_singularity, is_bounded, saved_tensors

Reach = Tensor | tuple[Tensor, ...]
_GOLDEN = (math.sqrt(5) - 1) / 2


def steep_values(entries: Iterable[Entry], singular: set[int]) -> dict[int, Tensor]:
    """By ID, true where a value may stem from a pole or a kink. `singular` has those entries' results."""
    steep: dict[int, Tensor] = {}
    for entry in entries:
        op, outputs = entry.op, as_ids(entry.output_ids)
        if op is None or type(entry.plan) is not RulePlan:
            continue
        marks = [steep[i] for i in entry.input_ids if i in steep]
        if op.family is not Family.ELEMENTWISE:
            marks = [mark.any() for mark in marks]
        if outputs[0] in singular and (entry.plan.poles or not has_unknown_poles(op)):
            marks.append(at_singularity(entry) if entry.plan.poles or op.square else wrap(np.array(True)))
        if marks:
            steep.update(dict.fromkeys(outputs, functools.reduce(operator.or_, marks)))
    return steep


def unbounded_values(entries: Sequence[Entry], singular: set[int]) -> dict[int, Tensor]:
    """Like `steep_values`, for the poles at which the value is infinite too, as that of `log` is."""
    unbounded = [
        entry for entry in entries if as_ids(entry.output_ids)[0] in singular and not is_bounded(entry)
    ]
    return steep_values(entries, {i for entry in unbounded for i in as_ids(entry.output_ids)})


def unless_saturated(
    entry: Entry, plan: RulePlan, g: Tensor, reaches: Parts, unbounded: dict[int, Tensor]
) -> Parts:
    """Where a slope has underflowed, the computed function is flat nearby, and nothing is reached."""
    marks = [unbounded[i] for i in entry.input_ids if i in unbounded]
    slopes = bare_rules(entry, plan, ones(g.shape, g.dtype))
    return [
        (i, reach * cast(guess(True, functools.reduce(operator.or_, marks, slope != 0)), g.dtype))
        for (i, slope), (_, reach) in zip(slopes, reaches, strict=True)
    ]


def irregular(x: Tensor, salt: int) -> Tensor:
    """`x` times weights between 1 and 2 on each axis, so that no sum of its elements vanishes by symmetry."""
    for axis, size in enumerate(x.shape or (1,)):
        steps = arange(size).reshape((size, *[1] * (x.ndim - 1 - axis)) if x.ndim else ())
        x = x * cast(1 + (steps + 1 + 7 * salt + 3 * axis) * _GOLDEN % 1, x.dtype)
    return x


def indicator(x: Tensor) -> Tensor:
    """1 where `x` is not zero."""
    return cast(x != 0, x.dtype)


def by_structure(entry: Entry, plan: RulePlan, reach: Reach) -> Parts:
    """Takes each element of the result to depend on all that its family allows."""
    op, shapes = entry.op, [shape for shape, _ in entry.specs]
    assert op is not None
    parts = [x for x in (reach if isinstance(reach, tuple) else (reach,)) if x is not None]
    if op.family is Family.ELEMENTWISE:
        return [(i, sum(parts[1:], parts[0])) for i in plan.positions]
    if op.family is Family.REDUCTION:
        return [
            (
                0,
                broadcast_to(
                    parts[0].reshape(reduced_shape(shapes[0], entry.attributes["axis"], True)), shapes[0]
                ),
            )
        ]
    if op.family is Family.ALONG_AXIS:
        return [(0, broadcast_to(parts[0].sum(entry.attributes["axis"], keepdims=True), shapes[0]))]
    rank = max(len(shapes[0]) - 2, 0) if op.family is Family.STACKED else 0
    if op.family is Family.STACKED and entry.specs[-1][1].kind in "iu":  # a label for each row
        rank = len(shapes[-1])
    totals = [x.sum(tuple(range(rank, x.ndim))) for x in parts]
    total = sum(totals[1:], totals[0])
    return [
        (i, broadcast_to(total.reshape(total.shape + (1,) * (len(shapes[i]) - rank)), shapes[i]))
        for i in plan.positions
    ]


def reach_rules(
    entry: Entry, plan: RulePlan, reach: Reach, gradients: Parts, steep: dict[int, Tensor]
) -> Parts:
    """The reach of the wanted inputs. `gradients` are what the entry's own rules gave."""
    op = entry.op
    assert op is not None
    is_simple = op.family in (Family.ELEMENTWISE, Family.REDUCTION)
    is_linear = not (plan.saved or plan.saves_out) and not op.is_(custom_op)
    if not plan.is_built_in or op.is_(custom_op):
        parts = _of_unknown_rule(entry, plan, reach, gradients)
    elif op.bilinear:
        parts = bare_rules(_with_indicators(entry, steep), plan, reach)
    elif op.is_(cumprod_op):  # a factor of zero may have a pole of its own
        units = ones(*entry.specs[0])._data
        parts = bare_rules(
            entry._replace(input_ids=[BORROWED], output_ids=BORROWED, saved=[units], out=units), plan, reach
        )
    elif op.chooses or op.family is Family.GATHER or (op.selects and (plan.saved or not is_simple)):
        parts = bare_rules(entry, plan, reach)
    elif is_linear and not is_simple and isinstance(reach, Tensor):
        parts = bare_rules(entry, plan, irregular(reach, 0))
    elif op.is_(divide) and isinstance(reach, Tensor):
        parts = [(i, reach * _numerator(entry, steep) if i else reach) for i in plan.positions]
    else:
        parts = by_structure(entry, plan, reach)
    is_cheap = op.family in (Family.ELEMENTWISE, Family.REDUCTION, Family.VIEW, Family.GATHER)
    found: Parts = []
    for i, part in parts:
        if type(part) is Piece:
            found.append((i, part._replace(values=indicator(part.values))))
        elif is_cheap and part.shape == entry.specs[i][0]:
            # What only moves stays positive, and a write into a large array must not cost a pass over it.
            found.append((i, part if op.moves_values and plan.is_built_in else indicator(part)))
        else:
            found.append((i, guess(1, indicator(part))))
    return found


def _of_unknown_rule(entry: Entry, plan: RulePlan, reach: Reach, gradients: Parts) -> Parts:
    """A user's rule is called only once. What keeps a shape is taken to act on each element for itself."""
    first, *others = reach if isinstance(reach, tuple) else (reach,)
    widest = dict(by_structure(entry, plan, reach))
    return [
        (i, first + cast(g != 0, first.dtype) if not others and g.shape == first.shape else widest[i])
        for i, g in gradients
    ]


def _with_indicators(entry: Entry, steep: dict[int, Tensor]) -> Entry:
    """The entry of a product, with 1 for each factor that passes the other's effect on, and else 0."""
    factors = []
    for position, factor in saved_tensors(entry).items():
        passes = factor != 0
        if (is_steep := steep.get(entry.input_ids[position])) is not None:
            passes = passes | guess(True, is_steep)
        factors.append(cast(passes, factor.dtype)._data)
    return entry._replace(input_ids=[BORROWED] * len(entry.input_ids), saved=factors)


def _numerator(entry: Entry, steep: dict[int, Tensor]) -> Tensor:
    """True where a quotient passes on the effect of its denominator."""
    passes = (wrap(entry.out) != 0) | isinf(saved_tensors(entry)[1])
    is_steep = steep.get(entry.input_ids[0])
    return passes if is_steep is None else passes | guess(True, is_steep)
