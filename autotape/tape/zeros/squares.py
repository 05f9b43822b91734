"""Gives the square of a root or a norm its true derivatives at zero, where the chain rule has none.

There, the gradient of `norm(x) ** 2` goes through `sum(x * x)`, and that of `(sqrt(x) / s) ** 2` through
`x / s / s`. The values stay as they were computed.
"""

import functools
import math
from collections.abc import Callable, Collection

import numpy as np

from autotape.core.dispatch import run
from autotape.core.op import Family
from autotape.core.primitives import ASTYPE
from autotape.core.tensor import BORROWED, Tensor, next_id, wrap
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.ufuncs import where_op
from autotape.sizes.shapes import broadcast_shapes
from autotape.tape.record import Entries, Entry, RulePlan, plan_for
from autotape.tape.rerecording import copying, recorded
from autotape.tape.zeros.poles import saved_tensors

Recipe = Callable[[], Tensor]
_DEEPEST = 6  # steps between a root and its square


def with_smooth_squares(
    entries: Entries, singular: set[int], sources: Collection[int], relevant: set[int] | None
) -> list[Entry]:
    """The entries, and those of the smooth forms. `singular` has the results that may be poles or kinks."""
    roots, rewritten = Roots(), list[Entry]()
    for entry in entries:
        if entry.op is None or type(entry.plan) is not RulePlan or type(entry.output_ids) is tuple:
            rewritten.append(entry)
            continue
        if entry.op.square and entry.output_ids in singular and (twin := roots.twin_of(entry)):
            entry = _as_copy(entry, twin)
            singular.discard(entry.output_ids)
        found = roots.square_in(entry) if entry.plan.is_built_in else None
        rewritten += (added := with_smooth_form(entry, *found) if found else [entry])
        if found and relevant is not None and entry.output_ids in relevant:
            relevant.update(each.output_ids for each in added)
        if entry.plan.is_built_in and entry.output_ids not in sources:
            roots.note(entry, entry.output_ids in singular)
    return rewritten


class Roots:
    """The roots that have been met, and their multiples and views."""

    def __init__(self) -> None:
        self._entries: dict[int, Entry] = {}
        self._depths: dict[int, float] = {}
        self._first: dict[tuple[object, ...], Entry] = {}

    def __contains__(self, tensor_id: object) -> bool:
        return tensor_id in self._entries

    def __bool__(self) -> bool:
        return bool(self._entries)

    def note(self, entry: Entry, is_singular: bool) -> None:
        assert entry.op is not None
        depths = [self._depths[i] + 1 for i in entry.input_ids if i in self._depths]
        depth = 0 if entry.op.square and is_singular else min(depths, default=math.inf)
        if depth == 0 or (
            depth <= _DEEPEST and (entry.op.family is Family.VIEW or _as_multiple(entry, True))
        ):
            self._entries[entry.output_ids], self._depths[entry.output_ids] = entry, depth

    def forget(self, tensor_id: int) -> None:
        self._depths.pop(tensor_id, None)
        self._entries.pop(tensor_id, None)

    def twin_of(self, entry: Entry) -> Entry | None:
        """The same root, computed earlier. Only their sum shows whether the upstreams of the two cancel."""
        first = self._first.setdefault((entry.op, *entry.input_ids), entry)
        is_twin = first is not entry and first.output_ids in self._entries and _are_twins(first, entry)
        return first if is_twin and min(entry.input_ids) > 0 else None  # a Variable may have been assigned

    def square_in(self, entry: Entry) -> tuple[Recipe, list[Tensor]] | None:
        """If the entry squares a root: how to make its smooth form, and the factors."""
        assert entry.op is not None
        op, ids = entry.op, entry.input_ids
        if (
            not op.is_(ew.square, ew.multiply, ew.power)
            or ids[0] not in self._entries
            or entry.plan.saves_out
        ):
            return None
        factors = list(saved_tensors(entry).values())
        if op.is_(ew.power):
            exponent = factors[1]._data
            if type(exponent) is not np.ndarray or exponent.ndim or not exponent.real >= 2:
                return None
            square = self._product(ids[0], ids[0], _DEEPEST, scales=bool(exponent % 2 == 0))
            return square and (lambda: square() ** wrap(np.asarray(exponent / 2)), factors[:1])
        recipe = self._product(ids[0], ids[-1], _DEEPEST)
        return recipe and (recipe, factors)

    def _product(self, a: int, b: int, depth: int, scales: bool = True) -> Recipe | None:
        """The smooth form of `a * b`. Without `scales`, neither may be a multiple of a root."""
        first, second = self._entries.get(a), self._entries.get(b)
        if first is None or second is None or not depth:
            return None
        op = first.op
        assert op is not None
        if op.square and (a == b or _are_twins(first, second)):
            return functools.partial(_square_of, first)
        if a == b and op.family is Family.VIEW:
            inner = self._product(first.input_ids[0], first.input_ids[0], depth - 1, scales)
            return inner and functools.partial(lambda recipe: run(op, (recipe(),), first.attributes), inner)
        for step, other in ((first, b), (second, a))[: 1 + (a != b)]:
            for origin, scale in _as_multiple(step, scales):
                # A square takes both its factors back at once, so that a view among the steps still matches.
                if inner := self._product(origin, origin if a == b else other, depth - 1, scales):
                    return _scaled(inner, scale, twice=a == b)
        return None


