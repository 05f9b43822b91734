"""At a kink or a tie, a gradient must be a subgradient: an average of the gradients close by.

Those are known only from samples, so a gradient is refuted only in ways that few samples settle: by one
element's range, by a direction in which all samples agree, or by any direction if the kink is convex.
"""

import functools
from collections.abc import Callable

import numpy as np

from autotape.core.tensor import Array
from autotape.testing.derivatives import element_at, packed, unpacked, values_along
from autotape.testing.point import Point, random_like
from autotape.testing.report import Failure, Skipped
from autotape.testing.trial import NO_GRADIENT, Trial, largest

MOST_ELEMENTS = 100  # the samples must outnumber them
# A feature that is narrower than the first radius is no kink.
_RADII = 1e-6, 1e-12
_SLACK = 0.02  # of the largest slope
_MOST_OUTPUTS, _MOST_KINKS, _ROUNDS = 12, 3, 4
Gradient = Callable[[Array], Array]  # at a displacement


def kinks_have_subgradients(trial: Trial) -> None:
    if not trial.upstreams:
        raise Skipped(NO_GRADIENT)
    point = trial.point.in_precision(np.float64)
    x, outputs, rng = packed(point.arrays), point.floating_values(), point.random()
    values = packed(outputs)
    if not 0 < x.size <= MOST_ELEMENTS or not (np.isfinite(x).all() and np.isfinite(values).all()):
        raise Skipped(f"no example was finite, with at most {MOST_ELEMENTS} elements")
    scale = np.maximum(np.abs(x), 1)

    def gradient(upstream: Array, move: Array) -> Array:
        upstreams = [g.astype(y.dtype) for g, y in zip(unpacked(upstream, outputs), outputs, strict=True)]
        return packed(point.moved_to(unpacked(x + scale * move, point.arrays)).gradients(upstreams))

    directions = [random_like(rng, [x])[0] for _ in range(4)]
    directions += [-d for d in directions]
    if not values.size or _is_steady(functools.partial(gradient, packed(trial.upstreams)), directions[0]):
        return
    if not _has_finite_slopes(point, x, values, [scale * d for d in directions]):
        return
    rows = [
        (output, functools.partial(gradient, 1.0 * (np.arange(values.size) == output)))
        for output in rng.permutation(values.size)[:_MOST_OUTPUTS]
    ]
    for output, row in [pair for pair in rows if not _is_steady(pair[1], directions[0])][:_MOST_KINKS]:
        claimed, nearby = row(0 * x), []
        for radius in _RADII:
            nearby.append(_refutation(row, claimed, radius, directions, scale, rng))
            if nearby[-1] is None:
                break
        else:
            raise _failure(point, outputs, output, claimed, nearby[0])  # type: ignore[arg-type]


def _is_steady(gradient: Gradient, direction: Array) -> bool:
    here = gradient(0 * direction)
    try:
        gaps = [np.abs(gradient(side * _RADII[0] * direction) - here).max() for side in (-1, 1)]
    except Exception:  # the edge of the domain
        return True
    return bool(np.max(gaps) <= 1e-3 * largest(here) + 1e-4)


def _has_finite_slopes(point: Point, x: Array, values: Array, directions: list[Array]) -> bool:
    """False at a jump, a pole or the edge of the domain, where there is no subgradient."""
    coarse, fine = (
        np.array([abs(values_along(point, x, d, values.size, step) - values) / step for d in directions])
        for step in (1e-6, 1e-9)
    )
    return bool((fine <= 1.2 * coarse + 1e-5 * (1 + np.abs(values))).all())


def _refutation(
    gradient: Gradient,
    claimed: Array,
    radius: float,
    directions: list[Array],
    scale: Array,
    rng: np.random.Generator,
) -> Array | None:
    """The gradients close by, if `claimed` is no average of them."""
    moves, samples, size = list[Array](), list[Array](), claimed.size
    # Ramps break ties as a stable sort does.
    usual = [*np.eye(size), np.linspace(0.1, 1, size), np.linspace(1, 0.1, size)]
    for attempt in range(_ROUNDS):
        try:
            samples += [gradient(radius * d) for d in directions]
        except Exception:  # the edge of the domain
            return None
        moves += [scale * d for d in directions]
        nearby = np.array(samples)
        if not np.isfinite(nearby).all():
            return None
        if not np.isfinite(claimed).all():
            return nearby
        if (witness := _separating(claimed, nearby, np.array(moves))) is None:
            return None
        witness = witness / scale / np.abs(witness / scale).max()
        aimed = [witness + noise * rng.normal(size=size) for noise in np.geomspace(1e-3, 1, 12)]
        aimed += [d + 1e-2 * rng.normal(size=size) for d in usual if not attempt]
        directions = [*aimed, *[-d for d in aimed], *rng.normal(size=(16 + size, size))]
    return nearby


def _separating(claimed: Array, nearby: Array, moves: Array) -> Array | None:
    """A direction in which the claimed slope is greater than all those close by."""
    centre, slack = nearby.mean(0), _SLACK * max(largest(nearby), largest(claimed)) + 1e-4
    offset, spread = claimed - centre, nearby - centre
    _, lengths, axes = np.linalg.svd(spread, full_matrices=False)
    axes = axes[lengths > 0.1 * slack]
    candidates = [offset - offset @ axes.T @ axes, *np.diag(np.sign(offset))]
    # Only at a convex or a concave kink does a move find the greatest slope in its own direction.
    work = nearby @ moves.T
    monotony = work.diagonal()[:, None] + work.diagonal() - work - work.T
    if min(monotony.max(), -monotony.min()) <= 1e-3 * np.abs(monotony).max():
        candidates.append(offset)
    for direction in candidates:
        slopes = spread @ direction
        if offset @ direction > slopes.max() + 0.05 * np.ptp(slopes) + slack * np.linalg.norm(direction):
            return direction
    return None


def _failure(point: Point, outputs: list[Array], output: int, claimed: Array, nearby: Array) -> Failure:
    def shown(gradient: Array) -> str:
        parts = [(g.round(4) + 0).tolist() for g in unpacked(gradient, point.arrays)]
        return ", ".join(f"{name}: {part}" for name, part in zip(point.names, parts, strict=True))

    names = ["result"] if len(outputs) == 1 else [f"result {i}" for i in range(len(outputs))]
    distinct = list(dict.fromkeys(map(shown, nearby)))
    fault = "no subgradient" if np.isfinite(claimed).all() else "not finite, though all slopes there are"
    return Failure(
        f"at a kink or a tie, the gradient is {fault}",
        {
            "gradient of": element_at(names, outputs, output)[1],
            "the tape gives": shown(claimed),
            "gradients close by": "; ".join(distinct[:3]) + "; ..." * (len(distinct) > 3),
        },
        "Return an average of the gradients close by. If such inputs cannot occur, leave them out with "
        "domain= or strategy=.",
    )
