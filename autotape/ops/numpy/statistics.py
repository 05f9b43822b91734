"""Order statistics, weighted averages and covariances."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from autotape.core.convert import cast, operand
from autotape.core.tensor import Axis, Tensor, TensorLike, WeakTensor
from autotape.errors import ArgumentError, ArgumentTypeError, OutOfRangeError
from autotape.ops.declare import deliver
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.accumulation import narrowed, scale_for_squares, widened
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.cumulative import cumsum
from autotape.ops.numpy.indexing import take_along_axis
from autotape.ops.numpy.logic import isfinite, isinf, isnan
from autotape.ops.numpy.reductions import Axes, axes_of, count_of
from autotape.ops.numpy.shapes import broadcast_to, concatenate, moveaxis, transpose
from autotape.ops.numpy.sorting import argsort, sort
from autotape.sizes.shapes import reduced_shape

__all__ = [
    "average",
    "corrcoef",
    "cov",
    "median",
    "nanmedian",
    "nanpercentile",
    "nanquantile",
    "percentile",
    "ptp",
    "quantile",
]

_DOUBLE = np.dtype(np.float64)
# With the constants (a, b), the k-th smallest of n values is the quantile (k - a) / (n + 1 - a - b).
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
# These pick one of n values, by its rank from zero.
_RANKS: dict[str, Any] = {
    "inverted_cdf": lambda n, q: ew.ceil(n * q - 1),
    "closest_observation": lambda n, q: ew.rint(n * q) - 1,
    "lower": lambda n, q: ew.floor((n - 1) * q),
    "higher": lambda n, q: ew.ceil((n - 1) * q),
    "nearest": lambda n, q: ew.rint((n - 1) * q),
}
# These take the mean of the values at two ranks.
_RANK_PAIRS: dict[str, Any] = {
    "averaged_inverted_cdf": lambda n, q: (ew.ceil(n * q - 1), ew.floor(n * q - 1) + 1),
    "midpoint": lambda n, q: (_RANKS["lower"](n, q), _RANKS["higher"](n, q)),
}
_METHODS = ("linear", *_PLOTTING_POSITIONS, *_RANKS, *_RANK_PAIRS)


def merged_in_front(x: Tensor, axes: Axes) -> Tensor:
    """`x` with these axes merged into a first one."""
    shape = (count_of(x.shape, axes), *reduced_shape(x.shape, axes, False))
    return moveaxis(x, axes, range(len(axes))).reshape(shape)


def _nan_if_any(result: Tensor, ordered: Tensor) -> Tensor:
    if ordered.dtype.kind not in "fc" or not len(ordered):
        return result
    return ew.where(isnan(ordered[-1]), ordered[-1], result)


def median(
    a: TensorLike, axis: Axis = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Tensor:
    """The middle value, or the mean of the two middle ones. At ties the gradient follows `sort`."""
    x = operand(a)
    axes = axes_of(x, axis)
    ordered = sort(merged_in_front(x, axes), 0)
    count = ordered.shape[0]
    result = _nan_if_any(ordered[(count - 1) // 2 : count // 2 + 1].mean(0), ordered)
    return deliver(result.reshape(reduced_shape(x.shape, axes, keepdims)).copy(), out)


def nanmedian(
    a: TensorLike, axis: Axis = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Tensor:
    """The median of the elements that are not NaN, or NaN where there are none."""
    x = operand(a)
    if x.dtype.kind not in "fc" or not x.size:
        return median(x, axis, out, keepdims=keepdims)
    axes = axes_of(x, axis)
    ordered = sort(merged_in_front(x, axes), 0)  # NaN comes last
    count = (~isnan(ordered)).sum(0, keepdims=True)
    ranks = concatenate([ew.maximum(count - 1, 0) // 2, count // 2])
    low, high = take_along_axis(ordered, ranks, 0)
    middle = narrowed((widened(low) + high) / 2, x)
    result = ew.where(count[0] == 0, np.nan, ew.where(count[0] % 2 == 1, low, middle))
    return deliver(result.reshape(reduced_shape(x.shape, axes, keepdims)).copy(), out)


def _at_rank(ordered: Tensor, rank: Tensor, n: int | Tensor) -> Tensor:
    """`n` values count: all of them, or so many in each column of a matrix, which then has its own ranks."""
    if not isinstance(n, Tensor):
        return ordered[ew.clip(cast(rank, np.dtype(np.intp)), 0, n - 1)]
    return ordered[cast(ew.clip(rank, 0, n - 1), np.dtype(np.intp)), np.arange(len(n))]


def _interpolated(ordered: Tensor, n: int | Tensor, q: Tensor, method: str, dtype: np.dtype[Any]) -> Tensor:
    if method in _RANK_PAIRS:
        low, high = (cast(_at_rank(ordered, rank, n), dtype) for rank in _RANK_PAIRS[method](n, q))
        return high - (high - low) / 2
    if method == "linear":
        position = (n - 1) * q
    else:
        a, b = _PLOTTING_POSITIONS[method]
        position = n * q + (a + q * (1 - a - b)) - 1
    # The largest value counts as the end of the last interval, so that q = 1 has its one-sided slope.
    rank = ew.clip(ew.floor(position), 0, ew.maximum(n - 2, 0) if isinstance(n, Tensor) else max(n - 2, 0))
    low, high = cast(_at_rank(ordered, rank, n), dtype), cast(_at_rank(ordered, rank + 1, n), dtype)
    share = (position - rank).reshape(rank.shape + (1,) * (low.ndim - rank.ndim))
    high = ew.where(share < 0, low, high)
    low = ew.where((share > 1) | ((share == 1) & isinf(low)), high, low)
    # Measuring from the nearer end makes both ends exact.
    far = share >= 0.5
    return ew.where(far, high, low) + (high - low) * cast(ew.where(far, share - 1, share), dtype)


def _weighted(samples: Tensor, weights: Tensor, q: Tensor) -> Tensor:
    order = argsort(samples, 0)
    weights = checked(weights, ~(weights < 0), "weights must not be negative")
    mass = cumsum(take_along_axis(ew.stop_gradient(weights), order, 0), 0, _DOUBLE)
    total = mass[-1]
    total = checked(total, isfinite(total) & (total > 0), "weights must be finite, and not all zero")
    cdf = cast(mass / total, q.dtype if q.dtype.kind == "f" else _DOUBLE)
    ranks = ((cdf < q.reshape((q.size,) + (1,) * cdf.ndim)) | (cdf == 0)).sum(1)
    ordered = take_along_axis(samples, order, 0)
    return _nan_if_any(take_along_axis(ordered, ranks, 0).reshape(q.shape + samples.shape[1:]), ordered)


def _quantile(
    x: Tensor,
    q: Tensor,
    weak: bool,
    axis: Axis,
    method: str,
    keepdims: bool,
    weights: TensorLike,
    skips_nan: bool = False,
) -> Tensor:
    if x.dtype.kind == "c":
        raise ArgumentTypeError("complex numbers have no quantiles. Pass real ones.")
    if method not in _METHODS:
        raise ArgumentError(f"method must be one of {_METHODS}, not {method!r}")
    if weights is not None and method != "inverted_cdf":
        raise ArgumentError(f"weights need method='inverted_cdf', not {method!r}")
    q = checked(q, (q >= 0) & (q <= 1), "quantiles must lie in [0, 1], and percentiles in [0, 100]")
    axes = axes_of(x, axis)
    samples = merged_in_front(x, axes)
    if not len(samples):
        raise OutOfRangeError(f"there are no values along axes {axes} of shape {x.shape}, so no quantiles")
    shape = q.shape + reduced_shape(x.shape, axes, keepdims)
    if weights is not None:
        weights = merged_in_front(broadcast_to(_aligned(operand(weights), x, axis), x.shape), axes)
        if skips_nan:  # where all are NaN they stay, and so give NaN
            skipped = isnan(samples) & ~isnan(samples).all(0)
            samples, weights = ew.where(skipped, np.inf, samples), ew.where(skipped, 0, weights)
        result = _weighted(samples, weights, q)
    else:
        if q.dtype.kind != "f":  # either end, which NumPy's default method returns uncast
            q, method = cast(q, _DOUBLE), "lower" if method == "linear" else method
        ordered = sort(samples, 0)
        n: int | Tensor = len(ordered)
        if skips_nan:  # NaN comes last
            ordered, q = ordered.reshape((n, ordered.size // n)), q[..., None]
            n = cast(ew.maximum((~isnan(ordered)).sum(0), 1), widened(q).dtype)
        if method in _RANKS:
            result = _at_rank(ordered, _RANKS[method](n, widened(q)), n)
        else:
            dtype = np.result_type(x.dtype, 0.0 if weak else q.dtype)
            wide = np.promote_types(dtype, np.float32)
            result = cast(_interpolated(ordered, n, widened(q), method, wide), dtype)
        result = result if skips_nan else _nan_if_any(result, ordered)
    return result.reshape(shape).copy()


def quantile(
    a: TensorLike,
    q: TensorLike,
    axis: Axis = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: TensorLike = None,
) -> Tensor:
    """Quantiles by any of NumPy's methods, differentiable in `a` and `q`. At ties they follow `sort`."""
    weak = type(q) in (int, float, WeakTensor)
    return deliver(_quantile(operand(a), operand(q), weak, axis, method, keepdims, weights), out)


