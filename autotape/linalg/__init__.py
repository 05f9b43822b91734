"""Linear algebra on stacks of matrices, under the names that NumPy and SciPy give it."""

from numpy.linalg import LinAlgError

from autotape.gradients import linalg as _gradients  # noqa: F401 (registers the rules)
from autotape.linalg.banded import cho_solve_banded, cholesky_banded, solveh_banded
from autotape.linalg.functions import expm, lstsq, matrix_power, pinv, qr, sqrtm
from autotape.linalg.norms import matrix_norm, norm, vector_norm
from autotape.linalg.products import (
    cross,
    diagonal,
    matmul,
    matrix_transpose,
    multi_dot,
    outer,
    tensordot,
    trace,
    vecdot,
)
from autotape.linalg.solvers import (
    cho_factor,
    cho_solve,
    cholesky,
    det,
    inv,
    slogdet,
    solve,
    solve_banded,
    solve_sylvester,
    solve_triangular,
    tensorinv,
    tensorsolve,
)
from autotape.linalg.spectra import eig, eigh, eigvals, eigvalsh, matrix_rank, svd, svdvals
from autotape.linalg.structured import block_diag, circulant, companion, hankel, khatri_rao, toeplitz
from autotape.linalg.toeplitz_systems import matmul_toeplitz, solve_circulant, solve_toeplitz
from autotape.ops.declare import publish as _publish
from autotape.ops.numpy.conditioning import cond

__all__ = [
    "LinAlgError",
    "block_diag",
    "cho_factor",
    "cho_solve",
    "cho_solve_banded",
    "cholesky",
    "cholesky_banded",
    "circulant",
    "companion",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "hankel",
    "inv",
    "khatri_rao",
    "lstsq",
    "matmul",
    "matmul_toeplitz",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_banded",
    "solve_circulant",
    "solve_sylvester",
    "solve_toeplitz",
    "solve_triangular",
    "solveh_banded",
    "sqrtm",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "toeplitz",
    "trace",
    "vecdot",
    "vector_norm",
]
_publish((globals()[name] for name in __all__ if name != "LinAlgError"), "linalg.")
