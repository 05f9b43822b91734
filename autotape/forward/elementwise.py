"""The tangent of an elementwise op, where a slope or a tangent may be zero while the other is infinite.

Such a term is zero if the direction does not reach it, if it is a product with a smooth zero, or if the
infinity is only an overflow. Otherwise it is unknown, and stays NaN.
"""

import functools
import math
import operator
from collections.abc import Mapping

import numpy as np

from autotape.core.op import Op
from autotape.core.tensor import Spec, Tensor, arrays_in, wrap
from autotape.forward.maps import LinearMap
from autotape.forward.tangents import REACH, ROUGH, Tangent, filled, fitted_to, is_regular, is_rough, reach_of
from autotape.graph.guesses import guess_kept, may_not_be_finite
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.logic import isfinite
from autotape.tape.record import Entry, has_unknown_poles, pole_values
from autotape.tape.rules import cotangent_dtype
from autotape.tape.zeros.kinks import with_kink
from autotape.tape.zeros.poles import at_singularity, saved_tensors


def elementwise_tangent(
    entry: Entry, apply: LinearMap, given: Mapping[int, Tangent], result: Spec, follows_reach: bool
) -> Tangent | None:
    assert entry.op is not None
    dtype = cotangent_dtype(result.dtype)
    terms = {i: term for i, t in given.items() if (term := apply({i: t.value})[0]) is not None}
    if not terms:
        return None
    total = (
        None
        if _is_traced(terms)
        else fitted_to(functools.reduce(operator.add, terms.values()), result.shape, dtype)
    )
    if total is not None and is_regular(total, not follows_reach):
        return Tangent(total)
    reaches = {i: reach_of(t) for i, t in given.items()}
    parts = [_Term(entry, apply, i, given[i].value, reaches).settled(term) for i, term in terms.items()]
    total = fitted_to(functools.reduce(operator.add, [term for term, _ in parts]), result.shape, dtype)
    reach = functools.reduce(ew.maximum, [reach for _, reach in parts])
    return Tangent(total, fitted_to(reach, result.shape, REACH) if follows_reach else None)


def _is_traced(terms: Mapping[int, Tensor]) -> bool:
    return not all(arrays_in(term._data) for term in terms.values())


class _Term:
    """What one input adds to the tangent."""

    def __init__(
        self, entry: Entry, apply: LinearMap, position: int, tangent: Tensor, reaches: Mapping[int, Tensor]
    ) -> None:
        assert entry.op is not None
        self._entry, self._apply, self._position, self._tangent = entry, apply, position, tangent
        self._op: Op = entry.op
        self._saved, self._reach, self._other = (
            saved_tensors(entry),
            reaches[position],
            reaches.get(1 - position),
        )

    @functools.cached_property
    def _slope(self) -> Tensor:
        if self._op.is_(ew.multiply) and self._entry.plan.is_built_in:
            return self._saved[1 - self._position]
        slope = self._apply({self._position: filled(self._tangent.shape, self._tangent.dtype, 1)})[0]
        assert slope is not None
        return slope

    def settled(self, term: Tensor) -> tuple[Tensor, Tensor]:
        """The term, with zero for each NaN that is known to be one, and its reach."""
        reach, singular, zero_factor = self._reach, self._singular(), self._zero_factor()
        if (
            singular is not None and not self._entry.plan.is_built_in
        ):  # a tape's zero rule has hidden the pole
            term = ew.where(singular & (self._tangent == 0), math.nan, term)
        if zero_factor is not None:
            is_constant = zero_factor if self._other is None else zero_factor & (self._other == 0)
            reach = ew.where(is_constant, 0, reach)
        if self._op.saturates:  # where a slope has underflowed, the computed function is flat nearby
            x = self._saved.get(self._position)
            is_near = ~is_rough(reach) if x is None else ~is_rough(reach) | isfinite(x)
            reach = ew.where((self._slope == 0) & is_near, 0, reach)
        if may_not_be_finite(term):
            is_smooth = ~is_rough(reach)
            is_zero = (reach == 0) | (is_smooth & (self._slope == 0))
            if zero_factor is not None and self._other is not None:
                is_zero = is_zero | (zero_factor & ~is_rough(self._other))
            is_kink = None
            if singular is not None and (is_root := self._is_like_a_root()) is not None:
                # A smooth input that stands still is of second order, so its root is at worst a kink.
                is_kink = singular & is_root & is_smooth & (self._tangent == 0)
                is_zero = is_zero | is_kink
            term = guess_kept(term, (term == term) | ~is_zero)
            term = term if is_kink is None else with_kink(term, self._tangent, is_kink & (reach != 0))
        return term, reach if singular is None else ew.where(singular & (reach != 0), ROUGH, reach)

    def _singular(self) -> Tensor | None:
        op, entry = self._op, self._entry
        if has_unknown_poles(op) or not entry.plan.is_built_in:
            return ~isfinite(self._slope)
        if not (op.square or entry.plan.poles):
            return None
        if op.is_(ew.divide, ew.power) and not pole_values(op, self._position):  # x / 0 is flat in x
            return None
        if not op.is_(ew.power) or self._saved[1].dtype.kind == "c":
            return at_singularity(entry)
        is_odd = (self._saved[1] < 0) | (self._saved[1] != ew.floor(self._saved[1]))
        return (
            None
            if type(is_odd._data) is np.ndarray and not is_odd._data.any()
            else at_singularity(entry) & is_odd
        )

    def _zero_factor(self) -> Tensor | None:
        """Where the term is multiplied by the other input, and that is zero."""
        if not self._entry.plan.is_built_in:
            return None
        if self._op.is_(ew.multiply):
            return self._slope == 0
        if self._op.is_(ew.divide) and self._position:
            return (wrap(self._entry.out) == 0) & isfinite(self._saved[1])
        return None

    def _is_like_a_root(self) -> Tensor | bool | None:
        """Whether the pole is no steeper than that of a square root."""
        if self._op.is_(ew.power) and self._entry.plan.is_built_in:
            return self._saved[1].real >= 0.5
        return self._op.is_(ew.sqrt, ew.arcsin, ew.arccos, ew.arccosh) or None
