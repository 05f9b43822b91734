"""Gradients of eigenvalues, singular values and their vectors."""

import math
from typing import Any

import numpy as np

from autotape.core.dispatch import is_tracing
from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of, tangent_of
from autotape.gradients.linalg.solvers import hermitian_part, undefined_where
from autotape.graph.guesses import if_guessing, with_verified_gradient
from autotape.ops.linalg.solvers import adjoint, identity_like, real_dtype, slogdet_op, solve_op
from autotape.ops.linalg.spectra import eigh_op, gaps, resolvent_op, simple_op, svd_op
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.creation import zeros_like
from autotape.ops.numpy.shapes import broadcast_to, concatenate
from autotape.tape.record import Wanted
from autotape.tape.rule_calls import IN_FORWARD_RULE
from autotape.tape.zeros.doubt import IS_AUXILIARY, resolved
from autotape.tape.zeros.reach import irregular

Pair = tuple[Tensor, Tensor]
Triple = tuple[Tensor, Tensor, Tensor]


def _dots(x: Tensor, y: Tensor) -> Tensor:
    """The inner products of corresponding columns, as a row."""
    return (x.conj() * y).sum(-2, keepdims=True)


def _unused(g: Tensor) -> Tensor:
    return (g == 0).all(-2, keepdims=True)


def _is_all_false(condition: Tensor) -> bool:
    return type(condition._data) is np.ndarray and not condition._data.any()


def _mixed(x: Tensor, model: Tensor) -> Tensor:
    """Matrices, each of whose elements depends on all of the same matrix of `x`."""
    return irregular(broadcast_to(irregular(x, 1).sum((-2, -1), keepdims=True), model.shape), 2)


def _in_doubt(gradient: Tensor, g: Tensor, is_repeated: Tensor) -> Tensor:
    """The gradient, given the upstream `g` of the values as a row.

    The vectors of a repeated value are arbitrary. Where `g` is zero they drop out of the gradient, but out of
    its derivative only if `g` has no slope either. That of `sum((w - 1) ** 2)` at the identity has one.
    """
    if IS_AUXILIARY.get():  # `g` is itself a doubt, which must not depend on the choice of vectors
        return gradient + _mixed(ew.where(is_repeated, g, 0), gradient)
    is_doubtful = is_repeated & (g == 0)
    if _is_all_false(is_doubtful):
        return gradient
    if is_tracing():  # a program with guesses follows no doubt
        gradient = with_verified_gradient(gradient)
        gradient = undefined_where(if_guessing(is_doubtful.any(-1, keepdims=True)), gradient)
    return resolved(gradient, _mixed(ew.where(is_doubtful, g, 0), gradient).astype(gradient.dtype))


def _through_values(gradient: Tensor, g: Tensor, values: Tensor, counts_zero: bool = False) -> Tensor:
    is_repeated = simple_op(ew.stop_gradient(values), counts_zero=counts_zero) == 0
    if _is_all_false(is_repeated):
        return gradient
    return _in_doubt(gradient, g[..., None, :], is_repeated[..., None, :])


@gradient_of("linalg.simple_values")
def simple_gradient(g: Tensor) -> tuple[None]:
    return (None,)  # unlike a zero slope, a rule keeps the result on the tape, which then sees its poles


@gradient_of("linalg.smooth_values")
def smooth_gradient(g: Tensor) -> tuple[None, None, None]:
    return None, None, None


@tangent_of("linalg.simple_values")
@tangent_of("linalg.smooth_values")
def margin_tangent(_: object, out: Tensor) -> Tensor:
    return zeros_like(out)  # for the same reason


@gradient_of("linalg.branch_point")
def branch_point_gradient(g: Tensor, x: Tensor, margin: Tensor, has_slope: bool) -> tuple[Tensor, None]:
    # `x` is named because the sweep reads the inputs at a pole.
    return g if has_slope else undefined_where(margin == 0, g), None


def _without_phase(g: Tensor, vectors: Tensor, arbitrary: Tensor | bool) -> Tensor:
    """The upstream, with NaN for each vector whose phase is arbitrary and yet matters.

    Forward mode cannot know whether it will matter, and holds such a phase still.
    """
    if vectors.dtype.kind != "c" or IN_FORWARD_RULE.get():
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


