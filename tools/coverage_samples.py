"""The arguments with which the coverage page calls each public function."""

from typing import Any

import numpy as np

# Positive definite, and inside the domain of nearly every function.
MATRIX = np.array([[0.9, 0.2, 0.1], [0.2, 0.7, 0.3], [0.1, 0.3, 0.8]])
VECTOR, CUBE, INDICES = np.array([0.2, 0.3, 0.5]), np.stack([MATRIX, MATRIX**2]), np.array([0, 2, 1])
BANDS, POINTS = np.stack([VECTOR, 1 + VECTOR]), np.array([0.25, 0.4])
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
        "linalg.block_diag": (MATRIX, VECTOR),
        "linalg.cho_solve_banded": ((BANDS, False), VECTOR),
        "linalg.cholesky_banded": (BANDS,),
        "linalg.circulant linalg.companion linalg.hankel linalg.toeplitz": (VECTOR,),
        "linalg.matmul_toeplitz linalg.solve_circulant linalg.solve_toeplitz": (VECTOR[::-1], VECTOR),
        "linalg.solveh_banded": (BANDS, VECTOR),
        "interpolate.interpn": ((VECTOR, VECTOR), MATRIX, POINTS[None]),
        "interpolate.pchip_interpolate": (VECTOR, VECTOR**2, POINTS),
        "spatial.distance.squareform": (VECTOR,),
        "spatial.distance.mahalanobis": (VECTOR, MATRIX[0], MATRIX),
        "spatial.distance.seuclidean": (VECTOR, MATRIX[0], VECTOR),
        "spatial.distance.chebyshev spatial.distance.cityblock spatial.distance.correlation "
        "spatial.distance.cosine spatial.distance.euclidean spatial.distance.minkowski "
        "spatial.distance.sqeuclidean": (VECTOR, MATRIX[0]),
        "ndimage.affine_transform": (MATRIX, MATRIX[:2, :2]),
        "ndimage.convolve1d ndimage.correlate1d": (MATRIX, VECTOR),
        "ndimage.gaussian_filter ndimage.gaussian_filter1d ndimage.shift": (MATRIX, 0.6),
        "ndimage.map_coordinates": (MATRIX, MATRIX[:2]),
        "ndimage.uniform_filter1d ndimage.zoom": (MATRIX, 2),
        "signal.filtfilt": (VECTOR, VECTOR[::-1], CUBE.ravel()),
        "signal.lfilter": (VECTOR, VECTOR[::-1], MATRIX),
        "signal.sosfilt": ((0.2, 0.3, 0.5, 1.0, 0.2, 0.1), MATRIX),
        "signal.sosfilt_zi": (MATRIX[:2].reshape(1, 6),),
        "signal.sosfiltfilt": ((0.2, 0.3, 0.5, 1.0, 0.2, 0.1), CUBE.ravel()),
        "special.kl_div": (VECTOR, 1 + VECTOR),
        "special.expn special.kn": (1, VECTOR),
        "stats.cauchy stats.expon stats.halfcauchy stats.halfnorm": (VECTOR,),
        "stats.laplace stats.logistic": (VECTOR,),
        "stats.norm stats.uniform": (VECTOR, VECTOR / 2, 1 + VECTOR),
        "stats.invgamma stats.lognorm": (VECTOR, 1 + VECTOR),
        "stats.truncnorm": (VECTOR, -VECTOR, 1 + VECTOR),
        "stats.bernoulli": (INDICES % 2, VECTOR),
        "stats.binom stats.nbinom": (INDICES, 3, VECTOR),
        "stats.bernoulli.isf stats.bernoulli.ppf stats.poisson.isf stats.poisson.ppf": (VECTOR, VECTOR),
        "stats.binom.isf stats.binom.ppf stats.nbinom.isf stats.nbinom.ppf": (VECTOR, 3, VECTOR),
        "choose": (INDICES, MATRIX),
        "compress extract": (INDICES, VECTOR),
        "copyto": (MATRIX, VECTOR),
        "histogram histogram_bin_edges": (VECTOR, 3),
        "intersect1d": (VECTOR, VECTOR),
        "ldexp": (VECTOR, INDICES),
        "place putmask": (MATRIX, MATRIX > 0.5, VECTOR),
        "polyfit": (VECTOR, VECTOR**2, 1),
        "put": (MATRIX, INDICES, VECTOR),
        "put_along_axis": (VECTOR, INDICES, VECTOR**2, 0),
        "resize": (VECTOR, 5),
        "setdiff1d setxor1d": (VECTOR, VECTOR**2),
        "sliding_window_view": (VECTOR, 2),
        "apply_along_axis": (np.sum, 0, MATRIX),
        "apply_over_axes": (np.sum, MATRIX, 0),
        "piecewise": (VECTOR, [VECTOR > 0.25], [np.sin, np.cos]),
        "sparse.block_array sparse.bmat": ([[MATRIX, MATRIX]],),
        "sparse.block_diag sparse.hstack sparse.vstack": ([MATRIX, MATRIX],),
        "sparse.diags sparse.diags_array": (VECTOR,),
        "sparse.eye sparse.eye_array sparse.identity": (3,),
        "sparse.spdiags": (MATRIX, (-1, 0, 1)),
        "sparse.linalg.bicgstab sparse.linalg.cg sparse.linalg.gmres sparse.linalg.spsolve": (MATRIX, VECTOR),
        "stats.poisson": (INDICES, VECTOR),
    }.items()
    for name in names.split()
}


