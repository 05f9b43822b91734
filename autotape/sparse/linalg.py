"""Solvers of sparse linear systems, under SciPy's names. SciPy does the arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from autotape.core.convert import cast, operand, peek
from autotape.core.tensor import Tensor, TensorLike, wrap
from autotape.core.tree import Record
from autotape.errors import ArgumentError, UnsupportedError
from autotape.ops.declare import refuse_options
from autotape.ops.numpy.elementwise import stop_gradient_op
from autotape.ops.numpy.shapes import stack
from autotape.ops.numpy.sparse.arrays import as_sparse
from autotape.ops.numpy.sparse.entries import Entries, is_sparse
from autotape.ops.numpy.sparse.pattern import Pattern
from autotape.ops.numpy.sparse.products import compressed
from autotape.ops.numpy.sparse.solvers import Iteration, factorise_op, iterate_op, solve_op, substitute_op

__all__ = ["SuperLU", "bicgstab", "cg", "factorized", "gmres", "splu", "spsolve"]

Matrix = Any  # sparse, ours or SciPy's, or dense


def _square(A: Matrix, *others: np.dtype[Any]) -> Entries:
    if isinstance(A, LinearOperator):
        raise UnsupportedError(
            "at.sparse.linalg lacks LinearOperator. Pass a matrix, or use at.optimize.root."
        )
    data, pattern = as_sparse(A)._entries()
    if pattern.shape[0] != pattern.shape[1]:
        raise ArgumentError(f"the matrix must be square, but has shape {pattern.shape}")
    return Entries(*compressed(cast(data, np.result_type(data.dtype, np.float32, *others)), pattern))


def _columns(b: Tensor, rows: int) -> Tensor:
    if b.ndim not in (1, 2) or len(b) != rows:
        raise ArgumentError(f"a right-hand side of shape {b.shape} does not fit a matrix of {rows} rows")
    return b if b.ndim == 2 else b[:, None]


@dataclass(eq=False)
class SuperLU(Record):
    """What `splu` gives.

    Limit: it does not show `L`, `U` or the permutations.
    """

    _data: Tensor
    _ticket: Tensor
    _pattern: Pattern

    @property
    def shape(self) -> tuple[int, int]:
        return self._pattern.shape

    def solve(self, rhs: TensorLike, trans: str = "N") -> Tensor:
        """The solution with the matrix, with its transpose ("T"), or with its adjoint ("H")."""
        if trans not in ("N", "T", "H"):
            raise ArgumentError(f"trans must be 'N', 'T' or 'H', not {trans!r}")
        if trans == "H":
            return self.solve(operand(rhs).conj(), "T").conj()
        b = operand(rhs)
        if b.dtype.kind == "c" and self._data.dtype.kind != "c":
            parts = self.solve(stack([b.real, b.imag], -1).reshape(len(b), -1), trans).reshape(*b.shape, 2)
            return parts[..., 0] + 1j * parts[..., 1]
        return self._substituted(cast(_columns(b, self.shape[0]), self._data.dtype), trans == "T").reshape(
            b.shape
        )

    def _substituted(self, columns: Tensor, transposed: bool) -> Tensor:
        return solve_op(self._data, self._ticket, columns, pattern=self._pattern, transposed=transposed)

    @staticmethod
    def _from_scipy(factors: Any) -> SuperLU:
        return _Constant(factors)


class _Constant(SuperLU):
    """SciPy's own factors."""

    def __init__(self, factors: Any) -> None:
        self._factors, self._data = factors, wrap(factors.solve(np.zeros(factors.shape[0], bool)))

    @property
    def shape(self) -> tuple[int, int]:
        return self._factors.shape

    def _substituted(self, columns: Tensor, transposed: bool) -> Tensor:
        return substitute_op(columns, factors=self._factors, transposed=transposed)


