"""Properties of the other ways in which an op runs: compiled, batched and in forward mode."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from autotape.core.tensor import Tensor, wrap
from autotape.errors import GradientError, TraceError
from autotape.forward.linearity import NotLinear
from autotape.testing.point import arrays_of, random_like
from autotape.testing.report import Failure, Refused, Skipped
from autotape.testing.trial import NO_GRADIENT, Trial, largest
from autotape.transforms.forward import jvp
from autotape.transforms.function import Function, function
from autotape.transforms.vmap import vmap

Property = Callable[[Trial], None]


@contextmanager
def in_mode(trial: Trial, refusal: type[Skipped], mode: str) -> Iterator[None]:
    """Code that needs values may refuse a mode, with a clear error. A built-in op may not."""
    if not trial.point.arrays:
        raise Skipped("it has no floating-point input")
    try:
        yield
    except (TraceError, GradientError) as error:
        if trial.subject.is_builtin_op or (
            refusal is Refused and not isinstance(error, TraceError | NotLinear)
        ):
            raise
        raise refusal(f"cannot {mode}: {error}") from None


def compiled(trial: Trial, f: Callable[..., Any], *args: Any) -> Function:
    """`at.function` would run what it cannot trace as it is, and so pass."""
    made = function(f)
    with in_mode(trial, Refused, "be compiled"):
        try:
            made.trace(*args)
        except Exception as error:
            if isinstance(error, TraceError) or trial.subject.is_builtin_op:
                raise
            raise TraceError(f"tracing it raised {type(error).__name__}: {error}") from error
    return made


def _results_and_gradients(trial: Trial, *tensors: Tensor) -> Any:
    results = trial.point.function(tensors)
    return results, trial.point.pull(tensors, trial.upstreams) if trial.upstreams else ()


def compiling_changes_nothing(trial: Trial) -> None:
    if not trial.may_compile:
        raise Skipped("it refused the examples that were to be compiled")
    tensors = list(map(wrap, trial.point.arrays))
    found = compiled(trial, functools.partial(_results_and_gradients, trial), *tensors)(*tensors)
    trial.require_outcome(trial.point, arrays_of(found), "the compiled op")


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
    with in_mode(trial, Refused, "be batched"):
        found = vmap(functools.partial(_results_and_gradients, trial), in_axes)(*inputs)
    for position, example in enumerate((point, point.moved_to(flipped))):
        trial.require_outcome(example, [x[position, ...] for x in arrays_of(found)], "the op under vmap")


def forward_mode_is_the_transpose(trial: Trial) -> None:
    if not trial.upstreams:
        raise Skipped(NO_GRADIENT)
    point, directions = trial.point, random_like(trial.point.random(), trial.point.arrays)
    with in_mode(trial, Skipped, "run in forward mode"):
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
