"""Combines values into the elements of a vector, at places that may repeat: the work of `ufunc.at`."""

from collections.abc import Callable

import numpy as np

from autotape.core.convert import cast
from autotape.core.tensor import Tensor
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.indexing import scatter, scatter_add
from autotape.ops.numpy.logic import isfinite, isnan
from autotape.ops.numpy.shapes import concatenate
from autotape.ops.numpy.sorting import argsort

Binary = Callable[[Tensor, Tensor], Tensor]


def extremes_at(old: Tensor, values: Tensor, places: Tensor, largest: bool) -> Tensor:
    """As in `max`, a NaN wins, and all that attain the extreme share its gradient evenly."""
    # The last write to a place stays, so the best values go last. NaN is sorted last.
    if largest or values.dtype.kind in "fc":
        order = argsort(values if largest else -values)
    else:
        order = argsort(values)[::-1]
    best = scatter(old, values[order], places[order])
    best = ew.where((old > best if largest else old < best) | isnan(old), old, best)
    if best.dtype.kind != "f":
        return best

    def gaps(x: Tensor, top: Tensor) -> tuple[Tensor, Tensor]:
        """Zeros, whose slopes move the gradient from the one that was picked to those that equal it."""
        tied = (x == top) & isfinite(x)
        return ew.where(tied, x, 0) - ew.where(tied, top, 0), cast(tied, np.dtype(np.intp))

    gap, count = (
        own + scatter_add(others, places, shape=old.shape)
        for own, others in zip(gaps(old, best), gaps(values, best[places]), strict=True)
    )
    return ew.where(count > 1, best + gap / cast(ew.maximum(count, 1), best.dtype), best)


def folded_at(old: Tensor, values: Tensor, places: Tensor, join: Binary, apply: Binary) -> Tensor:
    """`apply(old, total)`, where the associative `join` has made one total of the values for each place."""
    order = argsort(places)
    values, places, width = values[order], places[order], 1
    with np.errstate(all="ignore"):  # values for different places meet in the branch that is not taken
        while width < len(values):  # each pass doubles the run that every value stands for
            late = values[width:]
            joined = ew.where(places[:-width] == places[width:], join(values[:-width], late), late)
            values, width = concatenate([values[:width], joined]), 2 * width
        is_last = concatenate([places[:-1] != places[1:], np.ones(1, bool)])
        results = cast(apply(old[places], values), old.dtype)
    spare = concatenate([old, zeros(1, old.dtype)])  # its last element takes the unfinished totals
    return scatter(spare, results, ew.where(is_last, places, len(old)))[:-1]
