"""Making tensors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autotape.core.convert import cast, check_numeric, counted, holds_tensor, operand, peek, to_array
from autotape.core.dispatch import IN_BACKWARD
from autotape.core.placement import Placement, broadcast_over, placement_in, sized_constant
from autotape.core.sharing import shared_view
from autotape.core.tensor import Array, Shape, Tensor, TensorLike, wrap
from autotape.core.views import is_contiguous, note_copy_or_not
from autotape.errors import ArgumentError
from autotape.ops.declare import public, refuse_options
from autotape.ops.numpy.elementwise import astype, copy_op, in_order_of
from autotape.ops.numpy.shapes import broadcast_to, moveaxis, stack
from autotape.sizes.shapes import static_shape
from autotape.sizes.symbolic import Size, as_numbers, has_sizes

__all__ = [
    "arange",
    "array",
    "asarray",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "identity",
    "linspace",
    "ones",
    "ones_like",
    "tensor",
    "zeros",
    "zeros_like",
]


def tensor(data: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor with a copy of `data`. Gradients flow through tensors inside nested lists."""
    return array(data, dtype)


@public()
def array(
    object: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: str = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int = 0,
) -> Tensor:
    """Like `tensor`, with NumPy's further arguments."""
    refuse_options("array", ndmax=ndmax or None)
    result = asarray(object, dtype, copy=copy)
    return result.reshape((1,) * (ndmin - result.ndim) + result.shape) if ndmin > result.ndim else result


@public()
def asarray(
    a: TensorLike,
    dtype: DTypeLike | None = None,
    order: Any = None,
    *,
    device: Any = None,
    copy: bool | None = None,
) -> Tensor:
    """`a` as a tensor. It shares a NumPy array's memory where it can. Tapes and Variables keep copies."""
    _only_cpu("asarray", device)
    if isinstance(a, Tensor):
        result = astype(a, a.dtype if dtype is None else dtype, copy=bool(copy))
        if result is a and order in ("C", "F"):
            result = a if is_contiguous(operand(a if order == "C" else a.T)) else a.copy(order)
            note_copy_or_not(a, result)
        shared = result is a
    elif type(a) is Size:
        result, shared = operand(a) if dtype is None else cast(a, _dtype(dtype)), False
    elif isinstance(a, list | tuple) and holds_tensor(a):
        result, shared = stack([asarray(item, dtype) if dtype is not None else item for item in a]), False
    else:
        values = to_array(a, dtype)
        made_anew = isinstance(a, list | tuple | int | float | complex)
        if not made_anew:
            values = np.array(values, order="C") if copy else shared_view(values)
        result = wrap(values)
        shared = copy is False and not made_anew and (not values.size or np.may_share_memory(values, a))
    if copy is False and not shared:
        raise ArgumentError("this conversion needs a copy, but copy=False forbids one")
    return result


def _only_cpu(function: str, device: Any) -> None:
    refuse_options(function, device=None if device == "cpu" else device)


def _dtype(dtype: DTypeLike | None) -> np.dtype[Any]:
    return check_numeric(np.dtype(dtype), "the requested dtype")


def _filled(make: Callable[..., Array], shape: Any, dtype: np.dtype[Any]) -> Tensor:
    if has_sizes(sizes := static_shape(shape)):
        return copy_op(broadcast_to(make((), dtype), sizes))
    return broadcast_over(sized_constant(make, sizes, dtype), placement_in(shape))


def element_numbers(shape: Shape, placement: Placement | None) -> tuple[Tensor, int]:
    """The position of each element in the whole, and the size of that."""
    if placement is not None:
        return placement.element_numbers(shape)
    if has_sizes(shape):
        return counted(0, shape, np.dtype(np.uint64)), math.prod(shape)
    return wrap(np.arange(math.prod(shape), dtype=np.uint64).reshape(shape)), math.prod(shape)


@public()
def zeros(shape: Any, dtype: DTypeLike | None = None, order: str = "C", *, device: Any = None) -> Tensor:
    """A tensor of zeros."""
    _only_cpu("zeros", device)
    return _filled(np.zeros, shape, _dtype(dtype))


@public()
def ones(shape: Any, dtype: DTypeLike | None = None, order: str = "C", *, device: Any = None) -> Tensor:
    """A tensor of ones."""
    _only_cpu("ones", device)
    return _filled(np.ones, shape, _dtype(dtype))


@public()
def empty(shape: Any, dtype: DTypeLike | None = None, order: str = "C", *, device: Any = None) -> Tensor:
    """A tensor to be filled. It starts as zeros."""
    return zeros(shape, dtype, device=device)


