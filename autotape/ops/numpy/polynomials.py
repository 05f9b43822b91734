"""Polynomials as vectors of coefficients, highest power first.

Factorisations go through NumPy's dispatch, which loads `at.linalg` and its rules when they are first needed.
"""

import warnings
from typing import Any

import numpy as np

from autotape.core.convert import cast, operand, peek, values
from autotape.core.dispatch import untransformed
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.accumulation import inexact
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.contractions import convolve
from autotape.ops.numpy.creation import ones, zeros
from autotape.ops.numpy.cumulative import cumprod
from autotape.ops.numpy.shapes import broadcast_to, concatenate
from autotape.sizes.shapes import static_int

__all__ = [
    "poly",
    "polyadd",
    "polyder",
    "polydiv",
    "polyfit",
    "polyint",
    "polymul",
    "polysub",
    "roots",
    "vander",
]

# Below this, NumPy drops a leading coefficient of a remainder.
_NEGLIGIBLE = 1e-8


def _coefficients(p: TensorLike, function: str) -> Tensor:
    if isinstance(p, np.poly1d):
        raise UnsupportedError(f"at.{function} cannot give a poly1d of tensors. Pass its .coeffs.")
    p = operand(p)
    if p.ndim > 1:
        raise ArgumentError(f"{function} needs a vector of coefficients, not shape {p.shape}")
    return p if p.ndim else p[None]


def _order(m: int, what: str) -> int:
    if (m := int(m)) < 0:
        raise ArgumentError(f"{what} must not be negative, but is {m}")
    return m


def vander(x: TensorLike, N: int | None = None, increasing: bool = False) -> Tensor:
    """The first `N` powers of each element, one element to a row."""
    x = operand(x)
    if x.ndim != 1:
        raise ArgumentError(f"vander needs a vector, not shape {x.shape}")
    count = len(x) if N is None else _order(static_int(N, "N"), "N")
    x = cast(x, np.promote_types(x.dtype, int))
    factors = [ones((len(x), min(count, 1)), x.dtype), broadcast_to(x[:, None], (len(x), max(count - 1, 0)))]
    powers = cumprod(concatenate(factors, 1), 1)
    return powers if increasing else powers[:, ::-1].copy()


def _aligned(a1: TensorLike, a2: TensorLike, function: str) -> list[Tensor]:
    pair = _coefficients(a1, function), _coefficients(a2, function)
    return [concatenate([zeros(max(map(len, pair)) - len(p), p.dtype), p]) for p in pair]


def polyadd(a1: TensorLike, a2: TensorLike) -> Tensor:
    """The sum of two polynomials."""
    return ew.add(*_aligned(a1, a2, "polyadd"))


def polysub(a1: TensorLike, a2: TensorLike) -> Tensor:
    """The difference of two polynomials."""
    return ew.subtract(*_aligned(a1, a2, "polysub"))


def _without_leading_zeros(p: Tensor, action: str) -> Tensor:
    """The result still depends on a coefficient that is zero, so one that is watched may not be dropped."""
    count = len(p) - len(np.trim_zeros(peek(p, action), "f"))
    if count:
        values(p, action, False)
    return p[count:]


def _factor(a: TensorLike) -> Tensor:
    p = _coefficients(a, "polymul")
    if len(p) == 1:
        return p
    if len(p) and type(p._data) is not np.ndarray:
        return checked(p, p[0] != 0, "polymul cannot drop a traced leading zero. np.convolve keeps it.")
    trimmed = _without_leading_zeros(p, "Dropping its leading zeros in polymul, which np.convolve keeps,")
    return trimmed if len(trimmed) else zeros(1, p.dtype)


def polymul(a1: TensorLike, a2: TensorLike) -> Tensor:
    """The product of two polynomials, without their leading zeros.

    Limit: a leading zero that is watched, traced or batched raises. `convolve` keeps such zeros.
    """
    return convolve(_factor(a1), _factor(a2))


def polydiv(u: TensorLike, v: TensorLike) -> tuple[Tensor, Tensor]:
    """The quotient and the remainder of two polynomials.

    Limit: when differentiated, traced or batched, the remainder keeps leading zeros up to one coefficient
    less than `v` has, since those have slopes.
    """
    rest, v = (inexact(_coefficients(p, "polydiv")) for p in (u, v))
    if not len(rest) or not len(v):
        raise ArgumentError("polydiv needs at least one coefficient in each polynomial")
    rest, terms = cast(rest, np.result_type(rest.dtype, v.dtype)), []
    while len(rest) >= len(v):
        terms.append(rest[:1] / v[0])
        rest = concatenate([rest[1 : len(v)] - terms[-1] * v[1:], rest[len(v) :]])
    if untransformed():
        while len(rest) > 1 and abs(rest[0]) <= _NEGLIGIBLE:
            rest = rest[1:]
    zero = zeros(1, rest.dtype)
    return concatenate(terms or [zero]), (rest.copy() if len(rest) else zero)


def polyder(p: TensorLike, m: int = 1) -> Tensor:
    """The `m`-th derivative of a polynomial."""
    p = _coefficients(p, "polyder")
    for _ in range(_order(m, "the order of a derivative")):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p.copy()


