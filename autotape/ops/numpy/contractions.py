"""Products that reduce to matmul or to broadcasting, and the convolution of sequences."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autotape.core.convert import cast, operand
from autotape.core.op import Case, Family
from autotape.core.tensor import Array, Spec, Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.ops.declare import deliver, primitive
from autotape.ops.numpy.accumulation import widened
from autotape.ops.numpy.elementwise import multiply
from autotape.ops.numpy.indexing import add_slices
from autotape.ops.numpy.products import matmul_op
from autotape.ops.numpy.shapes import expand_dims, moveaxis, ravel, reshape, stack, transpose
from autotape.ops.numpy.ufuncs import with_options
from autotape.sizes.shapes import static_int, static_shape

__all__ = [
    "convolve",
    "correlate",
    "cross",
    "inner",
    "kron",
    "matvec",
    "outer",
    "tensordot",
    "vdot",
    "vecdot",
    "vecmat",
]

MOST_TAPS = 32  # of a filter that compiled code writes out


def grouped(x: Tensor, *groups: Sequence[int]) -> Tensor:
    """`x` with each group of axes merged into one, in this order."""
    order = [axis for group in groups for axis in group]
    shape = tuple([math.prod([x.shape[axis] for axis in group]) for group in groups])
    x = x if order == sorted(order) else transpose(x, order)
    return x if x.shape == shape else reshape(x, shape)


def _conjugate(x: Tensor) -> Tensor:
    return x.conj() if x.dtype.kind == "c" else x


def tensordot(a: TensorLike, b: TensorLike, axes: Any = 2) -> Tensor:
    """The sum of products over paired axes: the last `axes` of `a` and first of `b`, or two lists."""
    a, b = operand(a), operand(b)
    if not np.iterable(axes):
        count = static_int(axes, "axes")
        axes = list(range(-count, 0)), list(range(count))
    left, right = (
        normalize_axis_tuple(static_shape(list(given) if np.iterable(given) else given), x.ndim)
        for given, x in zip(axes, (a, b), strict=True)
    )
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        raise ArgumentError(f"axes {left} of shape {a.shape} do not match axes {right} of shape {b.shape}")
    rows, columns = [i for i in range(a.ndim) if i not in left], [i for i in range(b.ndim) if i not in right]
    product = (matmul_op if left else multiply)(grouped(a, rows, left), grouped(b, right, columns))
    return reshape(product, [a.shape[i] for i in rows] + [b.shape[i] for i in columns]).copy()


def inner(a: TensorLike, b: TensorLike, /) -> Tensor:
    """The sum of products over the last axes, for every pair of the other positions."""
    a, b = operand(a), operand(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def outer(a: TensorLike, b: TensorLike, out: Any = None) -> Tensor:
    """The matrix of products of each element of `a` with each of `b`."""
    return multiply(ravel(a)[:, None], ravel(b), out)


def kron(a: TensorLike, b: TensorLike) -> Tensor:
    """The Kronecker product: copies of `b`, each scaled by an element of `a`."""
    a, b = operand(a), operand(b)
    rank = max(a.ndim, b.ndim)
    blocks, within = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    left = reshape(a, [size for count in blocks for size in (count, 1)])
    right = reshape(b, [size for count in within for size in (1, count)])
    return reshape(left * right, [m * n for m, n in zip(blocks, within, strict=True)]).copy()


def cross(
    a: TensorLike, b: TensorLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """The cross product of vectors of 3 components, or of 2. Two of the latter give a scalar."""
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = operand(a), operand(b)
    if not a.ndim or not b.ndim:
        raise ArgumentError(f"cross needs vectors, but the shapes are {a.shape} and {b.shape}")
    u, v = moveaxis(a, axisa, 0), moveaxis(b, axisb, 0)
    if not {len(u), len(v)} <= {2, 3}:
        raise ArgumentError(f"cross needs vectors of 2 or 3 components, not of {len(u)} and {len(v)}")

    def minor(i: int, j: int) -> Tensor:
        # A missing component is left out, since a zero in its place would turn inf into NaN.
        if i >= len(u) or j >= len(v):
            return -(u[j] * v[i])
        return u[i] * v[j] if j >= len(u) or i >= len(v) else u[i] * v[j] - u[j] * v[i]

    return minor(0, 1) if len(u) == len(v) == 2 else stack([minor(1, 2), minor(2, 0), minor(0, 1)], axisc)


def vdot(a: TensorLike, b: TensorLike, /) -> Tensor:
    """The dot product of the flattened arguments, the first of them conjugated."""
    return matmul_op(_conjugate(ravel(a)), ravel(b))


def _with_ranks(function: str, x1: TensorLike, x2: TensorLike, *ranks: int) -> tuple[Tensor, Tensor]:
    a, b = operand(x1), operand(x2)
    if a.ndim < ranks[0] or b.ndim < ranks[1]:
        raise ArgumentError(
            f"{function} needs at least {ranks[0]} and {ranks[1]} dimensions, "
            f"but the shapes are {a.shape} and {b.shape}"
        )
    return a, b


def vecdot(
    x1: TensorLike,
    x2: TensorLike,
    /,
    out: Any = None,
    *,
    axis: int = -1,
    keepdims: bool = False,
    **options: Any,
) -> Tensor:
    """Dot products along one axis, with `x1` conjugated. The other axes broadcast."""
    a, b = (moveaxis(x, axis, -1) for x in _with_ranks("vecdot", x1, x2, 1, 1))
    if a.shape[-1] != b.shape[-1]:
        raise ArgumentError(f"vecdot needs vectors of one length, not of {a.shape[-1]} and {b.shape[-1]}")
    if options:
        result = with_options(vecdot, (a, b), None, **options)
    elif b.ndim == 1:
        result = matmul_op(_conjugate(a), b)
    elif a.ndim == 1:
        result = matmul_op(b, _conjugate(a))
    else:
        result = cast((_conjugate(widened(a)) * widened(b)).sum(-1), np.result_type(a.dtype, b.dtype))
    if keepdims:
        result = expand_dims(result, normalize_axis_index(axis, result.ndim + 1)).copy()
    return deliver(result, out)


def matvec(x1: TensorLike, x2: TensorLike, /, out: Any = None, **options: Any) -> Tensor:
    """Matrices times vectors. Leading axes broadcast."""
    if out is not None or options:
        return with_options(matvec, (x1, x2), out, **options)
    a, v = _with_ranks("matvec", x1, x2, 2, 1)
    if v.ndim == 1:
        return matmul_op(a, v)
    return matmul_op(v, a.T) if a.ndim == 2 else matmul_op(a, v[..., None])[..., 0].copy()


def vecmat(x1: TensorLike, x2: TensorLike, /, out: Any = None, **options: Any) -> Tensor:
    """Conjugated vectors times matrices. Leading axes broadcast."""
    if out is not None or options:
        return with_options(vecmat, (x1, x2), out, **options)
    v, a = _with_ranks("vecmat", x1, x2, 1, 2)
    if v.ndim == 1 or a.ndim == 2:
        return matmul_op(_conjugate(v), a)
    return matmul_op(_conjugate(v)[..., None, :], a)[..., 0, :].copy()


def _convolved_spec(a: Any, v: Any, mode: str) -> Spec:
    n, m = a.shape[-1], v.shape[-1]
    length = n + m - 1 if mode == "full" else abs(n - m) + 1
    return Spec((*a.shape[:-1], length), np.result_type(a.dtype, v.dtype))


def _by_taps(a: Tensor, v: Tensor, mode: str) -> Tensor | None:
    """A short filter is a sum of shifted copies."""
    long, short = (a, v) if a.shape[-1] >= v.shape[-1] else (v, a)
    (n, m), (shape, dtype) = (long.shape[-1], short.shape[-1]), _convolved_spec(a, v, mode)
    if m > MOST_TAPS or dtype.kind == "b":
        return None
    if mode == "valid":
        return functools.reduce(
            operator.add, [long[..., m - 1 - i : n - i] * short[..., i, None] for i in range(m)]
        )
    stack = [slice(0, size, 1) for size in shape[:-1]]
    places = tuple([(*stack, slice(i, i + n, 1)) for i in range(m)])
    return add_slices(*[long * short[..., i, None] for i in range(m)], shape=shape, indices=places)


@primitive(
    "convolve",
    Family.STACKED,
    shape_rule=_convolved_spec,
    bilinear=True,
    expand=_by_taps,
    cases=[Case((n,), (m,), mode=mode) for mode in ("full", "valid") for n, m in ((5, 2), (2, 4), (3, 3))],
)
def convolve_op(a: Array, v: Array, *, mode: Any) -> Array:
    """Along the last axis, in mode "full" or "valid", each of which is the other's transpose."""
    result = np.empty(*_convolved_spec(a, v, mode))
    for row in np.ndindex(a.shape[:-1]):
        result[row] = np.convolve(a[row], v[row], mode)
    return result


def _convolved(function: str, a: Tensor, v: Tensor, mode: str, late: bool = False) -> Tensor:
    """`late` picks the later of two windows that are equally central."""
    if mode not in ("full", "same", "valid"):
        raise ArgumentError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ArgumentError(f"{function} needs two vectors that are not empty, not {a.shape} and {v.shape}")
    if mode != "same":
        return convolve_op(a, v, mode=mode)
    start = (min(a.size, v.size) - 1 + late) // 2
    return convolve_op(a, v, mode="full")[start : start + max(a.size, v.size)].copy()


def convolve(a: TensorLike, v: TensorLike, mode: str = "full") -> Tensor:
    """The discrete convolution of two sequences."""
    a, v = (x if x.ndim else x[None] for x in map(operand, (a, v)))
    return _convolved("convolve", a, v, mode)


def correlate(a: TensorLike, v: TensorLike, mode: str = "valid") -> Tensor:
    """The cross-correlation of two sequences, the second of them conjugated."""
    a, v = operand(a), operand(v)
    return _convolved("correlate", a, _conjugate(v[::-1]) if v.ndim else v, mode, late=v.size > a.size)