def _factorised(entries: Entries, if_singular: str, **options: Any) -> SuperLU:
    data, pattern = entries.data.copy(), entries.pattern
    given = tuple([(name, value) for name, value in options.items() if value is not None])
    return SuperLU(data, factorise_op(data, pattern=pattern, if_singular=if_singular, options=given), pattern)


def splu(
    A: Matrix,
    permc_spec: str | None = None,
    diag_pivot_thresh: float | None = None,
    relax: int | None = None,
    panel_size: int | None = None,
    options: dict[str, Any] | None = None,
) -> SuperLU:
    """The LU factorisation, which all solves and their derivatives share."""
    tuning = {"diag_pivot_thresh": diag_pivot_thresh, "relax": relax, "panel_size": panel_size}
    return _factorised(_square(A), "raise", permc_spec=permc_spec, options=options or None, **tuning)


def factorized(A: Matrix) -> Callable[..., Tensor]:
    """`splu(A).solve`."""
    return splu(A).solve


def spsolve(A: Matrix, b: TensorLike, permc_spec: str | None = None, use_umfpack: bool = True) -> Tensor:
    """The solution of `A @ x = b`. For a singular matrix it warns, and gives NaN.

    Limit: `b` is dense.
    """
    if is_sparse(b):
        raise UnsupportedError("at.sparse.linalg.spsolve lacks a sparse b. Pass b.toarray().")
    b = operand(b)
    x = _factorised(_square(A, b.dtype), "warn", permc_spec=permc_spec).solve(b)
    return x[:, 0] if x.shape[1:] == (1,) else x


def _iterated(
    method: str,
    A: Matrix,
    b: TensorLike,
    x0: TensorLike,
    M: Matrix,
    *tolerances: float,
    **options: int | None,
) -> tuple[Tensor, Tensor]:
    b = operand(b)
    data, pattern = _square(A, b.dtype)
    side = cast(_columns(b, pattern.shape[0]), data.dtype).reshape(len(b))
    start = np.zeros(len(b)) if x0 is None else stop_gradient_op(x0).reshape(len(b))
    inverse, guide = (wrap(np.zeros(1)), M) if M is None or isinstance(M, LinearOperator) else _square(M)
    rtol, atol = (float(peek(x, "A solver's tolerance")) for x in tolerances)
    how = Iteration(method, rtol, atol, tuple([(k, x and int(x)) for k, x in options.items()]), guide)
    given = data, side, cast(start, data.dtype), stop_gradient_op(inverse)
    return iterate_op(*given, pattern=pattern, how=how, transposed=False)


def _krylov(method: str, doc: str) -> Callable[..., tuple[Tensor, Tensor]]:
    def solve(
        A: Matrix,
        b: TensorLike,
        x0: TensorLike = None,
        *,
        rtol: float = 1e-5,
        atol: float = 0.0,
        maxiter: int | None = None,
        M: Matrix = None,
        callback: None = None,
    ) -> tuple[Tensor, Tensor]:
        refuse_options(f"sparse.linalg.{method}", callback=callback)
        return _iterated(method, A, b, x0, M, rtol, atol, maxiter=maxiter)

    solve.__name__ = solve.__qualname__ = method
    solve.__doc__ = f"{doc} It gives `(x, info)`, and derivatives are NaN unless `info` is 0."
    return solve


cg = _krylov("cg", "Conjugate gradients, for a positive definite matrix.")
bicgstab = _krylov("bicgstab", "Stabilised biconjugate gradients.")


def gmres(
    A: Matrix,
    b: TensorLike,
    x0: TensorLike = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Matrix = None,
    callback: None = None,
) -> tuple[Tensor, Tensor]:
    """Generalised minimal residuals. It gives `(x, info)`, and derivatives are NaN unless `info` is 0."""
    refuse_options("sparse.linalg.gmres", callback=callback)
    return _iterated("gmres", A, b, x0, M, rtol, atol, maxiter=maxiter, restart=restart)
