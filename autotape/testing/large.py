"""The properties of a grown example. Each takes few calls, and memory in proportion to its inputs."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from autotape.core.tensor import Array, Tensor, wrap
from autotape.testing.derivatives import packed, unpacked, values_along
from autotape.testing.differences import slopes_at_zero
from autotape.testing.modes import Property, compiled
from autotape.testing.point import arrays_of, random_like
from autotape.testing.report import Failure, Refused, Skipped
from autotape.testing.trial import NO_GRADIENT, Trial

# A loop in Python leaves ops for each element, which would take minutes to compile.
_MOST_NODES = 1000
# Of the length of the vector of terms, since errors of either sign add up as they do.
_SLACK = 1e-5


def _length(vector: Array) -> float:
    return math.sqrt(np.square(vector).sum())


def large_gradients_are_right(trial: Trial) -> None:
    """One step confirms most gradients. Only the whole ladder, on a weighted sum, may refute one."""
    if not trial.upstreams:
        raise Skipped(NO_GRADIENT)
    point, rng = trial.point, np.random.default_rng(0)
    outputs, x = point.floating_values(), packed(point.arrays)
    centre, eps = packed(outputs), max(float(np.finfo(output.dtype).eps) for output in outputs)
    direction, step = random_like(rng, [x])[0], eps ** (1 / 3) / 16
    if not np.isfinite(centre).all():  # beside such a result, even a zero upstream may turn into NaN
        direction[~np.isfinite(packed(point.gradients(trial.upstreams)))] = 0
    sample = functools.partial(values_along, point, x, direction, centre.size)
    ahead, behind = (sample(step) - centre) / step, (centre - sample(-step)) / step
    slopes = (ahead + behind) / 2
    sizes = 1 + np.abs(centre) + np.abs(slopes)
    # Among so many results, some lie at a kink, and some near a pole would drown the others.
    smooth = (np.abs(ahead - behind) < 100 * step * sizes) & (sizes < 1e100)
    weights = np.where(smooth, packed(trial.upstreams) / sizes, 0)
    upstreams = [g.astype(y.dtype) for g, y in zip(unpacked(weights, outputs), outputs, strict=True)]
    terms = (packed(point.gradients(upstreams)) * direction)[direction != 0]
    claimed, parts = float(terms.sum()), (weights * slopes)[smooth]
    if not smooth.any() or not (math.isfinite(claimed) or smooth.all()):
        raise Skipped("no large result was smooth")
    slack = _SLACK * max(_length(parts), _length(terms[np.isfinite(terms)])) + eps * parts.size**0.5 / step
    if abs(claimed - parts.sum()) <= slack:
        return

    def weighted(step: float) -> Array:
        return np.array([(weights * (sample(step) - centre))[smooth].sum()])

    found = slopes_at_zero(weighted, eps, parts.size**0.5, True)
    if found.smooth[0] and not (np.abs(claimed - found.value) <= found.error + slack).any():
        details = {
            "the tape gives": f"{claimed:.10g}",
            "finite differences give": f"{found.value[0, 0]:.10g} +- {found.error[0, 0] + slack:.1g}",
        }
        raise Failure("the derivative of order 1 along a random line is wrong", details)


def compiling_large_inputs_changes_nothing(trial: Trial) -> None:
    """Also under the upstream of a sum: a broadcast constant, which a trace treats unlike an array."""
    point = trial.point

    def outcome(tensors: Sequence[Tensor], upstreams: Sequence[Tensor]) -> list[object]:
        constants = [wrap(np.broadcast_to(np.array(0.5, g.dtype), g.shape)) for g in upstreams]
        pulled = [point.pull(tensors, given) for given in (upstreams, constants) if given]
        return [point.function(tensors), pulled]

    arguments = [*map(wrap, point.arrays)], [*map(wrap, trial.upstreams)]
    try:
        function = compiled(trial, outcome, *arguments)
    except Refused as refusal:  # the small examples have said so
        raise Skipped(str(refusal)) from None
    if len(function.trace(*arguments).nodes) > _MOST_NODES:
        raise Skipped(f"its trace has more than {_MOST_NODES} ops")
    found = arrays_of(function(*arguments))
    count = len(found) - len(point.arrays) * bool(trial.upstreams)
    trial.require_outcome(point, found[:count], "the compiled op")
    if trial.upstreams:
        summed = Trial(trial.subject, trial.example, trial.order, True, trial.terms)
        summed.upstreams = [np.broadcast_to(np.array(0.5, g.dtype), g.shape) for g in trial.upstreams]
        results = found[: count - len(point.arrays)]
        summed.require_outcome(summed.point, [*results, *found[count:]], "the compiled op, under a sum,")


LARGE_PROPERTIES: list[Property] = [large_gradients_are_right, compiling_large_inputs_changes_nothing]
