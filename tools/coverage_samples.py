"""The arguments with which the coverage page calls each public function."""

from typing import Any

import numpy as np

# Positive definite, and inside the domain of nearly every function.
MATRIX = np.array([[0.9, 0.2, 0.1], [0.2, 0.7, 0.3], [0.1, 0.3, 0.8]])
VECTOR, CUBE, INDICES = np.array([0.2, 0.3, 0.5]), np.stack([MATRIX, MATRIX**2]), np.array([0, 2, 1])
# Any other function gets the first of these that it accepts, for each required argument.
GUESSES = (MATRIX, VECTOR, CUBE, INDICES)
SAMPLES: dict[str, tuple[Any, ...]] = {
    name: arguments
    for names, arguments in {
        "arange empty eye identity ones tri zeros fft.fftfreq fft.rfftfreq": (3,),
        "acosh arccosh": (1 + MATRIX,),
        "array_split dsplit hsplit split vsplit": (np.stack([MATRIX] * 3), 3),
        "argpartition delete partition repeat roll rollaxis tile pad expand_dims": (MATRIX, 1),
        "astype": (MATRIX, np.float32),
        "block column_stack concat concatenate dstack hstack stack vstack": ([MATRIX, MATRIX],),
        "broadcast_shapes": ((3, 1), (2,)),
        "broadcast_to": (VECTOR, (2, 3)),
        "can_cast": (np.float32, np.float64),
        "einsum": ("ij,jk", MATRIX, MATRIX),
        "fill_diagonal": (MATRIX, 0.5),
        "finfo result_type": (np.float32,),
        "full": ((2, 3), VECTOR),
        "gradient": (MATRIX,),
        "heaviside": (VECTOR - 0.3, VECTOR),
        "iinfo": (np.int32,),
        "insert": (VECTOR, 1, VECTOR),
        "interp": (VECTOR + 0.05, VECTOR, VECTOR**2),
        "isdtype": (np.float32, "numeric"),
        "moveaxis swapaxes": (MATRIX, 0, 1),
        "nanpercentile nanquantile percentile quantile": (MATRIX, 0.3),
        "reshape": (MATRIX, (9,)),
        "select": ([MATRIX > 0.5], [MATRIX]),
        "take": (VECTOR, INDICES),
        "take_along_axis": (VECTOR, INDICES, 0),
        "where": (MATRIX > 0.5, MATRIX, MATRIX),
        "bincount": (INDICES, VECTOR),
        "linalg.cho_solve": ((MATRIX, True), VECTOR),
        "linalg.matrix_power": (MATRIX, 3),
        "linalg.multi_dot": ([MATRIX] * 3,),
        "linalg.solve_banded": ((1, 1), MATRIX, VECTOR),
        "linalg.tensorsolve": (MATRIX, VECTOR),
        "linalg.tensorinv": (MATRIX, 1),
        "special.iv special.ive special.jn special.jv special.polygamma special.yn special.yv": (1, VECTOR),
        "special.multigammaln": (2 + VECTOR, 2),
        "stats.beta": (VECTOR, 1 + VECTOR, 2 + VECTOR),
        "stats.chi2 stats.dirichlet stats.gamma stats.t": (VECTOR, 1 + VECTOR),
        "stats.multivariate_normal": (VECTOR, VECTOR**2, MATRIX),
        "stats.multivariate_normal.entropy": (VECTOR, MATRIX),
        "stats.norm": (VECTOR,),
        "stats.poisson": (INDICES, VECTOR),
    }.items()
    for name in names.split()
}
# For a class, or a function that takes functions: a use of it, which gets it first, and then that use's arrays.
USES: dict[str, tuple[Any, ...]] = {}