def _decay(t: Any, y: Any, rate: Any) -> Any:
    return -rate * y


def _cubic(x: Any, level: Any) -> Any:
    return x**3 + x - level


# For a class, or a function of functions: a use of it, which gets it first, and then that use's arrays.
USES: dict[str, tuple[Any, ...]] = {
    name: use
    for names, use in {
        "integrate.odeint": (lambda solve, y, k: solve(_decay, y, (0, 1), (k,), tfirst=True), VECTOR, VECTOR),
        "integrate.quad": (lambda quad, p: quad(lambda t: np.exp(p[0] * t), 0, p[1])[0], VECTOR),
        "integrate.solve_ivp": (lambda solve, y: solve(_decay, (0, 1), y, args=(y,)).y[:, -1], VECTOR),
        "optimize.bisect optimize.brenth optimize.brentq optimize.ridder": (
            lambda solve, p: solve(_cubic, 0, 9, (p[0],)),
            VECTOR,
        ),
        "optimize.curve_fit": (lambda fit, y: fit(lambda x, a: a * x, VECTOR, y)[0], VECTOR),
        "optimize.fixed_point": (lambda solve, p: solve(lambda x: p + np.cos(x) / 2, VECTOR), VECTOR),
        "optimize.fsolve optimize.newton": (lambda solve, p: solve(_cubic, VECTOR, args=(p,)), VECTOR),
        "optimize.least_squares optimize.root": (lambda solve, p: solve(_cubic, VECTOR, args=(p,)).x, VECTOR),
        "optimize.minimize": (lambda solve, p: solve(lambda x: (x - p) @ (x - p), VECTOR).x, VECTOR),
        "optimize.minimize_scalar": (lambda solve, p: solve(lambda x: (x - p[0]) ** 2).x, VECTOR),
        "optimize.root_scalar": (lambda solve, p: solve(_cubic, (p[0],), bracket=(0, 9)).root, VECTOR),
        "sparse.coo_array sparse.coo_matrix sparse.csc_array sparse.csc_matrix sparse.csr_array "
        "sparse.csr_matrix sparse.dia_array sparse.dia_matrix": (
            lambda make, a, x: make(a) @ x,
            MATRIX,
            VECTOR,
        ),
        "sparse.linalg.factorized": (lambda factorise, a, b: factorise(a)(b), MATRIX, VECTOR),
        "sparse.linalg.splu": (lambda factorise, a, b: factorise(a).solve(b), MATRIX, VECTOR),
    }.items()
    for name in names.split()
}
USES |= {
    f"interpolate.{name}": (lambda make, at, *given: make(*given)(at), POINTS, *arguments)
    for names, arguments in {
        "Akima1DInterpolator CubicSpline PchipInterpolator interp1d": (VECTOR, VECTOR**2),
        "BSpline": (np.array([0.1, 0.2, 0.3, 0.5, 0.6]), VECTOR, 1),
        "CubicHermiteSpline": (VECTOR, VECTOR**2, VECTOR),
        "PPoly": (MATRIX[:, :2], VECTOR),
        "RegularGridInterpolator": ((VECTOR, VECTOR), MATRIX),
        "make_interp_spline": (VECTOR, VECTOR**2, 2),
    }.items()
    for name in names.split()
}