def percentile(
    a: TensorLike,
    q: TensorLike,
    axis: Axis = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: TensorLike = None,
) -> Tensor:
    """Like `quantile`, with `q` from 0 to 100."""
    weak = type(q) in (int, float, WeakTensor)
    return deliver(_quantile(operand(a), operand(q) / 100, weak, axis, method, keepdims, weights), out)


def nanquantile(
    a: TensorLike,
    q: TensorLike,
    axis: Axis = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: TensorLike = None,
) -> Tensor:
    """The `quantile` of the elements that are not NaN, or NaN where there are none."""
    x, weak = operand(a), type(q) in (int, float, WeakTensor)
    return deliver(_quantile(x, operand(q), weak, axis, method, keepdims, weights, x.dtype.kind == "f"), out)


def nanpercentile(
    a: TensorLike,
    q: TensorLike,
    axis: Axis = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: TensorLike = None,
) -> Tensor:
    """The `percentile` of the elements that are not NaN, or NaN where there are none."""
    x, weak = operand(a), type(q) in (int, float, WeakTensor)
    return deliver(
        _quantile(x, operand(q) / 100, weak, axis, method, keepdims, weights, x.dtype.kind == "f"), out
    )


def _aligned(weights: Tensor, x: Tensor, axis: Axis) -> Tensor:
    """Weights for all of `x`, or for the given axes in their given order, ready to broadcast."""
    if weights.shape == x.shape:
        return weights
    if axis is None:
        raise ArgumentTypeError(f"weights of shape {weights.shape} for shape {x.shape} need an `axis`")
    axes = normalize_axis_tuple(axis, x.ndim)
    if weights.shape != tuple(x.shape[i] for i in axes):
        raise ArgumentError(f"weights of shape {weights.shape} do not fit axes {axes} of shape {x.shape}")
    shape = [size if i in axes else 1 for i, size in enumerate(x.shape)]
    return transpose(weights, np.argsort(axes).tolist()).reshape(shape)


