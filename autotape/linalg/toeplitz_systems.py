"""Products and systems with Toeplitz and circulant matrices, which are never formed."""

import numpy as np
from numpy.linalg import LinAlgError

from autotape.core.convert import cast, operand
from autotape.core.op import Case
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.gradients import fft as _gradients  # noqa: F401 (registers the rules)
from autotape.gradients.declare import gradient_of
from autotape.linalg.operands import require_finite, stacked
from autotape.linalg.structured import diagonals, vectors
from autotape.ops.fft import fft_op, ifft_op, irfft_op, rfft_op
from autotape.ops.linalg.solvers import map_matrices, matrix_op
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.shapes import moveaxis
from autotape.tape.record import Wanted

_DOMINANT = np.array([[0.5], [-1.0], [4.0], [0.7], [-1.2]])


def _convolved(a: Tensor, b: Tensor, length: int) -> Tensor:
    """The circular convolution of columns, over at least `length` points."""
    from scipy.fft import next_fast_len

    forth, back = (fft_op, ifft_op) if a.dtype.kind == "c" else (rfft_op, irfft_op)
    where = {"n": next_fast_len(int(length), real=True), "axis": -2, "norm": "backward"}
    return back(forth(a, **where) * forth(b, **where), **where)


@matrix_op("solve_toeplitz", [Case(_DOMINANT, (3, 2)), Case(_DOMINANT[None, 1:4], (1, 2, 1))], may_raise=True)
def solve_toeplitz_op(bands: Array, b: Array) -> Array:
    """`bands` is a column, in the order of `diagonals`."""
    from scipy.linalg import solve_toeplitz

    last = b.shape[-2] - 1
    return map_matrices(lambda t, b: solve_toeplitz((t[last:, 0], t[last::-1, 0]), b, False), bands, b)


@gradient_of("linalg.solve_toeplitz")
def solve_toeplitz_gradient(
    g: Tensor, bands: Tensor, out: Tensor, wanted: Wanted
) -> tuple[Tensor | None, Tensor]:
    back, count = solve_toeplitz_op(bands[..., ::-1, :], g), bands.shape[-2]
    if not wanted[0]:
        return None, back
    return -_convolved(back, out[..., ::-1, :], count)[..., :count, :].sum(-1, keepdims=True), back


def _operands(c_or_cr: TensorLike, x: Tensor, check_finite: bool) -> tuple[Tensor, Tensor, int]:
    """The diagonals and `x` as columns in double precision, and the number of rows of the matrix."""
    c, r = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, operand(c_or_cr).conj())
    c, r, x = require_finite(check_finite, c=vectors(c), r=vectors(r), b=x)
    if not x.ndim or x.shape[-min(x.ndim, 2)] != r.shape[-1]:
        raise ArgumentError(f"a matrix of {r.shape[-1]} columns does not fit an operand of shape {x.shape}")
    dtype = np.dtype(complex if "c" in (c.dtype.kind, r.dtype.kind, x.dtype.kind) else float)
    bands, x = stacked(cast(diagonals(c, r), dtype)[..., None], cast(x if x.ndim > 1 else x[:, None], dtype))
    return bands, x, c.shape[-1]


def solve_toeplitz(c_or_cr: TensorLike, b: TensorLike, check_finite: bool = True) -> Tensor:
    """The solution of `toeplitz(c, r) @ x == b` by Levinson's recursion, given `c` or the tuple `(c, r)`."""
    b = operand(b)
    bands, columns, n = _operands(c_or_cr, b, check_finite)
    if n != columns.shape[-2]:
        raise ArgumentError(f"c and r must have one length, not {n} and {columns.shape[-2]}")
    result = solve_toeplitz_op(bands, columns) if columns.size else columns.copy()
    return result if b.ndim > 1 else result[..., 0].copy()


def matmul_toeplitz(
    c_or_cr: TensorLike, x: TensorLike, check_finite: bool = False, workers: int | None = None
) -> Tensor:
    """`toeplitz(c, r) @ x` by FFT, given `c` or the tuple `(c, r)`."""
    x = operand(x)
    bands, columns, n = _operands(c_or_cr, x, check_finite)
    if not (n and columns.shape[-2]):
        raise ArgumentError("c and r must not be empty")
    count = bands.shape[-2]
    result = _convolved(bands, columns, count)[..., count - n : count, :]
    return (result if x.ndim > 1 else result[..., 0]).copy()


def solve_circulant(
    c: TensorLike,
    b: TensorLike,
    singular: str = "raise",
    tol: TensorLike = None,
    caxis: int = -1,
    baxis: int = 0,
    outaxis: int = 0,
) -> Tensor:
    """The solution of `circulant(c) @ x == b` by FFT. `singular="lstsq"` drops eigenvalues up to `tol`."""
    if singular not in ("raise", "lstsq"):
        raise ArgumentError(f"singular must be 'raise' or 'lstsq', not {singular!r}")
    c, b = moveaxis(vectors(c), caxis, -1), moveaxis(vectors(b), baxis, -1)
    if (n := c.shape[-1]) != b.shape[-1]:
        raise ArgumentError(f"c has {n} elements along caxis, but b has {b.shape[-1]} along baxis")
    if not b.size:
        return moveaxis(b / c, -1, outaxis).copy()
    where = {"n": n, "axis": -1, "norm": "backward"}
    eigenvalues = fft_op(c, **where)
    sizes = abs(ew.stop_gradient(eigenvalues))
    limit = sizes.max(-1) * (n * np.finfo(float).eps) if tol is None else operand(tol)
    vanishes = sizes <= limit[..., None]
    if singular == "raise":
        message = (
            "the circulant matrix is nearly singular. Pass singular='lstsq' for a least-squares solution."
        )
        ratios = fft_op(b, **where) / checked(eigenvalues, ~vanishes, message, LinAlgError)
    else:
        ratios = ew.where(vanishes, 0, fft_op(b, **where) / ew.where(vanishes, 1, eigenvalues))
    result = ifft_op(ratios, **where)
    return moveaxis(result if "c" in (c.dtype.kind, b.dtype.kind) else result.real, -1, outaxis).copy()
