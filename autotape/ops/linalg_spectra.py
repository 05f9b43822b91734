"""Eigenvalues and singular values, their vectors, and the resolvent that differentiates those."""

from typing import Any

import numpy as np

from autotape.core.registry import Case, Family, Spec
from autotape.core.tensor import Array
from autotape.ops.declare import primitive
from autotape.ops.linalg_solvers import ONE_BY_ONE, REGULAR, SQUARES, adjoint, like_last, real_dtype

RECTANGLES = [REGULAR, REGULAR[:2], np.stack([REGULAR[:, :2], REGULAR[:, 1:]])]
_TRIANGLES = [Case(*case.inputs, UPLO=triangle) for case in ONE_BY_ONE for triangle in "LU"]


def _values_spec(a: Spec, **attributes: Any) -> Spec:
    return Spec((*a.shape[:-2], min(a.shape[-2:])), real_dtype(a))


@primitive("linalg.hermitian", Family.STACKED, infer=like_last, cases=ONE_BY_ONE, holomorphic=False)
def hermitian_op(a: Array) -> Array:
    """The Hermitian matrix for which the lower triangle stands."""
    below = np.tril(a, -1)
    return below + adjoint(below) + np.where(np.eye(a.shape[-1], dtype=bool), a.real, 0)


@primitive(
    "linalg.eigh",
    Family.STACKED,
    infer=lambda a, UPLO: [_values_spec(a), a],
    cases=_TRIANGLES,
    holomorphic=False,
)
def eigh_op(a: Array, *, UPLO: Any) -> tuple[Array, ...]:
    return tuple(np.linalg.eigh(a, UPLO))


@primitive("linalg.eigvalsh", Family.STACKED, infer=_values_spec, cases=_TRIANGLES, holomorphic=False)
def eigvalsh_op(a: Array, *, UPLO: Any) -> Array:
    return np.linalg.eigvalsh(a, UPLO)


def _eig_spec(a: Spec) -> list[Spec]:
    dtype = np.result_type(a.dtype, np.complex64)
    return [Spec(a.shape[:-1], dtype), Spec(a.shape, dtype)]


@primitive("linalg.complex_eig", Family.STACKED, infer=_eig_spec, cases=SQUARES, holomorphic=False)
def eig_op(a: Array) -> tuple[Array, ...]:
    """NumPy's `eig`, in a dtype that does not depend on the values."""
    return tuple(part.astype(np.result_type(a, np.complex64), copy=False) for part in np.linalg.eig(a))


def _svd_spec(a: Spec, full_matrices: bool) -> list[Spec]:
    *stack, m, n = a.shape
    left, right = (m, n) if full_matrices else (min(m, n),) * 2
    return [Spec((*stack, m, left), a.dtype), _values_spec(a), Spec((*stack, right, n), a.dtype)]


@primitive(
    "linalg.svd",
    Family.STACKED,
    infer=_svd_spec,
    cases=[Case(a, full_matrices=full) for a in RECTANGLES for full in (False, True)],
    holomorphic=False,
)
def svd_op(a: Array, *, full_matrices: bool) -> tuple[Array, ...]:
    return tuple(np.linalg.svd(a, full_matrices))


@primitive(
    "linalg.svdvals", Family.STACKED, infer=_values_spec, cases=list(map(Case, RECTANGLES)), holomorphic=False
)
def svdvals_op(a: Array) -> Array:
    return np.linalg.svdvals(a)


def gaps(values: Any) -> tuple[Any, Any]:
    """`values[j] - values[i]` at `[i, j]`, and where two different places hold one value, up to rounding."""
    gap = values[..., None, :] - values[..., None]
    close = abs(gap) <= 16 * np.finfo(values.dtype).eps * abs(values)[..., None, :]
    return gap, close & ~np.eye(values.shape[-1], dtype=bool)


@primitive(
    "linalg.resolvent",
    Family.STACKED,
    infer=like_last,
    cases=[Case((1, 1), (1,), (1, 1), (1, 1), singular=False)],
    holomorphic=False,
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

    def over(top: Array, bottom: Array, skipped: Any) -> Array:
        return np.where(used & ~skipped, top / bottom, 0)

    with np.errstate(all="ignore"):
        gap = np.where(repeated, np.nan, gap)
        if not singular:
            return vectors @ over(adjoint(vectors) @ x, gap, own)
        m, row = a.shape[-2], values[..., None, :]
        u, v, top, bottom = vectors[..., :m, :], vectors[..., m:, :], x[..., :m, :], x[..., m:, :]
        p, q = adjoint(u) @ top, adjoint(v) @ bottom
        plus, minus = over(p + q, gap, own), over(p - q, row + row.mT, own)
        top_result, bottom_result = u @ (plus + minus), v @ (plus - minus)
        # The longer side has a null space. The factor 2 is there because `[u, v]` has unit length.
        if m > a.shape[-1]:
            top_result += over(top - 2 * (u @ p), row, np.False_)
        elif m < a.shape[-1]:
            bottom_result += over(bottom - 2 * (v @ q), row, np.False_)
        return np.concatenate([top_result, bottom_result], -2)
