"""Layers and losses compute in at least float32, and round their result once.

In float16 a sum stops growing at 2048 terms, 256 squared overflows, and NumPy's loops are slow.
"""

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.tensor import Tensor, TensorLike

_FLOAT32 = np.dtype(np.float32)


def widened(x: TensorLike) -> Tensor:
    """`x` as an operand, in float32 if it is float16."""
    x = operand(x)
    return cast(x, _FLOAT32) if x.dtype.char == "e" else x
