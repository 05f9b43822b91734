"""Functions of whole matrices: the QR factors, the pseudo-inverse, the exponential and the square root."""

from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg as lapack

from autotape.core.dispatch import run
from autotape.core.op import Case, Family, Op
from autotape.core.tensor import Array, Spec, Tensor
from autotape.errors import ArgumentError
from autotape.ops.declare import natively
from autotape.ops.linalg.solvers import REGULAR, SQUARES, adjoint, in_double, kernels, map_matrices, matrix_op
from autotape.ops.linalg.spectra import RECTANGLES
from autotape.ops.numpy.elementwise import where

_CUTOFF = np.array(0.65)  # for tests: it drops the smallest singular value of REGULAR


def _qr_spec(a: Spec, mode: str) -> list[Spec]:
    *stack, m, n = a.shape
    inner = m if mode == "complete" else min(m, n)
    return [Spec((*stack, m, inner), a.dtype), Spec((*stack, inner, n), a.dtype)]


def _reflectors(a: Array) -> tuple[Array, Array]:
    transposed, factors = np.linalg.qr(a, "raw")
    return transposed.mT, factors


def _orthogonal_factor(a: Array, factors: Array, *, columns: int) -> Array:
    return (lapack.qr_reduced if columns == factors.shape[-1] else lapack.qr_complete)(a, factors)


# LAPACK's two steps. They appear only in the expansion.
_REFLECTORS = Op(
    "linalg.reflectors",
    _reflectors,
    Family.STACKED,
    ("a",),
    shape_rule=lambda a: [a, Spec((*a.shape[:-2], min(a.shape[-2:])), a.dtype)],
    native=natively(lambda a: kernels().reflectors(a)),
)
_ORTHOGONAL_FACTOR = Op(
    "linalg.orthogonal_factor",
    _orthogonal_factor,
    Family.STACKED,
    ("a", "factors"),
    shape_rule=lambda a, factors, columns: Spec((*a.shape[:-1], columns), a.dtype),
    native=natively(lambda a, factors, columns: kernels().orthogonal_factor(a, factors, columns)),
)


def _expand_qr(a: Tensor, mode: str) -> Any:
    if a.dtype.char in "fF" or kernels().is_decomposed_here(a):
        return in_double(qr_op, a, mode=mode)
    (packed, factors), inner = run(_REFLECTORS, (a,), {}), _qr_spec(Spec(a.shape, a.dtype), mode)[0].shape[-1]
    upper = where(np.tri(inner, a.shape[-1], -1, bool), 0, packed[..., :inner, :])
    return run(_ORTHOGONAL_FACTOR, (packed, factors), {"columns": inner}), upper


@matrix_op(
    "qr",
    [Case(a, mode=mode) for a in RECTANGLES for mode in ("reduced", "complete")],
    _qr_spec,
    holomorphic=False,
    expand=_expand_qr,
    native=natively(lambda a, mode: kernels().qr(a, mode)),
)
def qr_op(a: Array, *, mode: str) -> tuple[Array, ...]:
    return tuple(np.linalg.qr(a, "complete" if mode == "complete" else "reduced"))


@matrix_op(
    "pseudo_inverse",
    [
        Case(REGULAR, _CUTOFF, truncates=True),
        *[Case(a, np.full(a.shape[:-2], 0.1), truncates=False) for a in RECTANGLES],
    ],
    lambda a, rcond, truncates: Spec((*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype),
    may_raise=True,
    holomorphic=False,
)
def pinv_op(a: Array, rcond: Array, *, truncates: bool) -> Array:
    """`truncates` tells the gradient that the singular values that are dropped may be more than rounding."""
    return np.linalg.pinv(a, rcond)


@matrix_op("truncation_slope", [Case(REGULAR, _CUTOFF, (3, 3))], holomorphic=False)
def truncation_slope_op(a: Array, rcond: Array, step: Array) -> Array:
    """The derivative along `step` of `a` without its small singular values, whose own block is kept."""
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    kept = s > rcond[..., None] * s[..., :1]
    ratio = np.where(
        kept[..., None] & ~kept[..., None, :], s[..., None, :] / np.where(kept, s, 1)[..., None], 0
    )
    ratio, turned = ratio + ratio.mT, adjoint(u) @ step @ adjoint(vh)
    return step + u @ (ratio * (adjoint(turned) + ratio * turned) / (1 - ratio * ratio)) @ vh


@matrix_op("expm", SQUARES)
def expm_op(a: Array) -> Array:
    from scipy.linalg import expm

    return map_matrices(expm, a)


@matrix_op("sqrtm", [Case(REGULAR), Case(REGULAR.T[None])], may_raise=True)
def sqrtm_op(a: Array) -> Array:
    from scipy.linalg import sqrtm

    def root(matrix: Array) -> Array:
        result = sqrtm(matrix)
        if result.dtype.kind == matrix.dtype.kind:
            return result
        # Rounding can make a zero eigenvalue negative, which leaves the real part a root all the same.
        tolerance = 10 * len(matrix) * np.finfo(a.dtype).eps * abs(matrix).max()
        if abs(result.imag @ result.imag).max() > tolerance:
            raise ArgumentError(
                "this real matrix has a complex square root. Pass a.astype(complex) to sqrtm."
            )
        return result.real

    return map_matrices(root, a)
