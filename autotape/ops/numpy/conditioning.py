"""`np.linalg.cond`. NumPy's dispatch loads the factorisations when they are first needed."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from autotape.core.convert import operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.ops.declare import public
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.accumulation import inexact
from autotape.ops.numpy.logic import isnan


@public("linalg.cond")
def cond(x: TensorLike, p: Any = None) -> Tensor:
    """The condition number of matrices in the norm `p`, which is infinite for a singular one."""
    x = inexact(x)
    if x.ndim < 2 or 0 in x.shape[-2:]:
        raise LinAlgError(f"cond needs matrices that are not empty, but got shape {x.shape}")
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            s = operand(np.linalg.svdvals(x))
            ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        else:
            is_regular = operand(np.linalg.slogdet(ew.stop_gradient(x))[0]) != 0
            inverse = np.linalg.inv(ew.where(is_regular[..., None, None], x, np.eye(x.shape[-1], dtype=bool)))
            size, inverse_size = (operand(np.linalg.norm(a, p, (-2, -1))) for a in (x, inverse))
            ratio = size * inverse_size / is_regular
    return ew.where(isnan(ratio) & ~isnan(x).any((-2, -1)), np.inf, ratio)
