"""Filters whose results are integers, and so have no derivative.

They are truncated, so the last bit of a sum decides whether a flat region of 100 gives 100 or 99. Only
SciPy's own order of summation gives SciPy's result.
"""

import numpy as np

from autotape.core.convert import operand
from autotape.core.dispatch import run
from autotape.core.op import ZERO_SLOPE, Family, Op
from autotape.core.tensor import Array, Spec, Tensor, TensorLike
from autotape.ndimage.arguments import Dtype

Options = tuple[tuple[str, object], ...]


def _compute(x: Array, parameter: Array, cval: Array, *, name: str, dtype: Dtype, options: Options) -> Array:
    from scipy import ndimage

    given = parameter if parameter.ndim else parameter.item()
    return np.asarray(getattr(ndimage, name)(x, given, output=dtype, cval=cval.item(), **dict(options)))


_FILTER = Op(
    "ndimage.integer_filter",
    _compute,
    Family.OPAQUE,
    ("x", "parameter", "cval"),
    attributes=("name", "dtype", "options"),
    shape_rule=lambda x, *_, dtype, **attributes: Spec(x.shape, dtype),
    gradient=ZERO_SLOPE,
)


def integer_filter(
    name: str, x: Tensor, parameter: TensorLike, cval: TensorLike, dtype: Dtype, **options: object
) -> Tensor:
    """SciPy's filter of this name, whose second argument is `parameter`."""
    attributes = {"name": name, "dtype": dtype, "options": tuple(options.items())}
    return run(_FILTER, (x, operand(parameter), operand(cval)), attributes)
