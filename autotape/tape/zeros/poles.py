"""Finds the entries of a tape whose slope may be infinite (a pole) or may jump (a kink).

An elementwise op has its poles at the finite ends of its domain. An op with a `square` has a kink at zero.
"""

import enum
import functools
import operator
from collections.abc import Iterator

import numpy as np

from autotape.core.op import ZERO_SLOPE, Attributes, Op
from autotape.core.tensor import Array, Placeholder, Tensor, arrays_in, wrap
from autotape.graph.ir import Graph, subgraphs
from autotape.kernels.runtime.probes import contains
from autotape.ops.custom import custom_rule
from autotape.ops.numpy.elementwise import power
from autotape.tape.record import Entry, has_unknown_poles, pole_values


class Singularity(enum.IntEnum):
    NONE = 0
    KINK = 1  # it matters only to a second derivative
    POLE = 2


def saved_tensors(entry: Entry) -> dict[int, Tensor]:
    """The saved inputs, by position."""
    ids = entry.input_ids
    return {i: wrap(data, ids[i] or None) for i, data in zip(entry.plan.saved, entry.saved, strict=True)}


def _places(entry: Entry) -> Iterator[tuple[Array | Placeholder, float]]:
    """Each saved array, with a value that it has at a pole."""
    for slot, value in entry.plan.poles:
        yield entry.out if slot is None else entry.saved[slot], value


def _is_whole_power(entry: Entry) -> bool:
    """`x ** 3` is smooth at zero, where activations often are."""
    assert entry.op is not None
    if not entry.op.is_(power):
        return False
    exponent = entry.saved[1]
    return type(exponent) is np.ndarray and not exponent.ndim and bool(exponent.real >= 1)


def may_be_singular(entry: Entry, least: Singularity) -> bool:
    """Whether the entry may be at one that is at least so bad, as far as its values are known."""
    op, plan = entry.op, entry.plan
    assert op is not None
    if has_unknown_poles(op):
        return True
    if plan.poles:
        return not _is_whole_power(entry) and any(_may_hold(*place) for place in _places(entry))
    if op.square:
        zeros = [entry.out] if plan.saves_out else entry.saved
        return least is Singularity.KINK and all(_may_hold(data, 0.0) for data in zeros)
    return _inside(op, entry.attributes) >= least


def _may_hold(data: object, value: float) -> bool:
    if type(data) is np.ndarray:
        return contains(data, value)
    arrays = arrays_in(data)
    return not arrays or any(contains(array, value) for array in arrays)


def at_singularity(entry: Entry) -> Tensor:
    """True for the elements of the result that may be at the entry's pole or kink."""
    if entry.plan.poles:
        return functools.reduce(operator.or_, [wrap(data) == value for data, value in _places(entry)])
    zeros = [entry.out] if entry.plan.saves_out else entry.saved
    return functools.reduce(operator.and_, [wrap(data) == 0 for data in zeros])


def is_bounded(entry: Entry) -> bool:
    """Whether the result is sure to be finite at the entry's poles and kinks."""
    op = entry.op
    assert op is not None
    if op.square or not op.is_built_in or len(op.inputs) > 1 or not entry.plan.poles or entry.attributes:
        return bool(op.square)
    with np.errstate(all="ignore"):
        return bool(np.isfinite(op.compute(np.array(pole_values(op, 0)))).all())


def _inside(op: Op, attributes: Attributes) -> Singularity:
    """Of an op that stands for others."""
    if op.resolves_doubt:
        return Singularity.POLE
    if rule := custom_rule(op, attributes):
        return Singularity(rule.singularity or 0)
    return max([in_graph(item.graph()) for item in subgraphs(op, attributes)], default=Singularity.NONE)


def of_op(op: Op, attributes: Attributes, varies: list[bool]) -> Singularity:
    """The worst that an op may be at, if only the marked inputs vary."""
    if op.gradient is ZERO_SLOPE or not any(varies):
        return Singularity.NONE
    if has_unknown_poles(op) or any(
        is_varying and pole_values(op, position) for position, is_varying in enumerate(varies)
    ):
        return Singularity.POLE
    return Singularity.KINK if op.square else _inside(op, attributes)


def in_graph(graph: Graph) -> Singularity:
    if graph.singularity is None:
        found = [
            of_op(
                node.op, node.attributes, [x.constant is None and x.dtype.kind in "fc" for x in node.inputs]
            )
            for node in graph.nodes
        ]
        graph.singularity = max(found, default=Singularity.NONE)
    return Singularity(graph.singularity)
