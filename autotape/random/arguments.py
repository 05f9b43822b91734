"""The arguments of a draw. They are checked before it, so that an error leaves the stream where it was."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from autotape.core.convert import PYTHON_NUMBERS, cast, operand
from autotape.core.placement import (
    MEASURED,
    axis_in,
    placed_shape,
    placement_of,
)
from autotape.core.tensor import Shape, Tensor, TensorLike, WeakTensor
from autotape.errors import (
    ArgumentError,
    ArgumentTypeError,
    ReplicaError,
    is_users_call,
    user_line,
)
from autotape.kernels import Dtype
from autotape.ops.numpy.checks import require
from autotape.ops.numpy.elementwise import stop_gradient_op
from autotape.random.words import FLOAT32, FLOAT64
from autotape.sizes.shapes import broadcast_shapes, static_int, static_shape, upper_bound

Size = Any  # None, an integer or a sequence of them
FloatType = DTypeLike | None  # float32 or float64, or None for that of the parameters


def require_that(condition: Callable[..., Any], message: str, *parameters: Tensor | int) -> None:
    known = [x._data if isinstance(x, Tensor) else x for x in parameters]
    if not all(type(x) in (np.ndarray, int) for x in known):
        given = [stop_gradient_op(x) if isinstance(x, Tensor) else x for x in parameters]
        require(condition(*given), message=message, error=ArgumentError)
    elif not np.all(condition(*known)):
        raise ArgumentError(message)


def draw_shape(size: Size, *parameters: Tensor) -> Shape:
    common = broadcast_shapes(*[x.shape for x in parameters])
    given = size if isinstance(size, tuple | list) else ()
    placement = placement_of(size, *given, *[x.shape for x in parameters])
    axes = [axis_in(given), *[axis_in(x.shape, len(common if size is None else given)) for x in parameters]]
    axis = next((i for i in axes if i is not None), 0)
    if size is None:
        return placed_shape(placement, common, axis)
    shape = placed_shape(placement, static_shape(size), axis)
    if MEASURED and placement is None:
        _refuse_length_of_shard(shape)
    if any(upper_bound(n) < 0 for n in shape):
        raise ArgumentError(f"size must not be negative, but is {size}")
    if broadcast_shapes(common, shape) != shape:
        raise ArgumentError(f"parameters of shape {common} do not broadcast to size {shape}")
    return shape


def _refuse_length_of_shard(shape: Shape) -> None:
    caller = sys._getframe(1)
    while caller.f_globals.get("__package__") == __package__ and caller.f_back:
        caller = caller.f_back
    lengths = {x.shape[0] for x in MEASURED.values()}
    is_multiple = any(length > 1 and size % length == 0 for length in lengths for size in shape[:1])
    if is_users_call(caller) and (is_multiple or lengths & {*shape[:1], *[n for n in shape if n != 1]}):
        raise ReplicaError(
            f"the size {shape} of the draw at {user_line()} may come from len() of a parallel tensor. That "
            "is a plain number, so all replicas would get the same noise. Write x.shape[0] for len(x)."
        )


def shape_for_out(size: Size, out: Any) -> Shape:
    if out is not None and size is not None and draw_shape(size) != out.shape:
        raise ArgumentError(f"size {size} does not match out, of shape {out.shape}. Pass only one of them.")
    return draw_shape(size) if out is None else out.shape


def float_dtype(dtype: DTypeLike) -> Dtype:
    dtype = np.dtype(dtype)
    if dtype not in (FLOAT32, FLOAT64):
        raise ArgumentTypeError(f"can draw float32 or float64, not {dtype}. Cast the result.")
    return dtype


def shape_and_parameters(
    size: Size, dtype: FloatType, first: TensorLike, second: TensorLike
) -> tuple[Shape, Tensor, Tensor]:
    """The shape of a draw, and its parameters in its dtype."""
    dtypes = [operand(x).dtype for x in (first, second) if type(x) not in (*PYTHON_NUMBERS, WeakTensor)]
    if complex in (type(first), type(second)) or any(given.kind == "c" for given in dtypes):
        raise ArgumentTypeError("parameters must be real. Draw the real and imaginary parts separately.")
    if dtype is None:
        floats = [given for given in dtypes if given.kind == "f"]
        dtype = np.result_type(FLOAT32, *floats) if floats else FLOAT64
    first, second = (cast(x, float_dtype(dtype)) for x in (first, second))
    return draw_shape(size, first, second), first, second


def location_and_scale(
    size: Size, dtype: FloatType, loc: TensorLike, scale: TensorLike
) -> tuple[Shape, Tensor, Tensor]:
    shape, loc, scale = shape_and_parameters(size, dtype, loc, scale)
    require_that(lambda x: ~(x < 0), "the scale of a distribution must not be negative", scale)
    return shape, loc, scale


def limits(dtype: Dtype) -> tuple[int, int]:
    if dtype.kind not in "biu":
        raise ArgumentTypeError(f"integers cannot draw {dtype}. Use uniform, or cast the result.")
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def as_bound(value: TensorLike) -> Tensor | int:
    """Python's integers stay as they are, since 2**64 is a valid bound that no dtype holds."""
    if isinstance(value, int | np.integer):
        return int(value)
    bound = operand(value)
    if bound.dtype.kind not in "iu":
        raise ArgumentTypeError(f"low and high must be integers, not {bound.dtype}. Cast them first.")
    return bound


def population(a: TensorLike, axis: int) -> tuple[Tensor | None, int]:
    """The items, or None for a range of integers, and how many there are."""
    items = operand(a)
    if items.ndim:
        return items, items.shape[normalize_axis_index(axis, items.ndim)]
    count = static_int(a, "a population that is not an array")
    if count < 0:
        raise ArgumentError(f"a population cannot have {count} items")
    return None, count


def probabilities(p: TensorLike, count: int, distinct: int) -> Tensor:
    p = operand(p)
    if p.shape != (count,):
        raise ArgumentError(f"p needs one probability for each of {count} items, but has shape {p.shape}")
    slack = math.sqrt(np.finfo(p.dtype if p.dtype.kind == "f" else FLOAT64).eps)
    p = cast(p, FLOAT64)
    require_that(lambda x: x >= 0, "probabilities must not be negative or NaN", p)
    require_that(lambda x: abs(x.sum() - 1) <= slack, "probabilities must sum to 1. Pass p / p.sum().", p)
    message = f"fewer than {distinct} probabilities are above zero. Ask for fewer items, or replace=True."
    require_that(lambda x: (x != 0).sum() >= distinct, message, p)
    return p