@gradient_of("linalg.resolvent")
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
    if not wanted[0]:
        return None, None, None, back
    total = _outer(a, back, out, singular) - _outer(a, vectors * _dots(back, out).real, vectors, singular)
    # The vectors that are left out of the span move too.
    for near, far in ((back, x), (out, g)):
        total = total - _outer(a, resolve(near), vectors * _dots(vectors, far), singular)
        if singular:
            partners = _mirrored(a, vectors)
            opposite = _mirrored(a, resolve(_mirrored(a, near)))
            total = total + _outer(a, opposite, partners * _dots(partners, far), singular)
    return total, None, None, back


@gradient_of("linalg.hermitian")
def hermitian_gradient(g: Tensor) -> Tensor:
    return hermitian_part(g)


@gradient_of("linalg.eigh")
def eigh_gradient(g: Pair, a: Tensor, out: Pair, UPLO: str) -> Tensor:
    values, vectors = out
    upstream = _with_phase(g[1], vectors, _row(vectors, 0 if UPLO == "L" else a.shape[-1] - 1))
    turn = resolvent_op(a, values, vectors, upstream, singular=False)
    return _through_values(_outer(a, vectors * g[0][..., None, :] + turn, vectors, False), g[0], values)


@gradient_of("linalg.eigvalsh")
def eigvalsh_gradient(g: Tensor, a: Tensor, UPLO: str) -> Tensor:
    values, vectors = eigh_op(a, UPLO=UPLO)
    return _through_values(_outer(a, vectors * g[..., None, :], vectors, False), g, values)


@gradient_of("linalg.complex_eig")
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
    # Vectors that are exactly dependent must not make the rest of the stack raise.
    singular = (slogdet_op(ew.stop_gradient(vectors))[0] == 0)[..., None, None]
    basis = adjoint(ew.where(singular, identity_like(vectors), vectors))
    total = solve_op(basis, ew.where(own, g[0][..., None, :], mixing) @ basis)
    return _through_values(undefined_where(singular, total), g[0], values)


@gradient_of("linalg.svdvals")
def svdvals_gradient(g: Tensor, a: Tensor) -> Tensor:
    u, s, vh = svd_op(a, full_matrices=False)
    slopes = ew.where(s == 0, 0, g)  # zero is a kink, as it is for abs
    return _through_values((u * slopes[..., None, :]) @ vh, g, s, True)


@tangent_of("linalg.svdvals")
def svdvals_tangent(tangent: Tensor, a: Tensor) -> Tensor:
    """A value of zero keeps the slope of one side, or the second derivative of its square would be zero."""
    u, _, vh = svd_op(a, full_matrices=False)
    return _dots(u, tangent @ adjoint(vh)).real[..., 0, :]


def _over_singular_values(x: Tensor, s: Tensor, unused: Tensor) -> Tensor:
    zero = s[..., None, :] == 0
    return undefined_where(zero & ~unused, x / ew.where(zero, 1, s[..., None, :]))


def _of_null_space(g: Tensor, null: Tensor, u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    """The gradient through the columns `null` that complete `u`. Several of them share the value zero."""
    unused = (g == 0).all((-2, -1), keepdims=True)
    tilt = _over_singular_values(adjoint(_without_phase(g, null, True)) @ u, s, unused)
    return -null @ (undefined_where(~unused, tilt) if g.shape[-1] > 1 else tilt) @ vh


@gradient_of("linalg.svd")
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
    # A value of zero keeps the slope that fits the signs of its vectors, as their product needs.
    total = (u * g[1][..., None, :]) @ vh + _outer(a, turn, vectors, True)
    total = _through_values(total, g[1], s, m != n or a.dtype.kind == "c")
    if out[0].shape[-1] > k:
        return total + _of_null_space(g[0][..., k:], out[0][..., k:], u, s, vh)
    if out[2].shape[-2] > k:
        extra = adjoint(g[2][..., k:, :]), adjoint(out[2][..., k:, :])
        return total + adjoint(_of_null_space(*extra, adjoint(vh), s, adjoint(u)))
    return total