@public()
def full(
    shape: Any,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: Any = None,
) -> Tensor:
    """A tensor filled with `fill_value`, to which gradients flow."""
    value = broadcast_over(asarray(fill_value, dtype, device=device), placement_in(shape))
    return copy_op(broadcast_to(value, shape))


def _like(a: TensorLike, dtype: DTypeLike | None, shape: Any) -> tuple[Any, Any]:
    model = a if isinstance(a, Tensor) else operand(a)
    return model.shape if shape is None else shape, model.dtype if dtype is None else dtype


def _ordered(a: TensorLike, order: str, shape: object, result: Tensor) -> Tensor:
    is_like = order in ("K", "A") and shape is None and result.ndim > 1 and type(a) in (Tensor, np.ndarray)
    return in_order_of(operand(a), result) if is_like and not IN_BACKWARD.get() else result


@public()
def zeros_like(
    a: TensorLike,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Tensor:
    """Zeros of the shape and dtype of `a`."""
    return _ordered(a, order, shape, zeros(*_like(a, dtype, shape), device=device))


@public()
def ones_like(
    a: TensorLike,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Tensor:
    """Ones of the shape and dtype of `a`."""
    return _ordered(a, order, shape, ones(*_like(a, dtype, shape), device=device))


@public()
def empty_like(
    a: TensorLike,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Tensor:
    """A tensor to be filled, of the shape and dtype of `a`. It starts as zeros."""
    return _ordered(a, order, shape, zeros(*_like(a, dtype, shape), device=device))


@public()
def full_like(
    a: TensorLike,
    fill_value: TensorLike,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Tensor:
    """`fill_value`, in the shape and dtype of `a`."""
    sizes, dtype = _like(a, dtype, shape)
    return _ordered(a, order, shape, full(sizes, fill_value, dtype, device=device))


@public()
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: Any = None,
) -> Tensor:
    """Ones on the `k`-th diagonal, and zeros elsewhere."""
    _only_cpu("eye", device)
    if has_sizes((N, M, k)):
        return cast(arange(k, k + N)[:, None] == arange(N if M is None else M), _dtype(dtype))
    return sized_constant(np.eye, N, M, k, _dtype(dtype))


@public()
def identity(n: int, dtype: DTypeLike | None = None) -> Tensor:
    """The identity matrix."""
    return eye(n, dtype=dtype)


@public()
def arange(
    start: Any = None, stop: Any = None, step: Any = 1, dtype: DTypeLike | None = None, *, device: Any = None
) -> Tensor:
    """Evenly spaced values in a half-open interval. Gradients flow to `start` and `step`."""
    _only_cpu("arange", device)
    if start is None or stop is None:
        start, stop = 0, start if stop is None else stop
    bounds: list[Any] = [
        peek(v, "at.arange")[()] if isinstance(v, Tensor) else v for v in (start, stop, step)
    ]
    if has_sizes(bounds[:2]) and all(type(x) is int or (type(x) is Size and x.is_whole) for x in bounds):
        steps = counted(0, (max(-((start - stop) // as_numbers(step)), 0),), np.dtype(np.int64))
        return cast(steps if (start, step) == (0, 1) else start + steps * step, _dtype(dtype or np.int64))
    values = sized_constant(lambda *own: to_array(np.arange(*own, dtype=dtype)), *bounds)
    if values.dtype.kind == "f" and (isinstance(start, Tensor) or isinstance(step, Tensor)):
        return cast(start + step * wrap(np.arange(values.size, dtype=values.dtype)), values.dtype)
    return values


@public()
def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values. Gradients flow to `start` and `stop`."""
    _only_cpu("linspace", device)
    if not holds_tensor([start, stop]):
        values, spacing = np.linspace(start, stop, num, endpoint, retstep=True, dtype=dtype, axis=axis)
        return (wrap(values), tensor(spacing)) if retstep else wrap(values)
    start, stop = (asarray(end) if isinstance(end, list | tuple) else end for end in (start, stop))
    span = stop * 1.0 - start
    steps, spacing = np.linspace(0, 1, num, endpoint, retstep=True, dtype=span.dtype)
    share = wrap(steps.reshape((num,) + (1,) * span.ndim))
    result = moveaxis(start * (1 - share) + stop * share, 0, axis)
    if dtype is not None:
        result = astype(np.floor(result) if np.dtype(dtype).kind in "iu" else result, dtype)
    return (result, span * float(spacing)) if retstep else result
