"""Properties of the other ways in which an op runs: compiled, batched and in forward mode."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.core.tensor import Tensor, wrap
from autotape.errors import TraceError
from autotape.forward.linearity import NotLinear
from autotape.testing.point import arrays_of, random_like
from autotape.testing.report import Failure
from autotape.testing.trial import Trial, largest
from autotape.transforms.forward import jvp
from autotape.transforms.function import function
from autotape.transforms.vmap import vmap

Property = Callable[[Trial], None]


def where_it_applies(check: Property) -> Property:
    """Code that needs values may refuse these modes, with a clear error. A built-in op may not."""

    @functools.wraps(check)
    def guarded(trial: Trial) -> None:
        try:
            if trial.point.arrays:
                check(trial)
        except (TraceError, NotLinear):
            if trial.subject.is_builtin_op:
                raise

    return guarded


def _results_and_gradients(trial: Trial, *tensors: Tensor) -> Any:
    results = trial.point.function(tensors)
    return results, trial.point.pull(tensors, trial.upstreams) if trial.upstreams else ()


@where_it_applies
def compiling_changes_nothing(trial: Trial) -> None:
    if trial.may_compile:
        found = function(functools.partial(_results_and_gradients, trial))(*map(wrap, trial.point.arrays))
        trial.require_outcome(trial.point, arrays_of(found), "the compiled op")


@where_it_applies
def batching_changes_nothing(trial: Trial) -> None:
    """The second example of the batch has each input's elements in reverse order, or shares the input."""
    point = trial.point
    shared = point.random().permutation(len(point.arrays)) % 2 == 1
    # Only built-in ops are known to take any arrangement of valid values.
    flipped = [
        x if s or not trial.subject.is_builtin_op else np.flip(x)
        for x, s in zip(point.arrays, shared, strict=True)
    ]
    inputs = [
        wrap(x if s else np.stack([x, y])) for x, y, s in zip(point.arrays, flipped, shared, strict=True)
    ]
    in_axes = tuple(None if s else 0 for s in shared)
    found = vmap(functools.partial(_results_and_gradients, trial), in_axes)(*inputs)
    for position, example in enumerate((point, point.moved_to(flipped))):
        trial.require_outcome(example, [x[position, ...] for x in arrays_of(found)], "the op under vmap")


@where_it_applies
def forward_mode_is_the_transpose(trial: Trial) -> None:
    if not trial.upstreams:
        return
    point, directions = trial.point, random_like(trial.point.random(), trial.point.arrays)
    found = jvp(lambda *tensors: point.function(tensors), [*map(wrap, point.arrays)], directions)[1]
    tangents = [x for x in arrays_of(found) if x.dtype.kind in "fc"]
    if [(x.shape, x.dtype) for x in tangents] != [(g.shape, g.dtype) for g in trial.upstreams]:
        raise Failure("the tangents of forward mode do not have the shapes and dtypes of the results")
    gradients = point.gradients(trial.upstreams)
    forward, backward = _inner(trial.upstreams, tangents), _inner(gradients, directions)
    arrays = [*tangents, *gradients]
    eps = max(float(np.finfo(x.dtype).eps) for x in arrays)
    rounding = eps**0.5 * max(1.0, *map(largest, arrays))
    if np.isfinite(backward) and not abs(forward - backward) <= rounding:
        details = {"upstream . tangent": str(forward), "gradient . direction": str(backward)}
        raise Failure("forward mode disagrees with reverse mode", details)


def _inner(first: Sequence[Any], second: Sequence[Any]) -> float:
    return sum(float(np.vdot(a.astype(complex), b).real) for a, b in zip(first, second, strict=True))
