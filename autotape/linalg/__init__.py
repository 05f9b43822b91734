"""Linear algebra on stacks of matrices, under the names that NumPy and SciPy give it."""

from numpy.linalg import LinAlgError

from autotape.gradients import linalg_norms as _norms_rules  # noqa: F401
from autotape.gradients import linalg_solvers as _solvers_rules  # noqa: F401
from autotape.gradients import linalg_spectra as _spectra_rules  # noqa: F401
from autotape.linalg.norms import matrix_norm, norm, vector_norm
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

__all__ = [
    "LinAlgError",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "det",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matrix_norm",
    "matrix_rank",
    "norm",
    "slogdet",
    "solve",
    "solve_banded",
    "solve_sylvester",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vector_norm",
]
