"""Gradients of the QR factors, the pseudo-inverse, the exponential and the square root."""

from typing import Any

import numpy as np

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of
from autotape.gradients.linalg.solvers import lower_half, undefined_where
from autotape.ops.linalg import solvers
from autotape.ops.linalg.functions import expm_op, pinv_op, truncation_slope_op
from autotape.ops.linalg.solvers import adjoint, identity_like
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.creation import zeros_like
from autotape.ops.numpy.shapes import concatenate
from autotape.tape.record import Wanted


def _through_completion(g: Tensor, q: Tensor) -> Tensor:
    """The upstream of the columns that complete `q`, as one of `q`.

    A product of k reflections is the identity plus a matrix of rank k, which its first k columns settle.
    """
    m, k = q.shape[-2:]
    shift = q - np.eye(m, k, dtype=q.dtype)
    # LAPACK skips the reflection of a column that needs none, and there the factors jump.
    skipped = (solvers.slogdet_op(shift[..., :k, :])[0] == 0)[..., None, None]
    top = ew.where(skipped, np.eye(k, dtype=q.dtype), shift[..., :k, :])
    g = undefined_where(skipped & (g != 0).any((-2, -1), keepdims=True), g)
    ratio = solvers.solve_op(top.mT, shift[..., k:, :].mT).mT
    back = adjoint(solvers.solve_op(top, adjoint(shift) @ g))
    return g @ ratio + concatenate([-adjoint(ratio) @ back, back], -2)


def _unsettled(r: Tensor) -> Tensor:
    """The columns from the first that depends on earlier ones, where the factors turn with rounding."""
    size = abs(ew.stop_gradient(r))
    dependent = size.diagonal(0, -2, -1) < np.finfo(r.dtype).eps ** 0.75 * size.max(-2, initial=0)
    return (dependent[..., None] & np.tri(r.shape[-1], dtype=bool).T).any(-2, keepdims=True)


@gradient_of("linalg.qr")
def qr_gradient(g: tuple[Tensor, Tensor], a: Tensor, out: tuple[Tensor, Tensor]) -> Tensor:
    k = min(a.shape[-2:])
    q, r, of_q = out[0][..., :k], out[1][..., :k, :k], g[0][..., :k]
    of_r = ew.where(~np.tri(k, a.shape[-1], -1, dtype=bool), g[1][..., :k, :], 0)
    if out[0].shape[-1] > k:
        of_q = of_q + _through_completion(g[0][..., k:], q)
    if wide := a.shape[-1] > k:  # the further columns of r are those of a, turned by q
        of_q = of_q + a[..., k:] @ adjoint(of_r[..., k:])
    half = lower_half(r @ adjoint(of_r[..., :k]) - adjoint(of_q) @ q)
    used = (of_q != 0).any(-2, keepdims=True) | (of_r[..., :k] != 0).any(-2, keepdims=True)
    scaled = undefined_where(_unsettled(r) & used, of_q + q @ (half + adjoint(half)))
    first = adjoint(solvers.solve_triangular_op(r, adjoint(scaled), lower=False, unit_diagonal=False))
    return concatenate([first, q @ of_r[..., k:]], -1) if wide else first


def _at_constant_rank(g: Tensor, a: Tensor, inverse: Tensor) -> Tensor:
    """The gradient of the pseudo-inverse. No product is a square of the longer side."""
    if a.shape[-2] < a.shape[-1]:
        return _at_constant_rank(g.mT, a.mT, inverse.mT).mT
    back = adjoint(inverse)
    columns, rows = adjoint(g) @ (inverse @ back), back @ (inverse @ adjoint(g))
    return (columns - a @ (inverse @ columns)) + (rows - rows @ (inverse @ a)) - back @ (g @ back)


@gradient_of("linalg.pseudo_inverse")
def pinv_gradient(g: Tensor, a: Tensor, rcond: Tensor, out: Tensor, truncates: bool) -> tuple[Tensor, Tensor]:
    gradient = _at_constant_rank(g, a, out)
    return truncation_slope_op(a, rcond, gradient) if truncates else gradient, zeros_like(rcond)


@gradient_of("linalg.truncation_slope")
def truncation_slope_gradient(
    g: Tensor, a: Tensor, rcond: Tensor, out: Tensor, wanted: Wanted
) -> tuple[Any, ...]:
    # With x the pseudo-inverse and e what is dropped, out == step + x.H @ out.H @ e + e @ out.H @ x.H.
    back = truncation_slope_op(a, rcond, g)
    if not wanted[0]:
        return None, zeros_like(rcond), back
    x = pinv_op(a, rcond, truncates=True)
    dropped = a - a @ x @ a
    of_dropped = out @ x @ back + back @ x @ out
    of_x = adjoint(out) @ dropped @ adjoint(back) + adjoint(back) @ dropped @ adjoint(out)
    through_x = pinv_gradient(of_x - adjoint(a) @ of_dropped @ adjoint(a), a, rcond, x, True)[0]
    directly = of_dropped - of_dropped @ adjoint(x @ a) - adjoint(a @ x) @ of_dropped
    return directly + through_x, zeros_like(rcond), back


@gradient_of("linalg.expm")
def expm_gradient(g: Tensor, a: Tensor) -> Tensor:
    # The derivative is a corner of a larger exponential, whose accuracy must not depend on the size of g.
    largest = ew.stop_gradient_op(abs(g).max((-2, -1), keepdims=True, initial=0))
    scale, n = ew.where(largest == 0, 1, largest), a.shape[-1]
    rows = [concatenate([a.mT, g / scale], -1), concatenate([zeros_like(a), a.mT], -1)]
    return expm_op(concatenate(rows, -2))[..., :n, n:] * scale


@gradient_of("linalg.sqrtm")
def sqrtm_gradient(g: Tensor, out: Tensor) -> Tensor:
    # LAPACK would nudge a singular equation, and give a finite answer.
    singular = (solvers.slogdet_op(out)[0] == 0)[..., None, None]
    root = ew.where(singular, identity_like(out), out.mT)
    is_used = (g != 0).any((-2, -1), keepdims=True)
    return undefined_where(singular & is_used, solvers.solve_sylvester_op(root, root, g))
