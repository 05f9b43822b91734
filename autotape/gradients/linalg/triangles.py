"""The gradient of a matrix of which one triangle is read."""

import numpy as np

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of
from autotape.ops.linalg import triangles  # noqa: F401 (declares the op)
from autotape.ops.linalg.solvers import adjoint, real_dtype
from autotape.ops.numpy import elementwise as ew

# In machine epsilons: what a product or an inverse of symmetric matrices may leave.
_ROUNDING = 256


@gradient_of("linalg.one_triangle")
def one_triangle_gradient(g: Tensor, a: Tensor, lower: bool, is_source: bool) -> Tensor:
    # The folded gradient is the derivative of what was computed. The Hermitian one agrees with it only
    # along Hermitian steps, so any doubt goes to the former.
    n, dtype, a = a.shape[-1], real_dtype(a), ew.stop_gradient(a)
    unread = np.tri(n, k=-1, dtype=bool).T if lower else np.tri(n, k=-1, dtype=bool)
    root = ew.sqrt(abs(a.diagonal(0, -2, -1)))
    slack = _ROUNDING * np.finfo(dtype).eps * (abs(a) + root[..., None] * root[..., None, :])
    hermitian = (abs(a - adjoint(a)) <= slack).all((-2, -1), keepdims=True)
    if not is_source:  # a computed matrix with one triangle of zeros may never have had it filled
        hermitian = hermitian & (unread & (a != 0)).any((-2, -1), keepdims=True)
    return ew.where(hermitian, g, ew.where(unread, 0, ew.where(unread.T, 2 * g, g)))
