"""Linear systems and determinants, on stacks of matrices of one dtype and the same leading axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.core.convert import cast
from autotape.core.op import Case, Family
from autotape.core.tensor import Array, Spec, Tensor
from autotape.core.tree import tree_map
from autotape.ops.declare import POSITIVE, Primitive, natively, primitive
from autotape.ops.numpy.creation import eye
from autotape.ops.numpy.elementwise import where
from autotape.ops.numpy.shapes import broadcast_to, stack

# Test inputs: random matrices may be nearly singular, which no tolerance would survive.
REGULAR = np.array([[3.0, -1.0, 0.5], [0.7, 2.0, -0.4], [-1.2, 0.3, 4.0]])
SQUARES = [Case(REGULAR), Case(np.stack([REGULAR[::-1], REGULAR.T])), Case((0, 0))]
_SYSTEMS = [(REGULAR, (3, 2)), (np.stack([REGULAR[::-1], REGULAR.T]), (2, 3, 1)), (REGULAR, (3, 0))]
# The ops that read one triangle give a symmetric gradient, which `one_triangle` then folds. So larger
# matrices are checked through the public functions.
ONE_BY_ONE = [Case((1, 1)), Case((2, 1, 1)), Case((0, 0))]


def matrix_op(
    name: str, cases: Sequence[Case], shape_rule: Callable[..., Any] | None = None, **fields: Any
) -> Callable[[Callable[..., Any]], Primitive]:
    """Declares `linalg.<name>`. By default its result has the shape and dtype of its last input."""
    shape_rule = shape_rule or (lambda *inputs, **_: inputs[-1])
    return primitive(f"linalg.{name}", Family.STACKED, cases=cases, shape_rule=shape_rule, **fields)


def kernels() -> Any:
    from autotape.kernels.library import linalg  # late, since it loads LLVM

    return linalg


def in_double(op: Callable[..., Any], a: Tensor, **attributes: object) -> Any:
    """The expansion for single precision. NumPy decomposes in double, and the vectors' signs depend on it."""
    if a.dtype.char not in "fF":
        return None
    found = op(cast(a, np.result_type(a.dtype, float)), **attributes)
    return tree_map(lambda x: cast(x, a.dtype if x.dtype.kind == "c" else real_dtype(a)), found)


def real_dtype(x: Any) -> np.dtype[Any]:
    return np.finfo(x.dtype).dtype


def adjoint(x: Any) -> Any:
    return x.mT.conj() if x.dtype.kind == "c" else x.mT


def identity_like(a: Tensor) -> Tensor:
    return broadcast_to(eye(a.shape[-1], dtype=a.dtype), a.shape)


def map_matrices(function: Callable[..., Array], *stacks: Array) -> Array:
    """A function of single matrices over stacks of them. Its result is like its last argument."""
    result = np.empty(stacks[-1].shape, stacks[-1].dtype)
    for index in np.ndindex(result.shape[:-2]) if result.size else ():
        result[index] = function(*[each[index] for each in stacks])
    return result


@matrix_op(
    "cholesky",
    ONE_BY_ONE,
    native=natively(lambda a: kernels().cholesky(a)),
    may_raise=True,
    domain=POSITIVE,
    holomorphic=False,
)
def cholesky_op(a: Array) -> Array:
    return np.linalg.cholesky(a)


@matrix_op(
    "solve",
    [Case(*system) for system in _SYSTEMS],
    native=natively(lambda a, b: kernels().solve(a, b)),
    may_raise=True,
)
def solve_op(a: Array, b: Array) -> Array:
    return np.linalg.solve(a, b)


@matrix_op(
    "solve_triangular",
    [
        Case(*system, lower=lower, unit_diagonal=unit)
        for system in _SYSTEMS
        for lower, unit in ((True, False), (False, False), (False, True))
    ],
    native=natively(lambda a, b, **options: kernels().solve_triangular(a, b, **options)),
    may_raise=True,
)
def solve_triangular_op(a: Array, b: Array, *, lower: bool, unit_diagonal: bool) -> Array:
    if not unit_diagonal and b.size and not a.diagonal(0, -2, -1).all():
        raise np.linalg.LinAlgError("Singular matrix")
    n = a.shape[-1]
    if n > min(math.prod(a.shape[:-2]), 32):
        from scipy.linalg import solve_triangular

        options = {"lower": lower, "unit_diagonal": unit_diagonal, "check_finite": False}
        return map_matrices(lambda a, b: solve_triangular(a, b, **options), a, b)
    # With many small matrices, a loop over the rows is the shorter one.
    x = b.copy()
    with np.errstate(all="ignore"):
        for i in range(n) if lower else reversed(range(n)):
            known = slice(0, i) if lower else slice(i + 1, n)
            x[..., i : i + 1, :] -= a[..., i : i + 1, known] @ x[..., known, :]
            if not unit_diagonal:
                x[..., i, :] /= a[..., i, i, None]
    return x


@matrix_op(
    "solve_banded",
    [Case(REGULAR, (3, 2), below=1, above=1), Case(REGULAR[None, :2], (1, 3, 1), below=1, above=0)],
    may_raise=True,
)
def solve_banded_op(ab: Array, b: Array, *, below: int, above: int) -> Array:
    from scipy.linalg import solve_banded

    return map_matrices(lambda ab, b: solve_banded((below, above), ab, b, check_finite=False), ab, b)


@matrix_op("solve_sylvester", [Case(REGULAR, REGULAR[1:, 1:], (3, 2))], may_raise=True)
def solve_sylvester_op(a: Array, b: Array, q: Array) -> Array:
    from scipy.linalg import solve_sylvester

    return map_matrices(solve_sylvester, a, b, q)


