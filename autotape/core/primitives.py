"""The ops that the core itself runs."""

import math
from typing import Any

import numpy as np

from autotape.core.op import FIRST_INPUT, ZERO_SLOPE, Attributes, Case, Family, Op
from autotape.core.registry import add_op
from autotape.core.tensor import Array, Shape, Spec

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


def _count(*, start: float, shape: Shape, dtype: np.dtype[Any]) -> Array:
    return (start + np.arange(math.prod(shape))).reshape(shape).astype(dtype)


# The numbers from `start` on, in C order. It brings sizes that vary into a graph: see sizes/symbolic.py.
COUNT = Op(
    "count",
    _count,
    Family.OPAQUE,
    (),
    attributes=("start", "shape", "dtype"),
    shape_rule=lambda start, shape, dtype: Spec(shape, dtype),
    gradient=ZERO_SLOPE,
)
