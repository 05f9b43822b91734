"""Gradients of eigenvalues, singular values and their vectors."""

import math
from typing import Any

import numpy as np

from autotape.core.record import Wanted
from autotape.core.registry import register_gradient
from autotape.core.tensor import Tensor
from autotape.gradients.linalg_solvers import hermitian_part, undefined_where
from autotape.ops import elementwise as ew
from autotape.ops.creation import zeros_like
from autotape.ops.linalg_solvers import adjoint, identity_like, real_dtype, solve_op
from autotape.ops.linalg_spectra import eigh_op, gaps, resolvent_op, svd_op
from autotape.ops.shapes import concatenate

Pair = tuple[Tensor, Tensor]
Triple = tuple[Tensor, Tensor, Tensor]


def _dots(x: Tensor, y: Tensor) -> Tensor:
    """The inner products of corresponding columns, as a row."""
    return (x.conj() * y).sum(-2, keepdims=True)


def _unused(g: Tensor) -> Tensor:
    return (g == 0).all(-2, keepdims=True)


def _without_phase(g: Tensor, vectors: Tensor, arbitrary: Tensor | bool) -> Tensor:
    """The upstream, with NaN for each vector whose phase is arbitrary and yet matters."""
    if vectors.dtype.kind != "c":
        return g
    noise = math.sqrt(np.finfo(vectors.dtype).eps) * abs(g).sum(-2, keepdims=True)
    return undefined_where((abs(_dots(vectors, g).imag) > noise) & arbitrary, g)


def _with_phase(g: Tensor, vectors: Tensor, pivots: Any) -> Tensor:
    """The upstream, allowing for the turn by which LAPACK keeps one element of each complex vector real.

    Near zero that element no longer settles the phase, and dividing by it would only magnify rounding.
    """
    if vectors.dtype.kind != "c":
        return g
    settles = pivots & (abs(vectors.real) > math.sqrt(np.finfo(vectors.dtype).eps))
    g = _without_phase(g, vectors, ~settles.any(-2, keepdims=True))
    return g - 1j * ew.where(settles, _dots(vectors, g).imag / ew.where(settles, vectors.real, 1), 0)


def _row(vectors: Tensor, index: int) -> Any:
    return np.arange(vectors.shape[-2])[:, None] == index


def _outer(a: Tensor, x: Tensor, y: Tensor, singular: bool) -> Tensor:
    """The gradient of `_dots(x, h @ y)`, for the Hermitian `h` that the resolvent makes of `a`."""
    if not singular:
        return hermitian_part(x @ adjoint(y))
    m = a.shape[-2]
    return x[..., :m, :] @ adjoint(y[..., m:, :]) + y[..., :m, :] @ adjoint(x[..., m:, :])


def _mirrored(a: Tensor, x: Tensor) -> Tensor:
    """`[u, -v]` from `[u, v]`."""
    return x * np.repeat(np.array([1, -1], real_dtype(x)), a.shape[-2:])[:, None]


@register_gradient("linalg.resolvent")
def resolvent_gradient(
    g: Tensor,
    a: Tensor,
    values: Tensor,
    vectors: Tensor,
    x: Tensor,
    out: Tensor,
    singular: bool,
    wanted: Wanted,
) -> tuple[Any, ...]:
    def resolve(columns: Tensor) -> Tensor:
        return resolvent_op(a, values, vectors, columns, singular=singular)

    repeated = gaps(values)[1].any(-2, keepdims=True)
    if singular and a.shape[-2] != a.shape[-1]:
        repeated = repeated | (values[..., None, :] == 0)
    g = ew.where(repeated & _unused(x), 0, g)
    back = resolve(g)
    hints = zeros_like(values), zeros_like(vectors)
    if not wanted[0]:
        return None, *hints, back
    total = _outer(a, back, out, singular) - _outer(a, vectors * _dots(back, out).real, vectors, singular)
    # The vectors that are left out of the span move too.
    for near, far in ((back, x), (out, g)):
        total = total - _outer(a, resolve(near), vectors * _dots(vectors, far), singular)
        if singular:
            partners = _mirrored(a, vectors)
            opposite = _mirrored(a, resolve(_mirrored(a, near)))
            total = total + _outer(a, opposite, partners * _dots(partners, far), singular)
    return total, *hints, back


@register_gradient("linalg.hermitian")
def hermitian_gradient(g: Tensor) -> Tensor:
    return hermitian_part(g)


