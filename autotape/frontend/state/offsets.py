"""Knows traced integers as sums of others, so that `x[i : i + 3]` has a known length."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from autotape.core.tensor import Tensor
from autotape.core.variable import Variable
from autotape.frontend.state.kinds import is_traced
from autotape.frontend.state.session import Session


class Offset(NamedTuple):
    terms: frozenset[tuple[object, int]]  # traced integers, each with its factor
    constant: int


def offset_of(session: Session, value: object) -> Offset | None:
    """None for all but integers."""
    if isinstance(value, int | np.integer):
        return Offset(frozenset(), int(value))
    if (
        not isinstance(value, Tensor)
        or isinstance(value, Variable)
        or value.shape
        or value.dtype.kind not in "iu"
    ):
        return None
    if type(value._data) is np.ndarray:
        return Offset(frozenset(), int(value._data))
    return session.offsets.get(value._data) or Offset(frozenset([(value._data, 1)]), 0)


def combined(a: Offset, b: Offset, factor: int) -> Offset:
    """`a + factor * b`"""
    terms = Counter(dict(a.terms))
    terms.update({value: factor * weight for value, weight in b.terms})
    return Offset(frozenset(pair for pair in terms.items() if pair[1]), a.constant + factor * b.constant)


def note_offset(session: Session, name: str, a: object, b: object, result: object) -> None:
    first, second = offset_of(session, a), offset_of(session, b)
    if not (
        first and second and isinstance(result, Tensor) and is_traced(result) and result.dtype == np.int64
    ):
        return
    if name in ("Add", "Sub"):
        session.offsets[result._data] = combined(first, second, 1 if name == "Add" else -1)
    elif name == "Mult" and not (first.terms and second.terms):
        traced, factor = (first, second) if first.terms else (second, first)
        session.offsets[result._data] = combined(Offset(frozenset(), 0), traced, factor.constant)


def is_small(session: Session, value: object) -> bool:
    """Whether an integer is so close to a loop's position, or to zero, that no sum or product overflows."""
    offset = offset_of(session, value)
    if offset is None or abs(offset.constant) >= 2**30:
        return False
    return all(term in session.counters and abs(factor) <= 2**10 for term, factor in offset.terms)
