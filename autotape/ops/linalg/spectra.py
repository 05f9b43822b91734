"""Eigenvalues and singular values, their vectors, and the resolvent that differentiates those."""

import math
from typing import Any

import numpy as np

from autotape.core.op import Case, Family
from autotape.core.tensor import Array, Spec, Tensor
from autotape.ops.declare import ANY, POSITIVE, natively, primitive
from autotape.ops.linalg.solvers import (
    ONE_BY_ONE,
    REGULAR,
    SQUARES,
    adjoint,
    in_double,
    kernels,
    matrix_op,
    real_dtype,
)
from autotape.ops.numpy.shapes import broadcast_to
from autotape.sizes.shapes import broadcast_shapes

RECTANGLES = [REGULAR, REGULAR[:2], np.stack([REGULAR[:, :2], REGULAR[:, 1:]])]
_TRIANGLES = [Case(*case.inputs, UPLO=triangle) for case in ONE_BY_ONE for triangle in "LU"]
_UNCERTAINTIES = 64  # a gap of less than so many times an eigenvalue's uncertainty may be mere rounding


def _values_spec(a: Spec, **attributes: Any) -> Spec:
    return Spec((*a.shape[:-2], min(a.shape[-2:])), real_dtype(a))


@matrix_op("hermitian", ONE_BY_ONE, holomorphic=False)
def hermitian_op(a: Array) -> Array:
    """The Hermitian matrix for which the lower triangle stands."""
    below = np.tril(a, -1)
    return below + adjoint(below) + np.where(np.eye(a.shape[-1], dtype=bool), a.real, 0)


def _expand_eigh(a: Tensor, UPLO: str) -> Any:
    return in_double(eigh_op, a, UPLO=UPLO)


@matrix_op(
    "eigh",
    _TRIANGLES,
    lambda a, UPLO: [_values_spec(a), a],
    may_raise=True,
    holomorphic=False,
    expand=_expand_eigh,
    native=natively(lambda a, UPLO: kernels().eigh(a, UPLO)),
)
def eigh_op(a: Array, *, UPLO: Any) -> tuple[Array, ...]:
    return tuple(np.linalg.eigh(a, UPLO))


def _expand_eigvalsh(a: Tensor, UPLO: str) -> Any:
    if kernels().is_decomposed_here(a):
        return eigh_op(a if UPLO == "L" else a.mT, UPLO="L")[0]
    return in_double(eigvalsh_op, a, UPLO=UPLO)


@matrix_op(
    "eigvalsh",
    _TRIANGLES,
    _values_spec,
    may_raise=True,
    holomorphic=False,
    expand=_expand_eigvalsh,
    native=natively(lambda a, UPLO: kernels().eigvalsh(a, UPLO)),
)
def eigvalsh_op(a: Array, *, UPLO: Any) -> Array:
    return np.linalg.eigvalsh(a, UPLO)


def _eig_spec(a: Spec) -> list[Spec]:
    dtype = np.result_type(a.dtype, np.complex64)
    return [Spec(a.shape[:-1], dtype), Spec(a.shape, dtype)]


@matrix_op("complex_eig", SQUARES, _eig_spec, may_raise=True, holomorphic=False)
def eig_op(a: Array) -> tuple[Array, ...]:
    """NumPy's `eig`, in a dtype that does not depend on the values."""
    return tuple(part.astype(np.result_type(a, np.complex64), copy=False) for part in np.linalg.eig(a))


def _svd_spec(a: Spec, full_matrices: bool) -> list[Spec]:
    *stack, m, n = a.shape
    left, right = (m, n) if full_matrices else (min(m, n),) * 2
    return [Spec((*stack, m, left), a.dtype), _values_spec(a), Spec((*stack, right, n), a.dtype)]


def _expand_svd(a: Tensor, full_matrices: bool) -> Any:
    return in_double(svd_op, a, full_matrices=full_matrices)


@matrix_op(
    "svd",
    [Case(a, full_matrices=full) for a in RECTANGLES for full in (False, True)],
    _svd_spec,
    may_raise=True,
    holomorphic=False,
    expand=_expand_svd,
    native=natively(lambda a, full_matrices: kernels().svd(a, full_matrices)),
)
def svd_op(a: Array, *, full_matrices: bool) -> tuple[Array, ...]:
    return tuple(np.linalg.svd(a, full_matrices))


def _expand_svdvals(a: Tensor) -> Any:
    if a.shape[-2] == a.shape[-1] and kernels().is_decomposed_here(a):
        return svd_op(a, full_matrices=False)[1]
    return in_double(svdvals_op, a)


@matrix_op(
    "svdvals",
    list(map(Case, RECTANGLES)),
    _values_spec,
    may_raise=True,
    holomorphic=False,
    expand=_expand_svdvals,
    native=natively(lambda a: kernels().svdvals(a)),
)
def svdvals_op(a: Array) -> Array:
    return np.linalg.svdvals(a)


def gaps(values: Any) -> tuple[Any, Any]:
    """`values[j] - values[i]` at `[i, j]`, and where two different places hold one value, up to rounding."""
    gap = values[..., None, :] - values[..., None]
    close = abs(gap) <= 16 * np.finfo(values.dtype).eps * abs(values)[..., None, :]
    return gap, close & ~np.eye(values.shape[-1], dtype=bool)


