"""The slopes of a function of one real number, each with a bound on its error, from its values alone.

No one step suits steep functions, large offsets and nearby kinks alike, so the function is sampled on a
ladder of steps. Each run of five rungs gives a slope from the left, one from the right and a central one.
Their disagreement and the function's noise bound the error, and each output takes its own best run.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from autotape.core.tensor import Array

# Not a power of two, under which rounding errors repeat from rung to rung and pass for a slope.
_RATIO = 2.3
_STEPS = 0.25 / _RATIO ** np.arange(35)[:, None]
_RUN = 5
# On so many of the finest runs, whatever a polynomial does not explain is noise.
_NOISY_RUNS = 6
_TINY = np.finfo(float).tiny


class Slopes(NamedTuple):
    """Two readings of each output's slope, in two rows.

    Small wiggles may be part of the function, or rounding inside it. The first row takes them for the
    one and the second for the other. Most functions have none, and then the rows are equal.
    """

    value: Array
    error: Array
    smooth: Array  # per output: false at a kink, a jump or a pole, and where a value is not finite
    frozen: Array  # per output: true if the finest steps do not move it


def slopes_at_zero(
    sample: Callable[[float], Array], eps: float, magnitude: float, alive: Array | bool
) -> Slopes:
    """The slopes of `sample`, whose outputs are rounded to `eps` of their own size or of `magnitude`.

    `alive` marks the outputs that are known to move along some other line.
    """
    centre = sample(0.0)
    moves, sides, central, spread = _runs(sample, centre, _STEPS)
    residuals = _finite(np.abs(np.diff(sides, axis=1)) * _STEPS[_RUN:])

    distances = _finite(np.abs(moves))
    reach = np.maximum.accumulate(distances.max(0)[::-1])[::-1]  # the largest move within each step
    # An output that does not move may have been absorbed, as in log(1 + exp(-50)), by a term of size 1.
    frozen = distances[:, -1].max(0) == 0
    rounding = eps * (np.abs(centre) + np.where(frozen & np.logical_not(alive), 1.0, magnitude)) + _TINY
    noise = np.maximum(rounding + eps * reach[:-_RUN], residuals[:, -_NOISY_RUNS:].max((0, 1)))

    fine, fine_error = _best(central[:-1], spread, noise)
    stair = np.where(frozen, _stair_height(distances), 0)
    wiggle = _plateau(residuals, 1e-4 * reach[0])
    coarse, coarse_error = _best(central[:-1], spread, np.maximum(noise, np.maximum(stair, wiggle)))
    # Wiggles that leave no slope behind are the rounded corner of a kink, and no noise.
    noisy = (stair > 0) | (coarse_error <= 1e-2 * reach[0])
    coarse, coarse_error = np.where(noisy, coarse, fine), np.where(noisy, coarse_error, fine_error)

    error = np.where(stair > 0, coarse_error, fine_error)
    slope = np.maximum(np.abs(fine), np.abs(coarse))
    smooth = np.isfinite(error) & (error <= 1e-3 * slope + 1e-7 * reach[0] + 3e4 * rounding)
    return Slopes(np.array([fine, coarse]), np.array([fine_error, coarse_error]), smooth, frozen)


def quick_slopes_at_zero(sample: Callable[[float], Array], eps: float, magnitude: float) -> Slopes:
    """From a few middling steps, which suit most functions. Only precise slopes count as smooth.

    These are good enough to confirm a derivative, and never to refute one.
    """
    centre, steps = sample(0.0), _STEPS[3:9]
    _, _, central, (spread,) = _runs(sample, centre, steps)
    error = 3 * spread + 8 * eps * (np.abs(centre) + magnitude) / steps[-1] + _TINY
    precise = np.isfinite(error) & (error <= 1e-7 * np.abs(central[0]) + 1e-10 * magnitude + _TINY)
    return Slopes(central[:1], error[None], precise, np.zeros_like(precise))


def _runs(sample: Callable[[float], Array], centre: Array, steps: Array) -> tuple[Array, Array, Array, Array]:
    """The moves and one-sided slopes on both sides, the central slopes, and how far they differ."""
    moves = np.array([[sample(side * step) for step in steps[:, 0]] for side in (-1, 1)]) - centre
    quotients = moves / np.array([-steps, steps])
    sides = _extrapolated(quotients, _RATIO)
    central = _extrapolated(quotients.mean(0), _RATIO**2)
    spread = np.abs(sides - central).max(0)
    spread = np.maximum(np.maximum(spread[:-1], spread[1:]), np.abs(np.diff(central, axis=0)))
    return moves, sides, central, spread


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)


def _extrapolated(quotients: Array, ratio: float) -> Array:
    """Richardson's extrapolation of each run to a step of zero. The rungs are the second to last axis."""
    for power in range(1, _RUN):
        coarser, finer = quotients[..., :-1, :], quotients[..., 1:, :]
        quotients = finer + (finer - coarser) / (ratio**power - 1)
    return quotients


def _best(estimates: Array, spread: Array, noise: Array) -> tuple[Array, Array]:
    """The most precise estimate that no finer run contradicts: wide steps can miss a narrow feature."""
    errors = 3 * spread + 8 * noise / _STEPS[_RUN - 1 : -1]
    errors = np.where(np.isfinite(errors), errors, np.inf)[::-1]
    estimates = _finite(estimates)[::-1]
    consistent = np.maximum.accumulate(estimates - errors) <= np.minimum.accumulate(estimates + errors)
    chosen = np.where(consistent, errors, np.inf).argmin(0), np.arange(errors.shape[1])
    return estimates[chosen], errors[chosen]


def _stair_height(distances: Array) -> Array:
    """How far an output goes when it first moves, or zero unless it moves on both sides."""
    first = np.where(distances > 0, distances, np.inf).min(1)
    return _finite(first.max(0))


def _plateau(residuals: Array, limit: Array) -> Array:
    """The largest residual below `limit` that does not grow with the step. A kink's is on one side only."""
    rising = np.maximum.accumulate(residuals[:, ::-1], axis=1)
    level = (rising[:, 3:] <= 10 * rising[:, :-3]) & (rising[:, 3:] <= limit)
    return np.where(level, rising[:, 3:], 0).max(1).min(0)
