"""The matrix of distances that `scipy.spatial` offers beside its `distance` module."""

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.spatial.metrics import minkowski


def distance_matrix(x: TensorLike, y: TensorLike, p: TensorLike = 2.0, threshold: int = 1000000) -> Tensor:
    """The `p`-norm of the difference between each row of `x` and each row of `y`."""
    x, y = operand(x), operand(y)
    if x.ndim != 2 or y.ndim != 2 or x.shape[1] != y.shape[1]:
        raise ArgumentError(f"x and y must be matrices of one width, but have shapes {x.shape} and {y.shape}")
    dtype = np.result_type(x.dtype, y.dtype, float)
    return minkowski(cast(x, dtype)[:, None] - cast(y, dtype), p)
