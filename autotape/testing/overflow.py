"""Results and gradients must be finite wherever the true ones are.

float64 tells the truth for float32. For float64 itself, a result that truly overflows is huge just before.
"""

from collections.abc import Iterator

import numpy as np

from autotape.core.tensor import Array
from autotape.testing.point import Point
from autotape.testing.report import Failure, Skipped, element
from autotape.testing.trial import Trial, largest

# Well within each range, so that no sum of a few terms overflows by chance.
_MOST_SINGLE, _MOST_DOUBLE = 1e30, 1e250
# A smaller result may have been lost to a term of size 1, which is rounding and no overflow.
_LEAST_LOST = 0.01
EDGE = 1.003  # how near the search comes to where float64 overflows


def results_stay_finite(trial: Trial) -> None:
    if not any(x.size for x in trial.point.arrays):
        raise Skipped("it has no floating-point input")
    double = trial.point.in_precision(np.float64)
    if all(np.isfinite(x).all() for x in double.arrays):
        _check_single(trial, double)
        _check_double(trial, double)


def is_finite(outcome: dict[str, Array]) -> bool:
    return all(np.isfinite(value).all() for value in outcome.values())


def _is_within(value: Array, limit: float) -> bool:
    return bool((np.abs(value) <= limit).all())


def _own(trial: Trial, outcome: dict[str, Array]) -> Iterator[tuple[str, Array]]:
    """Without the results of a built-in op that must be NumPy's."""
    is_numpys = trial.subject.is_builtin_op and trial.subject.reference is not None
    for name, value in outcome.items():
        if value.dtype.kind in "fc" and not (is_numpys and name.startswith("result")):
            yield name, value


def _is_lost(value: Array, truth: Array) -> bool:
    if value.shape != truth.shape or not _is_within(truth, _MOST_SINGLE):
        return False
    size = largest(truth)
    return not _is_within(value - truth, size / 2 if size >= _LEAST_LOST else np.finfo(float).max)


def _check_single(trial: Trial, double: Point) -> None:
    sizes = np.concatenate([np.abs(x).ravel() for x in double.arrays])
    if ((sizes > 10 * _MOST_SINGLE) | ((sizes > 0) & (sizes < 0.1 / _MOST_SINGLE))).any():
        return
    single = double.in_precision(np.float32)
    if not all(
        _is_within(y, _MOST_SINGLE) for y in (trial.values if double is trial.point else double.values())
    ):
        return
    try:
        rounded = trial.outcome(single, gradients=False)
    except Exception:  # it takes no float32, or not these values
        return
    if is_finite(rounded) and trial.upstreams:
        rounded |= trial.named_gradients(single.gradients(trial.upstreams))
    for name, value in _own(trial, rounded):
        if not _is_lost(value, trial.outcome(double)[name]):
            continue
        same = single.in_precision(np.float64)
        truth = trial.outcome(same)[name]
        # So near a pole or a jump that rounding the inputs decides, anything is right.
        change = trial.sensitivity(same, name, truth, float(np.finfo(np.float32).eps))
        if _is_lost(value, truth) and change.max() <= 0.1 * max(largest(truth), _LEAST_LOST):
            worst = int(np.nan_to_num(np.abs(value - truth), nan=np.inf).argmax())
            fault = "is lost to overflow or rounding" if np.isfinite(value).all() else "is not finite"
            details = {
                "worst element": element(name, value.shape, worst),
                "float32 gives": str(value.flat[worst]),
                "float64 gives": str(truth.flat[worst]),
            }
            raise Failure(f"in float32 the {name} {fault}, though the true one is finite", details, _REMEDY)


_REMEDY = (
    "Rewrite it in a stable form. If it need not work there, narrow the check with magnitudes= or domain=."
)


def _check_double(trial: Trial, double: Point) -> None:
    outcome = trial.outcome(double)
    factors = [
        1 / EDGE if (size := largest(x)) > 30 else EDGE if 0 < size < 1e-3 else 1 for x in double.arrays
    ]
    if is_finite(outcome) or set(factors) == {1}:
        return
    try:
        nearer = double.moved_to([x * k for x, k in zip(double.arrays, factors, strict=True)])
        before = trial.outcome(nearer)
        beyond = trial.outcome(double.moved_to([x / k for x, k in zip(double.arrays, factors, strict=True)]))
    except Exception:  # the edge of the domain
        return
    has_results = all(np.isfinite(y).all() for name, y in beyond.items() if name.startswith("result"))
    if not all(_is_within(y, _MOST_DOUBLE) for y in before.values()):
        return
    for name, value in _own(trial, outcome):
        # A result that is not finite for any other reason lies outside the domain.
        if not (np.isfinite(value) | np.isfinite(beyond[name])).all() and (
            _leaves_the_range(trial, double) if name.startswith("result") else has_results
        ):
            if not _is_within(trial.sensitivity(nearer, name, before[name], 1e-5), _MOST_DOUBLE):
                continue  # huge terms happened to cancel
            worst = int((~np.isfinite(value)).argmax())
            details = {
                "worst element": element(name, value.shape, worst),
                "float64 gives": str(value.flat[worst]),
                "0.3% nearer to 1 it gives": str(before[name].flat[worst]),
            }
            raise Failure(f"the {name} is not finite, though the true one is", details, _REMEDY)


def _leaves_the_range(trial: Trial, point: Point) -> bool:
    """Whether something overflows or underflows on the way to the results."""
    op = trial.subject.op
    try:
        with np.errstate(over="raise", under="raise"):
            point.values()
            if op and op.scalar_code and op.body:  # numba reports nothing
                for numbers in np.broadcast(*trial.arrays()):
                    getattr(op.body, "py_func", op.body)(*numbers, **trial.example.attributes)
    except Exception as error:
        return isinstance(error, FloatingPointError | OverflowError)
    return False
