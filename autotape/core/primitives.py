"""The two ops that the core itself runs."""

from typing import Any

import numpy as np

from autotape.core.op import FIRST_INPUT, ZERO_SLOPE, Attributes, Case, Family, Op
from autotape.core.registry import add_op
from autotape.core.tensor import Array

# Both hand values on, one for one.
_PLAIN: Attributes = {"family": Family.ELEMENTWISE, "inputs": ("x",), "selects": True, "moves_values": True}


def _astype(x: Array, *, dtype: np.dtype[Any]) -> Array:
    return x.astype(dtype)


ASTYPE = add_op(
    Op(
        "astype",
        _astype,
        attributes=("dtype",),
        formula="astype",
        linear_in=FIRST_INPUT,
        cases=[Case((2, 3), dtype=np.dtype(float))],
        **_PLAIN,
    )
)
STOP_GRADIENT = add_op(
    Op("stop_gradient", lambda x: x, formula="stop_gradient", gradient=ZERO_SLOPE, **_PLAIN)
)
