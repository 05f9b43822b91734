"""Distances between points, under SciPy's names. Where two points coincide, the gradient is zero."""

import math
from collections.abc import Callable

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from autotape.linalg import inv
from autotape.ops.declare import deliver
from autotape.ops.numpy.accumulation import inexact
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.shapes import concatenate
from autotape.spatial import metrics

__all__ = [
    "cdist",
    "chebyshev",
    "cityblock",
    "correlation",
    "cosine",
    "euclidean",
    "mahalanobis",
    "minkowski",
    "pdist",
    "seuclidean",
    "sqeuclidean",
    "squareform",
]

# Each metric's options, and its other names.
_METRICS = {
    "chebyshev": ("w", "chebychev cheby cheb ch"),
    "cityblock": ("w", "cblock cb c"),
    "correlation": ("w", "co"),
    "cosine": ("w", "cos"),
    "euclidean": ("w", "euclid eu e"),
    "mahalanobis": ("VI", "mahal mah"),
    "minkowski": ("p w", "mi m pnorm"),
    "seuclidean": ("V", "se s"),
    "sqeuclidean": ("w", "sqeuclid sqe"),
}
_NAMES = {alias: name for name, (_, others) in _METRICS.items() for alias in (name, *others.split())}
Metric = str | Callable[..., object]


def _metric_name(metric: Metric, options: dict[str, TensorLike]) -> str:
    if not isinstance(metric, str) or (name := _NAMES.get(metric.lower())) is None:
        raise UnsupportedError(f"metric={metric!r} is not supported. Choose one of {', '.join(_METRICS)}.")
    if unknown := sorted(options.keys() - _METRICS[name][0].split()):
        raise ArgumentTypeError(f"the metric {name!r} does not take {', '.join(unknown)}")
    return name


def _real(x: TensorLike, name: str, rank: int) -> Tensor:
    x = operand(x)
    if x.ndim != rank:
        raise ArgumentError(f"{name} must be {rank}-dimensional, but has shape {x.shape}")
    if x.dtype.kind == "c":
        raise UnsupportedError(f"{name} must be real. Pass real and imaginary parts as separate coordinates.")
    return x


def _of_gaps(name: str, gaps: Tensor, samples: list[Tensor], options: dict[str, TensorLike]) -> Tensor:
    """`samples` gives the variances, for a metric that needs them and was given none."""
    if name == "seuclidean" and options.get("V") is None:
        options = {"V": concatenate(samples).var(0, ddof=1)}
    if name == "mahalanobis" and options.get("VI") is None:
        spread = concatenate(samples)
        if (count := len(spread)) <= spread.shape[1]:
            raise ArgumentError(
                f"{count} points are too few to estimate a covariance. Pass VI, or more points."
            )
        spread = spread - spread.mean(0)
        options = {"VI": inv(spread.T @ spread / (count - 1))}
    return getattr(metrics, name)(gaps, **options)


def _of_angles(name: str, a: Tensor, b: Tensor, w: TensorLike = None) -> Tensor:
    if name == "correlation":
        a, b = metrics.centred(a, w), metrics.centred(b, w)
    return metrics.cosine(a, b, w, lambda a, b: a @ b.T)


def _delivered(result: Tensor, out: Tensor | Array | None) -> Tensor:
    if out is not None and (out.shape != result.shape or out.dtype != result.dtype):
        raise ArgumentError(f"out must have shape {result.shape} and dtype {result.dtype}")
    return deliver(result, out)


def cdist(
    XA: TensorLike,
    XB: TensorLike,
    metric: Metric = "euclidean",
    *,
    out: Tensor | Array | None = None,
    **kwargs: TensorLike,
) -> Tensor:
    """The distance from each row of `XA` to each row of `XB`, in double precision.

    Limit: `metric` must be the name of one of this module's distances. Except for "cosine" and "correlation",
    eager code holds the differences of all pairs in memory.
    """
    name = _metric_name(metric, kwargs)
    a, b = cast(_real(XA, "XA", 2), np.dtype(float)), cast(_real(XB, "XB", 2), np.dtype(float))
    if a.shape[1] != b.shape[1]:
        raise ArgumentError(
            f"XA and XB need the same number of columns, but have shapes {a.shape} and {b.shape}"
        )
    if name in ("cosine", "correlation"):
        return _delivered(_of_angles(name, a, b, **kwargs), out)
    return _delivered(_of_gaps(name, a[:, None] - b, [a, b], kwargs), out)


