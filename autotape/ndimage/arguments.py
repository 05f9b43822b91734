"""The options that the functions on images share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from autotape.core.convert import cast, operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError, UnsupportedError

Dtype = np.dtype[Any]
Ints = int | Sequence[int]
Modes = str | Sequence[str]
Output = DTypeLike | None


class ImageError(ArgumentError, RuntimeError):
    """A wrong argument, for which SciPy raises RuntimeError."""


def double(a: TensorLike) -> Tensor:
    """SciPy computes in double precision, whatever the dtypes."""
    x = operand(a)
    return cast(x, np.dtype(complex if x.dtype.kind == "c" else float))


def output_dtype(output: Output, image: Tensor, is_complex: bool = False) -> Dtype:
    if isinstance(output, np.ndarray | Tensor):
        raise UnsupportedError("output cannot be an array. Pass a dtype, and assign the result.")
    dtype = image.dtype if output is None else np.dtype(output)
    return np.result_type(dtype, np.complex64) if is_complex or image.dtype.kind == "c" else dtype


def chosen_axes(axes: Ints | None, image: Tensor) -> tuple[int, ...]:
    return tuple(range(image.ndim)) if axes is None else normalize_axis_tuple(axes, image.ndim, "axes")


def per_axis(value: TensorLike, count: int, name: str) -> list[TensorLike]:
    """From one value for all axes, or a sequence of them."""
    if not isinstance(value, list | tuple | range) and not getattr(value, "ndim", 0):
        return [value] * count
    if len(value) != count:
        raise ImageError(f"{name} needs one value, or one for each of {count} axes, but has {len(value)}")
    return list(value)
