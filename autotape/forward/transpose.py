"""The tangents of an op that has only a backward rule.

The rule is linear in its upstream. It runs once on a dummy, under a tape, and the gradient of that is the
map the other way.
"""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from autotape.core.dispatch import is_tracing, run
from autotape.core.placement import broadcast_over, is_placed, placement_of
from autotape.core.tensor import Spec, Tensor, arrays_in, wrap
from autotape.forward.linearity import LinearityCheck, not_linear
from autotape.forward.tangents import fitted_to
from autotape.graph.marks import chosen, spread
from autotape.ops.custom import custom_op
from autotape.ops.numpy.elementwise import copy_op, maximum, stop_gradient_op
from autotape.ops.numpy.shapes import broadcast_to
from autotape.tape.cotangents import Cotangents
from autotape.tape.record import Entry, RulePlan
from autotape.tape.rule_calls import checking_rules
from autotape.tape.rules import bare_rules, cotangent_dtype
from autotape.tape.tape import InnerTape


class Transpose:
    """A `LinearMap`. `gradients` has what the rules gave for the dummy, by the position of the input."""

    def __init__(self, entry: Entry, plan: RulePlan, results: Sequence[Spec]) -> None:
        assert entry.op is not None
        is_users = not plan.is_built_in or entry.op.is_(custom_op)
        is_placed_op = any(placement_of(shape) for shape, _ in (*entry.specs, *results))
        may_compare = is_users and not is_tracing() and not is_placed_op
        self._varies = [spec.dtype.kind in "fc" for spec in results]
        upstreams = [_dummy(spec, may_compare) for spec in results]
        self._dummies, self._check = chosen(upstreams, self._varies), LinearityCheck(may_compare)
        # The same tensor may be two inputs, so the totals go by position.
        by_position = entry._replace(input_ids=range(len(entry.specs)))
        totals = Cotangents(())
        self._tape = InnerTape(persistent=True, watch_accessed_variables=False)
        with self._tape, checking_rules(self._check.call_rule):
            self._tape.watch(self._dummies)
            upstream = tuple(upstreams) if type(entry.output_ids) is tuple else upstreams[0]
            totals.add_parts(by_position, bare_rules(entry, plan, upstream))
            found = {i: g for i in plan.positions if (g := totals.finish(i)) is not None}
            self.gradients = {i: broadcast_over(g, placement_of(entry.specs[i][0])) for i, g in found.items()}
        self._tape._record.stop_listening()  # it is never entered again

    def __call__(self, given: Mapping[int, Tensor]) -> list[Tensor | None]:
        targets = [self.gradients[i] for i in given if i in self.gradients]
        tangents = [
            fitted_to(t, g.shape, g.dtype)
            for i, t in given.items()
            if (g := self.gradients.get(i)) is not None
        ]
        with checking_rules(None):
            found = self._tape.pull_back(targets, self._dummies, tangents)
        if self._check.unproven and _differ(
            [*zip(targets, tangents, strict=True)], [*zip(self._dummies, found, strict=True)]
        ):
            raise not_linear(*self._check.unproven[0])
        return spread(found, self._varies)


def _dummy(result: Spec, is_random: bool) -> Tensor:
    """A random one is large, so that an op which clips, rounds or shifts it fails `_differ`."""
    dtype = cotangent_dtype(result.dtype)
    if is_random and dtype.kind in "fc":
        drawn = np.random.default_rng(0).uniform(-1, 1, result.shape)
        return wrap(np.asarray((drawn + np.sign(drawn)) * np.finfo(dtype).eps ** -0.2, dtype))
    ones = broadcast_to(np.ones((), dtype), tuple(result.shape))
    return run(copy_op.op, (broadcast_over(ones, placement_of(result.shape)),), {})


Pairs = Sequence[tuple[Tensor, Tensor | None]]


def _differ(first: Pairs, second: Pairs) -> bool:
    """Whether two inner products differ by more than rounding. For a map and its transpose they do not."""
    sides = [
        [stop_gradient_op(a.conj() * b).real for a, b in pairs if b is not None and not is_placed(b)]
        for pairs in (first, second)
    ]
    terms = [*sides[0], *[-x for x in sides[1]]]
    if not terms:
        return False
    slack = max(float(np.finfo(x.dtype).eps) for x in terms) ** 0.5
    total, scale = (sum([x.sum() for x in some[1:]], some[0].sum()) for some in (terms, [*map(abs, terms)]))
    # Where all slopes cancel, both products are nothing but rounding.
    noise = 16 * slack**2 * _largest([b for _, b in first]) * _largest([a for a, _ in second])
    return any(x.any() for x in arrays_in((abs(total) > slack * scale + noise)._data))


def _largest(tensors: Sequence[Tensor | None]) -> Tensor | int:
    sizes = [abs(stop_gradient_op(x)).max(initial=0) for x in tensors if x is not None and not is_placed(x)]
    return functools.reduce(maximum, sizes) if sizes else 0