@register_gradient("linalg.eigh")
def eigh_gradient(g: Pair, a: Tensor, out: Pair, UPLO: str) -> Tensor:
    values, vectors = out
    upstream = _with_phase(g[1], vectors, _row(vectors, 0 if UPLO == "L" else a.shape[-1] - 1))
    turn = resolvent_op(a, values, vectors, upstream, singular=False)
    return _outer(a, vectors * g[0][..., None, :] + turn, vectors, False)


@register_gradient("linalg.eigvalsh")
def eigvalsh_gradient(g: Tensor, a: Tensor, UPLO: str) -> Tensor:
    vectors = eigh_op(a, UPLO=UPLO)[1]
    return _outer(a, vectors * g[..., None, :], vectors, False)


def _defective(values: Tensor, vectors: Tensor) -> Tensor:
    """Which eigenvalues nearly meet another, with a vector that nearly lies in the span of the others."""
    values, vectors, eps = ew.stop_gradient(values), ew.stop_gradient(vectors), np.finfo(values.dtype).eps
    close = abs(gaps(values)[0]) <= math.sqrt(eps) * abs(values)[..., None]
    condition = abs(solve_op(vectors, identity_like(vectors))).max(-1)
    return (close.sum(-1) > 1) & ~(condition < 1 / math.sqrt(eps))


@register_gradient("linalg.complex_eig")
def eig_gradient(g: Pair, out: Pair) -> Tensor:
    values, vectors = out
    if not vectors.size:
        return g[1]
    # Each vector has unit length, and its largest element is real.
    pivots = np.arange(values.shape[-1])[:, None] == abs(vectors.real).argmax(-2, keepdims=True)
    upstream = _with_phase(g[1], vectors, pivots) - vectors * _dots(vectors, g[1]).real
    (gap, repeated), own = gaps(values), np.eye(values.shape[-1], dtype=bool)
    mixing = ew.where(repeated & _unused(g[1]), 0, adjoint(vectors) @ upstream)
    mixing = undefined_where(repeated & ~_unused(g[1]), mixing / ew.where(repeated | own, 1, gap.conj()))
    of_values = undefined_where(_defective(values, vectors) & (g[0] != 0), g[0])
    return solve_op(adjoint(vectors), ew.where(own, of_values[..., None, :], mixing) @ adjoint(vectors))


def _of_singular_values(g: Tensor, u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    return (u * ew.where(s == 0, 0, g)[..., None, :]) @ vh  # zero is a kink, as it is for abs


@register_gradient("linalg.svdvals")
def svdvals_gradient(g: Tensor, a: Tensor) -> Tensor:
    return _of_singular_values(g, *svd_op(a, full_matrices=False))


def _over_singular_values(x: Tensor, s: Tensor, unused: Tensor) -> Tensor:
    zero = s[..., None, :] == 0
    return undefined_where(zero & ~unused, x / ew.where(zero, 1, s[..., None, :]))


def _of_null_space(g: Tensor, null: Tensor, u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    """The gradient through the columns `null` that complete `u`. Several of them share the value zero."""
    unused = (g == 0).all((-2, -1), keepdims=True)
    tilt = _over_singular_values(adjoint(_without_phase(g, null, True)) @ u, s, unused)
    return -null @ (undefined_where(~unused, tilt) if g.shape[-1] > 1 else tilt) @ vh


@register_gradient("linalg.svd")
def svd_gradient(g: Triple, a: Tensor, out: Triple) -> Tensor:
    (m, n), s = a.shape[-2:], out[1]
    k, half = min(m, n), math.sqrt(0.5)
    u, vh = out[0][..., :k], out[2][..., :k, :]
    vectors = concatenate([u, adjoint(vh)], -2) * half
    upstream = concatenate([g[0][..., :k], adjoint(g[2][..., :k, :])], -2) / half
    upstream = _with_phase(upstream, vectors, _row(vectors, m if m >= n else 0))
    turn = resolvent_op(a, s, vectors, upstream, singular=True)
    if a.dtype.kind == "c":  # the phase between u and v, which keeps the singular value real
        partners = _mirrored(a, vectors)
        angle = _dots(partners, upstream).imag
        turn = turn + partners * (0.5j * _over_singular_values(angle, s, angle == 0))
    total = _of_singular_values(g[1], u, s, vh) + _outer(a, turn, vectors, True)
    if out[0].shape[-1] > k:
        return total + _of_null_space(g[0][..., k:], out[0][..., k:], u, s, vh)
    if out[2].shape[-2] > k:
        extra = adjoint(g[2][..., k:, :]), adjoint(out[2][..., k:, :])
        return total + adjoint(_of_null_space(*extra, adjoint(vh), s, adjoint(u)))
    return total