@matrix_op(
    "simple_values",
    [Case((2, 3), counts_zero=True)],
    lambda values, counts_zero: Spec(values.shape, real_dtype(values)),
    holomorphic=False,
    magnitudes=(1e-300, 1e3),  # what counts as repeated depends on the precision
)
def simple_op(values: Array, *, counts_zero: bool) -> Array:
    """0 for a value that is repeated, or with `counts_zero` is zero, and else 1."""
    with np.errstate(all="ignore"):
        is_repeated = gaps(values)[1].any(-2) | (counts_zero & (values == 0))
    return (~is_repeated).astype(real_dtype(values))


@matrix_op(
    "smooth_values",
    [Case(REGULAR, (3,), REGULAR)],
    lambda a, values, vectors: Spec(values.shape, real_dtype(values)),
    holomorphic=False,
)
def smooth_op(a: Array, values: Array, vectors: Array) -> Array:
    """0 for an eigenvalue that lacks a full set of vectors, or does so but for rounding, and else 1."""
    eps, identity = np.finfo(values.dtype).eps, np.eye(values.shape[-1], dtype=bool)
    with np.errstate(all="ignore"):
        is_singular = np.asarray(np.linalg.slogdet(vectors).sign == 0)[..., None]
        left = abs(np.linalg.inv(np.where(is_singular[..., None], identity, vectors)))
        condition = np.where(is_singular, np.inf, left.max(-1, initial=0))
        uncertainty = eps * ((left @ abs(a)) * abs(vectors).mT).sum(-1)
        gap = np.where(identity, np.inf, abs(gaps(values)[0])).min(-1, initial=np.inf)
        is_coincident = (gap <= math.sqrt(eps) * abs(values)) & ~(condition < eps**-0.5)
        is_split = ~(gap > _UNCERTAINTIES * uncertainty) & ~(condition < eps**-0.25)
    return (~(is_coincident | is_split)).astype(real_dtype(values))


@primitive(
    "linalg.branch_point",
    Family.ELEMENTWISE,
    expand=lambda x, margin, has_slope: broadcast_to(x, broadcast_shapes(x.shape, margin.shape)),
    domain=(ANY, POSITIVE),
    cases=[Case((2, 3), (3,), has_slope=False)],
)
def _branch_point_op(x: Array, margin: Array, *, has_slope: bool) -> Array:
    """`x`, with a pole where `margin` is zero. Unless it `has_slope`, its slope is NaN there.

    At a pole, the sweep tells an unused element from one whose upstream happens to vanish, as that of the
    vectors in `v * log(w) @ v.T` does at the identity. For that, `w` needs the pole too, but keeps its slope.
    """
    return np.broadcast_arrays(x, margin)[0].copy()


def with_poles(x: Tensor, margin: Tensor, has_slope: bool = False) -> Tensor:
    """Marks the elements of `x` whose `margin` is zero."""
    if type(margin._data) is np.ndarray and margin._data.all():
        return x
    return _branch_point_op(x, margin, has_slope=has_slope)


@matrix_op(
    "resolvent",
    [Case((1, 1), (1,), (1, 1), (1, 1), singular=False)],
    holomorphic=False,
    magnitudes=(1e-300, 1e6),  # real vectors have a length of 1
)
def resolvent_op(a: Array, values: Array, vectors: Array, x: Array, *, singular: bool) -> Array:
    """Each column `j` of `x`, times the inverse of `values[j] - a` on the span of the other eigenvectors.

    This is smooth in `a` wherever `values[j]` is simple, although the other vectors need not be. So the
    gradient goes to `a`, and `values` and `vectors` only spare decomposing it again. A column whose value is
    repeated gives NaN, unless it is zero.

    With `singular`, the matrix is `[[0, a], [a.H, 0]]`. Its eigenvectors are `[u, v]` for the singular
    values, which are given, and `[u, -v]` for their negatives. Both of a pair are left out of the span.
    """
    used = x.any(-2, keepdims=True)
    own = np.eye(values.shape[-1], dtype=bool)
    gap, repeated = gaps(values)

    def divided(top: Array, bottom: Array, skipped: Any) -> Array:
        return np.where(used & ~skipped, top / bottom, 0)

    with np.errstate(all="ignore"):
        gap = np.where(repeated, np.nan, gap)
        if not singular:
            return vectors @ divided(adjoint(vectors) @ x, gap, own)
        m, row = a.shape[-2], values[..., None, :]
        u, v, top, bottom = vectors[..., :m, :], vectors[..., m:, :], x[..., :m, :], x[..., m:, :]
        p, q = adjoint(u) @ top, adjoint(v) @ bottom
        plus, minus = divided(p + q, gap, own), divided(p - q, row + row.mT, own)
        top_result, bottom_result = u @ (plus + minus), v @ (plus - minus)
        # The longer side has a null space. The factor 2 is there because `[u, v]` has unit length.
        if m > a.shape[-1]:
            top_result = top_result + divided(top - 2 * (u @ p), row, np.False_)
        elif m < a.shape[-1]:
            bottom_result = bottom_result + divided(bottom - 2 * (v @ q), row, np.False_)
        return np.concatenate([top_result, bottom_result], -2)


# Their bodies serve tensors as well as arrays.
for _op in (hermitian_op.op, simple_op.op, resolvent_op.op):
    _op.expand = _op.compute
