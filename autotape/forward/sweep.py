"""Forward mode over the entries of a tape, so that a Jacobian can choose its mode after one run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.core.op import Family
from autotape.core.tensor import Spec, Tensor
from autotape.forward.link import push
from autotape.forward.reach import has_users_rule, only_moves
from autotape.forward.table import Table
from autotape.forward.tangents import Carried, Tangent, reach_of, zero_tangent
from autotape.graph.guesses import verified
from autotape.ops.numpy.elementwise import maximum
from autotape.tape.paths import leading_to
from autotape.tape.record import Entries, Entry, as_ids
from autotape.tape.rules import fitted
from autotape.tape.zeros.kinks import may_go_on
from autotape.tape.zeros.poles import Singularity, may_be_singular, saved_tensors


def finished(carried: Carried, result: Tensor) -> Tensor:
    """A result's tangent, as the caller gets it."""
    if isinstance(carried, Exception):
        raise carried
    return verified((carried or zero_tangent(result)).value).astype(result.dtype, copy=False)


class Pushforward:
    """The function from the sources' tangents, which are constants, to those of the targets."""

    def __init__(self, entries: Entries, sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
        used = leading_to(entries, [y._id for y in targets])
        self.steps = [
            x for x in entries if type(x.plan) is not str and not used.isdisjoint(as_ids(x.output_ids))
        ]
        self._sources, self._targets = sources, targets
        self._specs = {i: Spec(*spec) for x in entries for i, spec in zip(x.input_ids, x.specs, strict=False)}
        self._specs |= {y._id: Spec(y.shape, y.dtype) for y in targets}
        # Without a pole, the kinds of zero do not matter.
        least = Singularity.KINK if may_go_on() else Singularity.POLE
        self._follows_reach = any(
            _may_hide_a_pole(x) or (x.plan.may_be_singular and may_be_singular(x, least)) for x in self.steps
        )
        self._last_uses = {i: entry for entry in self.steps for i in entry.input_ids}
        for y in targets:
            self._last_uses.pop(y._id, None)

    def results_of(self, entry: Entry) -> list[Spec]:
        several = type(entry.output_ids) is tuple
        return [Spec(*x[1:]) for x in entry.out] if several else [self._specs[entry.output_ids]]

    def __call__(self, tangents: Sequence[Tensor]) -> list[Tensor]:
        table, seeds = Table(self._follows_reach), dict[int, Tangent]()
        with table.aside():
            for x, tangent in zip(self._sources, tangents, strict=True):
                seeds[x._id] = _sum(seeds.get(x._id), Tangent(fitted(tangent, x.shape, x.dtype)))
            for source, seed in seeds.items():
                table.put(source, None if _is_zero(seed) else seed)
            constants = set(seeds)  # any other tangent that is zero may still have a slope
            for entry in self.steps:
                is_constant = only_moves(entry) and table.tracked.intersection(entry.input_ids) <= constants
                _push(table, entry, self.results_of(entry))
                if is_constant and entry.output_ids in table.tracked:
                    constants.add(entry.output_ids)
                    if _is_zero(table.get(entry.output_ids)):
                        table.drop(entry.output_ids)
                for i in seeds.keys() & as_ids(entry.output_ids):  # a source that another one leads to
                    table.put(i, _sum(table.get(i), seeds[i]))
                # The smooth form of a square goes back to the inputs of the steps since its root.
                for i in () if entry.output_ids in table.roots_met else entry.input_ids:
                    if self._last_uses.get(i) is entry and i not in table.roots_met:
                        table.drop(i)
            return [finished(table.get(y._id), y) for y in self._targets]


def _may_hide_a_pole(entry: Entry) -> bool:
    """True of users' rules and of the functions of matrices."""
    op: Any = entry.op
    is_of_matrices = op.family is Family.STACKED and not (op.linear_in or op.bilinear)
    return is_of_matrices or has_users_rule(entry, entry.plan)


def _is_zero(tangent: Carried) -> bool:
    """Whether it is one element that is known to be out of reach."""
    if not isinstance(tangent, Tangent) or tangent.reach is not None:
        return False
    data = tangent.value._data
    return type(data) is np.ndarray and data.size == 1 and not data.any()


def _push(table: Table, entry: Entry, results: list[Spec]) -> None:
    op: Any = entry.op
    if op.forward_rule is None:
        push(table, entry, results)
        return
    given = table.of_inputs(entry.input_ids, entry.plan.wanted)
    if any(tangent is not None for tangent in given):
        found = op.forward_rule(tuple(saved_tensors(entry).values()), given, True, **entry.attributes)[1]
        for output, tangent in zip(entry.output_ids, found, strict=True):
            table.put(output, tangent)


def _sum(first: Carried, second: Tangent) -> Any:
    if not isinstance(first, Tangent):
        return first or second
    return Tangent(first.value + second.value, maximum(reach_of(first), reach_of(second)))