def average(
    a: TensorLike,
    axis: Axis = None,
    weights: TensorLike = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The weighted mean, and with `returned` also the sum of the weights."""
    x = operand(a)
    if weights is None:
        result = x.mean(axis, keepdims=keepdims)
        total = cast(count_of(x.shape, axes_of(x, axis)), result.dtype) if returned else result
    else:
        weights = _aligned(operand(weights), x, axis)
        dtype = np.result_type(x.dtype, weights.dtype, *([] if x.dtype.kind in "fc" else [_DOUBLE]))
        weights = cast(weights, np.promote_types(dtype, np.float32))
        total = weights.sum(axis, keepdims=keepdims)
        total = checked(
            total, total != 0, "the weights sum to zero, so there is no average", ZeroDivisionError
        )
        result = cast((x * weights).sum(axis, keepdims=keepdims) / total, dtype)
    return (result, broadcast_to(cast(total, result.dtype), result.shape).copy()) if returned else result


def ptp(a: TensorLike, axis: Axis = None, out: Any = None, keepdims: bool = False) -> Tensor:
    """The largest element less the smallest."""
    x = operand(a)
    return deliver(x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims), out)


def _rows(x: Tensor, name: str) -> Tensor:
    if x.ndim > 2:
        raise ArgumentError(f"{name} must have at most 2 dimensions, but has shape {x.shape}")
    return x if x.ndim == 2 else x.reshape((1, x.size))


def _observation_weights(given: TensorLike, name: str, count: int) -> Tensor:
    weights = cast(given, _DOUBLE)
    if weights.shape != (count,):  # the class is NumPy's
        raise RuntimeError(f"{name} must have one entry for each of {count} observations: {weights.shape}")
    return checked(weights, ~(weights < 0), f"{name} must not be negative")


def _variables(m: TensorLike, y: TensorLike, rowvar: bool, dtype: DTypeLike | None) -> Tensor:
    """One variable in each row."""
    m = operand(m)
    x = _rows(m, "m") if rowvar or m.ndim < 2 else _rows(m, "m").T
    if y is not None and len(x):
        more = _rows(operand(y), "y")
        x = concatenate([x, more if rowvar or len(more) == 1 else more.T])
    return cast(x, np.result_type(x.dtype, _DOUBLE) if dtype is None else np.dtype(dtype))


def cov(
    m: TensorLike,
    y: TensorLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: TensorLike = None,
    aweights: TensorLike = None,
    *,
    dtype: Any = None,
) -> Tensor:
    """The covariance matrix of variables in rows. As in NumPy, it is in double precision unless told."""
    if ddof is not None and ddof != int(ddof):
        raise ArgumentError(f"ddof must be an integer, not {ddof}")
    ddof = (0 if bias else 1) if ddof is None else int(ddof)
    variables = _variables(m, y, rowvar, dtype)
    if not (x := widened(variables)).shape[0]:
        return operand(np.zeros((0, 0))).copy()
    count, weights = x.shape[1], None
    if fweights is not None:
        if (given := operand(fweights)).dtype.kind == "f":
            given = checked(
                given, given == ew.rint(given), "fweights must be whole numbers", ArgumentTypeError
            )
        weights = _observation_weights(given, "fweights", count)
    if aweights is not None:
        aweights = _observation_weights(aweights, "aweights", count)
        weights = aweights if weights is None else weights * aweights
    centred = x - cast(average(x, 1, weights, keepdims=True), x.dtype)
    if weights is None:
        products = centred @ centred.T.conj() / max(count - ddof, 0)
    else:
        total = weights.sum()
        freedom = total - ddof * (1 if aweights is None else (weights * aweights).sum() / total)
        products = centred @ (centred * weights).T.conj() / ew.maximum(freedom, 0)
    return narrowed(products, variables).reshape(() if products.size == 1 else products.shape).copy()


def corrcoef(x: TensorLike, y: TensorLike = None, rowvar: bool = True, *, dtype: Any = None) -> Tensor:
    """The matrix of Pearson's correlation coefficients."""
    variables = _variables(x, y, rowvar, dtype)
    rows = widened(variables)
    if rows.dtype.kind in "fc":
        rows = rows / scale_for_squares(rows, 1)
    return narrowed(_correlations(cov(rows, dtype=rows.dtype)), variables)


def _correlations(c: Tensor) -> Tensor:
    if not c.ndim:
        return c / c
    diagonal = np.arange(len(c))
    spread = ew.sqrt(c[diagonal, diagonal].real)
    c = c / spread[:, None] / spread
    # Clipping only mends rounding, so it must not flatten the derivatives at a perfect correlation.
    plain = ew.stop_gradient(c)
    clipped = ew.clip(plain.real, -1, 1)
    if c.dtype.kind == "c":
        clipped = clipped + 1j * ew.clip(plain.imag, -1, 1)
    return c + (clipped - plain)