def pdist(
    X: TensorLike, metric: Metric = "euclidean", *, out: Tensor | Array | None = None, **kwargs: TensorLike
) -> Tensor:
    """The distance between each pair of rows of `X`, as the vector that `squareform` unfolds.

    Limit: as for `cdist`.
    """
    name, x = _metric_name(metric, kwargs), cast(_real(X, "X", 2), np.dtype(float))
    first, second = np.triu_indices(len(x), 1)
    if name in ("cosine", "correlation"):
        return _delivered(_of_angles(name, x, x, **kwargs)[first, second], out)
    return _delivered(_of_gaps(name, x[first] - x[second], [x], kwargs), out)


def squareform(X: TensorLike, force: str = "no", checks: bool = True) -> Tensor:
    """The symmetric matrix of a vector of distances, or the vector of such a matrix's upper triangle."""
    x = operand(X)
    if x.ndim not in {"tomatrix": [1], "tovector": [2]}.get(force.lower(), [1, 2]):
        raise ArgumentError(f"squareform with force={force!r} cannot convert an array of shape {x.shape}")
    if x.ndim == 2:
        if x.shape[0] != x.shape[1]:
            raise ArgumentError(f"a distance matrix must be square, but the shape is {x.shape}")
        if checks:
            valid = (x == x.T) & ((x == 0) | ~np.eye(len(x), dtype=bool))
            message = (
                "a distance matrix must be symmetric with a zero diagonal. Pass checks=False to skip this."
            )
            x = checked(x, valid.all(), message)
        return x[np.triu_indices(len(x), 1)]
    n = math.isqrt(2 * len(x)) + 1
    if n * (n - 1) != 2 * len(x):
        raise ArgumentError(f"n points have n * (n - 1) / 2 distances, which cannot be {len(x)}")
    places = np.zeros((n, n), np.intp)
    places[np.triu_indices(n, 1)] = np.arange(1, len(x) + 1)
    return concatenate([zeros(1, x.dtype), x])[places + places.T]


def _gap(u: TensorLike, v: TensorLike) -> Tensor:
    return _real(u, "u", 1) - _real(v, "v", 1)


def euclidean(u: TensorLike, v: TensorLike, w: TensorLike = None) -> Tensor:
    """The Euclidean distance between two vectors, with weights `w` on the squares."""
    return metrics.euclidean(_gap(u, v), w)


def sqeuclidean(u: TensorLike, v: TensorLike, w: TensorLike = None) -> Tensor:
    """The square of `euclidean`."""
    return metrics.sqeuclidean(_gap(inexact(u), inexact(v)), w)


def cityblock(u: TensorLike, v: TensorLike, w: TensorLike = None) -> Tensor:
    """The sum of the absolute differences of two vectors, with weights `w`."""
    return metrics.cityblock(_gap(u, v), w)


def chebyshev(u: TensorLike, v: TensorLike, w: TensorLike = None) -> Tensor:
    """The largest absolute difference of two vectors, among the coordinates whose weight is not zero."""
    return metrics.chebyshev(_gap(u, v), w)


def minkowski(u: TensorLike, v: TensorLike, p: TensorLike = 2, w: TensorLike = None) -> Tensor:
    """The `p`-norm of the difference of two vectors, with weights `w` on the powers."""
    return metrics.minkowski(_gap(u, v), p, w)


def seuclidean(u: TensorLike, v: TensorLike, V: TensorLike) -> Tensor:
    """The Euclidean distance in units of the standard deviations, given the variances `V`."""
    return metrics.seuclidean(_gap(u, v), V)


def mahalanobis(u: TensorLike, v: TensorLike, VI: TensorLike) -> Tensor:
    """The distance between two vectors under the inverse covariance matrix `VI`."""
    return metrics.mahalanobis(_gap(u, v), VI)


def cosine(u: TensorLike, v: TensorLike, w: TensorLike = None) -> Tensor:
    """One minus the cosine of the angle between two vectors."""
    return correlation(u, v, w, centered=False)


def correlation(u: TensorLike, v: TensorLike, w: TensorLike = None, centered: bool = True) -> Tensor:
    """One minus the correlation coefficient of two vectors."""
    u, v = inexact(_real(u, "u", 1)), inexact(_real(v, "v", 1))
    return _of_angles("correlation" if centered else "cosine", u, v, w)
