"""B-splines on a regular grid: their coefficients for given samples, and their weights at a point."""

import functools
import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autotape.core.convert import operand
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.ndimage.arguments import ImageError, Output, double, output_dtype
from autotape.ndimage.boundaries import folded, rule_of
from autotape.ndimage.recurrence import recurrence
from autotape.ops.numpy.shapes import concatenate, moveaxis
from autotape.sizes.shapes import static_int

_HORIZON = 48  # after this many samples, the powers of every pole are below the rounding error


def spline_order(order: int, least: int = 0) -> int:
    if not least <= (order := static_int(order, "order")) <= 5:
        raise ImageError(f"the order of a spline must be from {least} to 5, but is {order}")
    return order


def spline_rule(mode: str) -> str:
    """How the coefficients continue. Two modes act on the coordinates alone, and mirror them."""
    return "mirror" if mode in ("constant", "wrap") else rule_of(mode)


def basis(t: TensorLike, order: int) -> list[TensorLike]:
    """The `order + 1` B-splines that are not zero, at the fraction `t` of a cell, by de Boor's recurrence."""
    weights = [0 * t + 1]
    for degree in range(1, order + 1):
        falling = [(j + 1 - t) * w for j, w in enumerate(weights)]
        rising = [(t + (degree - 1 - j)) * w for j, w in enumerate(weights)]
        inner = [a + b for a, b in zip(falling[1:], rising, strict=False)]
        weights = [w / degree for w in (falling[0], *inner, rising[-1])]
    return weights


@functools.cache
def _poles(order: int) -> list[float]:
    """The roots inside the unit circle of the polynomial whose coefficients are the sampled B-spline."""
    samples = np.trim_zeros(basis(0.0 if order % 2 else 0.5, order))
    return sorted(float(z.real) for z in np.roots(samples) if abs(z) < 1)


def _geometric(z: float, first: int, step: int, size: int, rule: str) -> Array:
    """The weights of `sum(z**i * x[first + i * step])`, for an `x` that continues by the rule."""
    lags = np.arange(_HORIZON)
    return np.bincount(folded(first + step * lags, size, rule), z**lags, size)


def _causal_start(z: float, size: int, rule: str) -> Array:
    weights = _geometric(z, 0, -1, size, rule)
    if rule == "reflect":
        # For the last term of a period SciPy takes its partial sum, not x[0]. That shows on short lines.
        period, first = z ** (2 * size), np.eye(1, size)[0]
        partial = (weights - first) * (1 - period) / z - z ** (size - 1) * (first[::-1] + z**size * first)
        weights += period / (1 - period) * (partial - first)
    return weights


def _recursion(x: Tensor, z: float, start: Tensor) -> Tensor:
    """`y[i] = x[i] + z * y[i - 1]`, from `y[0] = start`."""
    return recurrence(concatenate([start[..., None], x[..., 1:]], -1), operand([-z]))


def coefficients(x: Tensor, order: int, axis: int, mode: str) -> Tensor:
    """Along one axis, by a causal and an anticausal recursion for each pole."""
    rule, size = spline_rule(mode), x.shape[axis]
    rule = {"nearest": "reflect", "constant": "mirror"}.get(rule, rule)
    if order < 2 or size < 2:
        return x
    x = moveaxis(x, axis, -1) * math.prod((1 - z) ** 2 for z in _poles(order))
    for z in _poles(order):
        y = _recursion(x, z, (x * _causal_start(z, size, rule)).sum(-1))
        if rule == "mirror":
            end = (y[..., -1] + z * y[..., -2]) / (1 - z * z)
        else:
            end = (
                y[..., -1] / (1 - z) if rule == "reflect" else (y * _geometric(z, -1, 1, size, rule)).sum(-1)
            )
        x = _recursion(y[..., ::-1], z, end)[..., ::-1]
    return moveaxis(x, -1, axis)


def spline_filter1d(
    input: TensorLike, order: int = 3, axis: int = -1, output: Output = np.float64, mode: str = "mirror"
) -> Tensor:
    """`spline_filter` along one axis.

    Limit: `output` cannot be an array.
    """
    image = operand(input)
    axis, dtype = normalize_axis_index(axis, image.ndim), output_dtype(output, image)
    return coefficients(double(image), spline_order(order), axis, mode).astype(dtype)


def spline_filter(
    input: TensorLike, order: int = 3, output: Output = np.float64, mode: str = "mirror"
) -> Tensor:
    """The coefficients of the B-spline through the samples, for resampling with `prefilter=False`.

    Limit: `output` cannot be an array.
    """
    image, order = operand(input), spline_order(order, 2)
    dtype = output_dtype(output, image)
    for axis in range(image.ndim):
        image = spline_filter1d(image, order, axis, dtype, mode)
    return image if image.ndim else image.astype(dtype)