@matrix_op(
    "slogdet",
    SQUARES,
    lambda a: [Spec(a.shape[:-2], a.dtype), Spec(a.shape[:-2], real_dtype(a))],
    holomorphic=False,
    native=natively(lambda a: kernels().slogdet(a)),
)
def slogdet_op(a: Array) -> tuple[Array, ...]:
    return tuple(np.linalg.slogdet(a))


def _written_cofactors(a: Tensor) -> Tensor | None:
    """Of a matrix of two or three rows."""
    n = a.shape[-1]
    if n == 2:
        return a[..., ::-1, ::-1] * np.array([[1, -1], [-1, 1]], a.dtype)
    if n != 3:
        return None

    def cofactor(i: int, j: int) -> Tensor:
        return a[..., i - 2, j - 2] * a[..., i - 1, j - 1] - a[..., i - 2, j - 1] * a[..., i - 1, j - 2]

    return stack([cofactor(i, j) for i in range(3) for j in range(3)], -1).reshape(a.shape)


def _written_det(a: Tensor) -> Tensor | None:
    """By elimination with pivots, since an expansion in cofactors loses twice as many digits."""
    n = a.shape[-1]
    if n not in (2, 3):
        return None
    rows, det = [[a[..., i, j] for j in range(n)] for i in range(n)], cast(1, a.dtype)
    while rows:
        top, *rest = rows
        for i, row in enumerate(rest):
            swaps, pairs = abs(row[0]) > abs(top[0]), list(zip(top, row, strict=True))
            top, rest[i] = [where(swaps, y, x) for x, y in pairs], [where(swaps, x, y) for x, y in pairs]
            det = where(swaps, -det, det)
        det, pivot = det * top[0], where(top[0] == 0, 1, top[0])
        rows = [[x - row[0] / pivot * y for x, y in zip(row[1:], top[1:], strict=True)] for row in rest]
    return det + 0  # which is never -0


@matrix_op(
    "det",
    [Case((3, 3)), Case((2, 2, 2)), Case((1, 1)), Case((0, 0))],
    lambda a: Spec(a.shape[:-2], a.dtype),
    expand=_written_det,
    native=natively(lambda a: kernels().det(a)),
)
def det_op(a: Array) -> Array:
    return np.linalg.det(a)


def _diagonalised(a: Array) -> tuple[Array, Array, Array, Array]:
    """The SVD of `a`, and the determinant of its unitary factors, which is NaN unless `a` is finite."""
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(finite, a, 0).astype(np.result_type(a.dtype, float)))
    return u, s, vh, np.where(finite, np.linalg.slogdet(u @ vh).sign[..., None, None], np.nan)


def _products_without(s: Array, pairs: bool) -> Array:
    """The products of all the values but one, or but two. No partial product overflows."""
    logs, zeros = np.log(np.where(s == 0, 1, s)), (s == 0).astype(int)
    log, count = logs.sum(-1, keepdims=True) - logs, zeros.sum(-1, keepdims=True) - zeros
    if pairs:
        log = log[..., None] - logs[..., None, :]
        count = np.where(np.eye(s.shape[-1], dtype=bool), 1, count[..., None] - zeros[..., None, :])
    return np.exp(np.where(count, -np.inf, log))


def _expand_cofactors(a: Tensor) -> Tensor | None:
    """Beyond the smallest sizes, it takes both ways of the op's body, since a matrix may be singular."""
    if (written := _written_cofactors(a)) is not None or a.shape[-1] > kernels().LARGEST_DECOMPOSED:
        return written
    det = det_op(a)[..., None, None]
    is_regular = np.isfinite(det) & (abs(det) >= np.finfo(a.dtype).tiny)
    usual = det * solve_op(np.where(is_regular, a, identity_like(a)), identity_like(a)).mT
    is_usual = is_regular & np.isfinite(usual).all((-2, -1), keepdims=True)
    return np.where(is_usual, usual, _by_singular_values(np.where(is_usual, 0, a)).astype(a.dtype))


def _by_singular_values(a: Any) -> Any:
    u, s, vh, sign = _diagonalised(a)
    return sign * ((u * _products_without(s, False)[..., None, :]) @ vh).conj()


@matrix_op("cofactors", [*SQUARES, Case(REGULAR[:1, :1])], expand=_expand_cofactors)
def cofactors_op(a: Array) -> Array:
    """The derivative of the determinant, which a singular matrix has too."""
    with np.errstate(all="ignore"):
        det = np.asarray(np.linalg.det(a))
        regular = np.asarray(np.isfinite(det) & (abs(det) >= np.finfo(a.dtype).tiny))
        result = np.full(a.shape, np.nan, a.dtype)
        result[regular] = det[regular][:, None, None] * np.linalg.inv(a[regular]).mT
    if (rest := np.asarray(~np.isfinite(result).all((-2, -1)))).any():
        result[rest] = _by_singular_values(a[rest])
    return result


@matrix_op("cofactors_slope", [Case(*case.inputs, np.shape(case.inputs[0])) for case in SQUARES[:2]])
def cofactors_slope_op(a: Array, step: Array) -> Array:
    """The derivative of the cofactors of `a` along `step`."""
    u, s, vh, sign = _diagonalised(a)
    products, turned = _products_without(s, True), adjoint(u) @ step @ adjoint(vh)
    diagonal = products @ turned.diagonal(0, -2, -1)[..., None]
    inner = diagonal * np.eye(s.shape[-1]) - products * turned.mT
    return (sign * (u.conj() @ inner @ vh.conj())).astype(a.dtype)