def _scaled(inner: Recipe, scale: Callable[[Tensor], Tensor], twice: bool) -> Recipe:
    return (lambda: scale(scale(inner()))) if twice else (lambda: scale(inner()))


def _as_multiple(entry: Entry, scales: bool) -> list[tuple[int, Callable[[Tensor], Tensor]]]:
    """The ways to read the entry as an input times a factor: the input's ID, and what the factor does."""
    assert entry.op is not None
    op, ids, saved = entry.op, entry.input_ids, saved_tensors(entry)
    if op.is_(ew.copy_op, ew.positive, ASTYPE):
        return [(ids[0], lambda x: x)]
    if not scales:  # an odd power depends on the factor's sign
        return []
    if op.is_(ew.negative):
        return [(ids[0], lambda x: -x)]
    if op.is_(ew.divide) and 1 in saved:
        return [(ids[0], lambda x: x / saved[1])]
    return [(ids[1 - i], factor.__mul__) for i, factor in saved.items()] if op.is_(ew.multiply) else []


def _are_twins(first: Entry, second: Entry) -> bool:
    assert first.op is not None and second.op is not None
    same_inputs = tuple(first.input_ids) == tuple(second.input_ids) and BORROWED not in first.input_ids
    return first.op.is_(second.op) and same_inputs and first.attributes == second.attributes


def _square_of(root: Entry) -> Tensor:
    assert root.op is not None and root.op.square is not None
    return root.op.square(*_inputs(root), **root.attributes)


def _as_copy(entry: Entry, twin: Entry) -> Entry:
    result = twin.out if twin.plan.saves_out else None
    shape = broadcast_shapes(*[shape for shape, _ in twin.specs]) if result is None else result.shape
    dtype = np.finfo(np.result_type(*[dtype for _, dtype in twin.specs])).dtype
    return copying(twin.output_ids, entry.output_ids, (shape, dtype))


def _inputs(root: Entry) -> list[Tensor]:
    """A plain root saves only its result, whose square is its input."""
    if root.saved:
        return list(saved_tensors(root).values())
    return [wrap((wrap(root.out) ** 2)._data, root.input_ids[0])]


def with_smooth_form(entry: Entry, recipe: Recipe, factors: list[Tensor]) -> list[Entry]:
    """Entries that take the smooth form where the factors are zero, and elsewhere what was computed."""
    smooth, smooth_entries = recorded(recipe, _Everything())
    is_zero = (factors[0] == 0) & (factors[-1] == 0)
    computed, where = next_id(), where_op.op
    dtype = np.result_type(*[dtype for _, dtype in entry.specs])
    choice = Entry(
        where,
        (BORROWED, smooth._id, computed),
        entry.output_ids,
        plan_for(where, where.gradient, (False, True, True)),
        where.gradient,
        specs=((is_zero.shape, is_zero.dtype), (smooth.shape, smooth.dtype), (is_zero.shape, dtype)),
        saved=(is_zero._data,),
    )
    return [entry._replace(output_ids=computed), *smooth_entries, choice]


class _Everything(set[int]):
    """A gradient that goes to a tensor which is not tracked is dropped in the end."""

    def __contains__(self, tensor_id: object) -> bool:
        return tensor_id != BORROWED
