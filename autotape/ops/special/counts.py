"""Quantiles of the distributions of counts. They are steps, and so have no slope."""

import numpy as np
from scipy import special

from autotape.core.op import Case, Family
from autotape.core.tensor import Array
from autotape.ops.declare import POSITIVE, primitive
from autotape.ops.special.gamma import in_double

_PROBABILITY = (0.0, 1.0)
_SEARCHED_MEAN = 1e6  # above it, the expansion is off by less than 1e-4 of a count


@primitive(
    "special.count_quantile",
    Family.ELEMENTWISE,
    differentiable=False,
    domain=(_PROBABILITY, range(1, 9), _PROBABILITY),
    cases=[Case((3,), (), (), distribution="binom", method="ppf")],
)
def count_quantile(q: Array, first: Array, last: Array, *, distribution: str, method: str) -> Array:
    """SciPy's `ppf` or `isf`, given the first and the last of at most two shape parameters."""
    from scipy import stats  # slow to import

    theirs = getattr(stats, distribution)
    found = getattr(theirs, method)(*[x.astype(float) for x in (q, first, last)[: 1 + theirs.numargs]])
    return np.asarray(
        found, np.result_type(np.float32, *[x for x in (q, first, last) if x.dtype.kind == "f"])
    )


@primitive("special.poisson_count", Family.ELEMENTWISE, differentiable=False, domain=(_PROBABILITY, POSITIVE))
@in_double
def poisson_count(q: Array, mean: Array) -> Array:
    """The Poisson quantile for q strictly between 0 and 1, much faster than by SciPy's search."""
    z, spread = special.ndtri(q), np.sqrt(mean)
    guess = mean + spread * z + (z * z + 2) * (1 / 6 - z / (72 * np.maximum(spread, 1)))  # Cornish and Fisher
    count = np.floor(np.maximum(guess, 0))
    searched = np.flatnonzero((mean <= _SEARCHED_MEAN) & (q > 0) & (q < 1))
    for step in (1, -1):
        pending = searched
        while len(pending):
            enough = special.pdtr(count[pending] + min(step, 0), mean[pending])
            pending = pending[enough < q[pending] if step > 0 else enough >= q[pending]]
            count[pending] += step
    return count
