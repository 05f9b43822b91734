"""Linear algebra on stacks of matrices, under the names that NumPy and SciPy give it."""

from numpy.linalg import LinAlgError

from autotape.gradients import linalg as _gradients  # noqa: F401 (registers the rules)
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
from autotape.ops.declare import publish as _publish

__all__ = [
    "LinAlgError",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "matmul",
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
    "solve_sylvester",
    "solve_triangular",
    "sqrtm",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]
_publish((globals()[name] for name in __all__ if name != "LinAlgError"), "linalg.")
