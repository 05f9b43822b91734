"""The formulas of the distances. Each takes points along the last axis, and broadcasts over the others."""

import math
from collections.abc import Callable

import numpy as np

from autotape.core.convert import operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.gradients import linalg as _gradients  # noqa: F401 (registers the rules)
from autotape.ops.linalg.norms import euclidean_op
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.accumulation import inexact
from autotape.ops.numpy.checks import checked

Product = Callable[[Tensor, Tensor], Tensor]


def _option(value: TensorLike, name: str, shape: tuple[int, ...]) -> Tensor:
    tensor = operand(value)
    if tensor.shape != shape:
        raise ArgumentError(f"{name} must have shape {shape} for these points, not {tensor.shape}")
    return tensor


def _weights(w: TensorLike, points: Tensor) -> Tensor:
    w = inexact(_option(w, "w", points.shape[-1:]))
    return checked(w, ~(w < 0), "the weights w must not be negative")


def _total(terms: Tensor, w: TensorLike) -> Tensor:
    return (terms if w is None else terms * _weights(w, terms)).sum(-1)


def _length(x: Tensor) -> Tensor:
    return euclidean_op(inexact(x), axis=(x.ndim - 1,), keepdims=False)


def euclidean(gap: Tensor, w: TensorLike = None) -> Tensor:
    return _length(gap if w is None else gap * ew.sqrt(_weights(w, gap)))


def sqeuclidean(gap: Tensor, w: TensorLike = None) -> Tensor:
    return _total(gap * gap, w)


def cityblock(gap: Tensor, w: TensorLike = None) -> Tensor:
    return _total(abs(gap), w)


def chebyshev(gap: Tensor, w: TensorLike = None) -> Tensor:
    return abs(gap if w is None else ew.where(_weights(w, gap) > 0, gap, 0)).max(-1, initial=0)


def minkowski(gap: Tensor, p: TensorLike = 2, w: TensorLike = None) -> Tensor:
    gap, message = inexact(gap), "p must be greater than 0"
    if isinstance(p, int | float | np.number):
        if p <= 0:
            raise ArgumentError(message)
        if simpler := {1: cityblock, 2: euclidean, math.inf: chebyshev}.get(float(p)):
            return simpler(gap, w)
        return _power_mean(gap, p, w)
    p = _option(p, "p", ())
    p = checked(p, ~(p <= 0), message)
    return ew.where(p == math.inf, chebyshev(gap, w), _power_mean(gap, ew.where(p == math.inf, 1, p), w))


def _power_mean(gap: Tensor, p: TensorLike, w: TensorLike) -> Tensor:
    largest = ew.stop_gradient(chebyshev(gap, w))
    scale = ew.where((largest > 0) & (largest < math.inf), largest, 1)  # keeps the powers in range
    total = _total(abs(gap / scale[..., None]) ** p, w)
    # Where points coincide, a norm stands in for the root, so that the tape sees a kink and no pole.
    return ew.where(total == 0, euclidean(gap, w), scale * ew.where(total == 0, 1, total) ** (1 / p))


def seuclidean(gap: Tensor, V: TensorLike) -> Tensor:
    return _length(gap / ew.sqrt(inexact(_option(V, "V", gap.shape[-1:]))))


def mahalanobis(gap: Tensor, VI: TensorLike) -> Tensor:
    VI = operand(VI)
    square = (
        (gap @ _option(VI if VI.ndim > 1 else VI.reshape((1, -1)), "VI", gap.shape[-1:] * 2)) * gap
    ).sum(-1)
    coincide = (gap == 0).all(-1)
    # The root has a kink where points coincide, but a pole where a singular VI hides their difference.
    return ew.where(coincide, ew.root_with_flat_zero(square), ew.sqrt(ew.where(coincide, 1, square)))


def centred(points: Tensor, w: TensorLike) -> Tensor:
    count = points.shape[-1] if w is None else _weights(w, points).sum()
    return points - (_total(points, w) / count)[..., None]


def cosine(u: Tensor, v: Tensor, w: TensorLike, product: Product) -> Tensor:
    """`product` takes the inner products of the pairs that are wanted."""
    u, v = (x / ew.sqrt(_total(x * x, w))[..., None] for x in (u, v))
    distance = 1 - product(u if w is None else u * _weights(w, u), v)
    # Rounding error at either end is taken off as a constant: clipping would lose the curvature there.
    noise = (4 + u.shape[-1] ** 0.5) * float(np.finfo(distance.dtype).eps)
    return distance - ew.stop_gradient(ew.where(distance < noise, distance, ew.maximum(distance - 2, 0)))