def polyint(p: TensorLike, m: int = 1, k: TensorLike = None) -> Tensor:
    """The `m`-th antiderivative of a polynomial, with the constants of integration `k`."""
    p, m = _coefficients(p, "polyint"), _order(m, "the order of an integral")
    constants = _coefficients(0.0 if k is None else k, "polyint")
    if len(constants) != 1 and len(constants) < m:
        raise ArgumentError(f"k must hold one constant or at least {m}, not {len(constants)}")
    for step in range(m):
        p = concatenate([p / np.arange(len(p), 0, -1), constants[step % len(constants), None]])
    return p.copy()


def poly(seq_of_zeros: TensorLike) -> Tensor:
    """The monic polynomial with these roots, or the characteristic polynomial of a matrix.

    Limit: complex roots decide by their values whether the result is real, so they cannot be traced or
    batched. A matrix has the limits of `linalg.eig`.
    """
    given = found = _in_lapack_dtype(operand(seq_of_zeros))
    if given.ndim == 2 and given.shape[0] == given.shape[1] != 0:
        found = operand(np.linalg.eigvals(given))
    elif given.ndim > 1:
        raise ArgumentError(f"poly needs a vector or a square matrix that is not empty, not {given.shape}")
    if not found.size:
        return ones(())
    result, zero = ones(1, found.dtype), zeros(1, found.dtype)
    for root in found.reshape(-1):
        result = concatenate([result, zero]) - concatenate([zero, root * result])
    if given.dtype.kind == "c":
        seen = peek(found, "poly of complex roots, whose dtype depends on data,").ravel()
        if not np.array_equal(np.sort(seen), np.sort(seen.conj())):
            return result
    return result.real.copy()


def _in_lapack_dtype(x: Tensor) -> Tensor:
    return cast(x, np.dtype(np.mintypecode(x.dtype.char)))


def roots(p: TensorLike) -> Tensor:
    """The roots of a polynomial, which are real if all of them are.

    Limit: the shape and dtype depend on the data, so it cannot be traced or batched. A watched leading zero
    raises, and repeated roots have the limits of `linalg.eig`.
    """
    action = "roots, which drops leading zeros and whose dtype depends on data,"
    p = _without_leading_zeros(inexact(_coefficients(p, "roots")), action)
    if len(p) < 2:
        return zeros(0)
    companion = concatenate([-p[None, 1:] / p[0], np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype)])
    found = operand(np.linalg.eigvals(companion))
    seen = peek(found, action)
    if (known := peek(p, action))[-1] == 0:
        # NumPy splits the roots at zero off, which changes the order. Here they stay, for their slopes.
        left, order = list(range(len(seen))), []
        for root in np.roots(known):
            order.append(left.pop(abs(seen[left] - root).argmin()))
        found = found[order]
    return found if p.dtype.kind == "c" or seen.imag.any() else found.real.copy()


def fit_samples(x: TensorLike, y: TensorLike) -> tuple[Tensor, Tensor]:
    """The places and values of a fit, checked and in floating point."""
    x, y = inexact(x), inexact(y)
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise ArgumentTypeError(
            f"a fit needs a vector x that is not empty, and a vector or matrix y as long, "
            f"not shapes {x.shape} and {y.shape}"
        )
    return x, y


def weighted(basis: Tensor, y: Tensor, w: TensorLike) -> tuple[Tensor, Tensor]:
    """Both sides of the equations of a fit, with each row times its weight."""
    if w is None:
        return basis, y
    w = inexact(w)
    if w.shape != y.shape[:1]:
        raise ArgumentTypeError(f"w must be a vector of length {len(y)}, not of shape {w.shape}")
    return basis * w[:, None], (y.T * w).T


def least_squares(basis: Tensor, y: Tensor, rcond: TensorLike, warns: bool) -> list[Tensor]:
    """What `lstsq` gives. It works on columns of unit length, which improves the condition."""
    squares = (basis * basis.conj()).real.sum(0)
    lengths = ew.sqrt(ew.where(squares == 0, 1, squares))
    solution, residuals, rank, singular = map(operand, np.linalg.lstsq(basis / lengths, y, rcond))
    if warns and type(rank._data) is np.ndarray and rank != len(lengths):
        message = "the fit is poorly conditioned. Lower the degree, or centre x."
        warnings.warn(message, np.exceptions.RankWarning, stacklevel=3)
    return [(solution.T / lengths).T.copy(), residuals, rank, singular, lengths]


def polyfit(
    x: TensorLike,
    y: TensorLike,
    deg: int,
    rcond: TensorLike = None,
    full: bool = False,
    w: TensorLike = None,
    cov: bool | str = False,
) -> Any:
    """The polynomial that fits samples by least squares, differentiable in `x`, `y` and `w`.

    Limit: when traced or batched, the rank is not known, so a deficient one gives no warning, and residuals.
    """
    count, (x, y) = _order(deg, "deg") + 1, fit_samples(x, y)
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    basis, y = weighted(vander(x, count), y, w)
    fitted, residuals, rank, singular, lengths = least_squares(basis, y, rcond, not full)
    if full:
        return fitted, residuals, rank, singular, rcond
    if not cov:
        return fitted
    scaled = basis / lengths
    spread = operand(np.linalg.inv(scaled.T @ scaled)) / (lengths[:, None] * lengths)
    spread = spread if y.ndim == 1 else spread[..., None]
    if cov == "unscaled":
        return fitted, spread.copy()
    if len(x) <= count:
        raise ArgumentError(f"scaling the covariance needs more than {count} samples. Pass cov='unscaled'.")
    return fitted, spread * (residuals / (len(x) - count))
