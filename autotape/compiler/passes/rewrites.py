"""Rewrites of single ops: into fewer, into cheaper, and into the few kinds that the later passes know.

Each may change rounding, but keeps every NaN and infinity: `x * 0` and `x + 0` stay. A rewrite gets the
simplifier and the op's inputs and attributes, and returns None to leave the op alone.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from autotape.compiler.passes import merging
from autotape.compiler.passes.size_formulas import is_ordinary
from autotape.core.convert import cast
from autotape.core.dispatch import run
from autotape.core.op import Declared, Family, Op
from autotape.core.primitives import ASTYPE
from autotape.core.tensor import Shape, Tensor, wrap
from autotape.graph.guesses import REFUSE_NAN, WrongGuess
from autotape.kernels.library.reductions import LONG_SUM, accumulator
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy import logic, reductions
from autotape.ops.numpy.checks import checked, require
from autotape.ops.numpy.cumulative import cumprod_op
from autotape.ops.numpy.indexing import add_slices, gather, getitem_op, scatter, scatter_add, setitem_op
from autotape.ops.numpy.logic import isfinite, isnan
from autotape.ops.numpy.products import matmul_op
from autotape.ops.numpy.shapes import (
    broadcast_op,
    broadcast_to,
    concatenate_op,
    moveaxis,
    reshape_op,
    stack_op,
    transpose,
    transpose_op,
)
from autotape.ops.numpy.ufuncs import where_op
from autotape.ops.numpy.windows import (
    ADD_WINDOW,
    CHECKED_INDEX,
    add_window,
    flat_strides,
    sliced_window,
    with_window,
)
from autotape.sizes.shapes import broadcast_shapes, reduced_shape
from autotape.sizes.symbolic import estimate, exceeds, is_within

__all__ = ["REWRITES", "uniform"]

REWRITES: dict[Op, Callable[..., Any]] = {}
Simplifier = Any
# A product with so few multiplications costs less as part of a fused loop than as a call.
_TINY_PRODUCT = 256


def _index_dtype(size: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if size < 2**31 else np.int64)


# With indices that have been checked.
_GATHER = replace(gather.op, may_raise=False)


def uniform(data: Any) -> Any:
    """The one number that fills a constant, or None."""
    if type(data) is not np.ndarray or not data.size:
        return None
    data = data[tuple(0 if step == 0 else slice(None) for step in data.strides)]
    first = data.flat[0]
    if data.size > 1 and (data.flat[-1] != first or data.tobytes() != first.tobytes() * data.size):
        return None
    return first


def _rewrite(*ops: Declared) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        REWRITES.update({declared.op: function for declared in ops})
        return function

    return register


def _number(x: Tensor) -> Any:
    return None if x.ndim else uniform(x._data)


def _as(x: Tensor, *others: Tensor) -> Tensor:
    """`x` in the shape and dtype that combining it with the others would give."""
    dtype = np.result_type(x.dtype, *[other.dtype for other in others])
    return broadcast_to(cast(x, dtype), broadcast_shapes(x.shape, *[other.shape for other in others]))


# Elementwise ops


@_rewrite(ew.copy_op, ew.stop_gradient_op, ew.positive, ew.real_op)
def _same(_: Simplifier, x: Tensor) -> Tensor:
    return x


@_rewrite(ew.imag_op)
def _imaginary_part(_: Simplifier, x: Tensor) -> Tensor:
    return broadcast_to(np.zeros((), x.dtype), x.shape)


@_rewrite(isfinite)
def _is_finite(_: Simplifier, x: Tensor) -> Any:
    return None if x.dtype.kind == "f" else broadcast_to(np.True_, x.shape)


@_rewrite(logic.isinf)
def _is_infinite(_: Simplifier, x: Tensor) -> Any:
    return None if x.dtype.kind == "f" else broadcast_to(np.False_, x.shape)


@_rewrite(ew.conjugate)
def _conjugate(_: Simplifier, x: Tensor) -> Tensor:
    return cast(x, np.result_type(x.dtype, np.int8)) if x.dtype.kind == "b" else x


@_rewrite(ew.negative)
def _negative(s: Simplifier, x: Tensor) -> Any:
    scaled = _as_multiple(s, x)
    return scaled[0] * -scaled[1] if scaled and (x.dtype.kind == "f" or scaled[1] == -1) else None


@_rewrite(ew.multiply)
def _multiply(s: Simplifier, x: Tensor, y: Tensor) -> Any:
    x, y = (y, x) if _number(x) is not None else (x, y)
    if (number := _number(y)) is None or number == 1:
        return None if number is None else _as(x, y)
    if (scaled := _as_multiple(s, x)) and x.dtype == y.dtype and x.dtype.kind == "f":
        # Two factors become one where that changes no bit.
        source, factor = scaled
        is_exact = (
            abs(math.frexp(factor)[0]) == 0.5 and 1 <= abs(factor) <= 2**16 and 1 <= abs(number) <= 2**64
        )
        return source * (factor * number) if is_exact or factor == -1 else None
    return None


def _as_multiple(s: Simplifier, x: Tensor) -> tuple[Tensor, Any] | None:
    """A tensor of the same dtype and a number, if `x` is their product."""
    if made := s.made_by(x, ew.negative):
        return made[0][0], -1
    for source, factor in itertools.permutations(made[0]) if (made := s.made_by(x, ew.multiply)) else ():
        if _number(factor) is not None and source.dtype == factor.dtype:
            return source, _number(factor)
    return None


@_rewrite(ew.divide)
def _divide(_: Simplifier, x: Tensor, y: Tensor) -> Any:
    number = _number(y)
    exact = number is not None and y.dtype.kind == "f" and abs(math.frexp(number)[0]) == 0.5
    return (
        x * wrap(np.array(1 / number, y.dtype))
        if exact and 2.0**-100 < abs(float(number)) < 2.0**100
        else None
    )


@_rewrite(ew.add)
def _add(s: Simplifier, x: Tensor, y: Tensor) -> Any:
    for total, part in ((x, y), (y, x)):
        if (negated := s.made_by(part, ew.negative)) and part.dtype == total.dtype:
            return total - negated[0][0]
        earlier = s.made_by(total, ew.add)
        if (
            _number(part) == 0
            and earlier
            and any(
                y._data.dtype == part.dtype and _number(y) == 0 and not np.signbit(_number(y))
                for y in earlier[0]
            )
        ):
            return _as(total, part)  # adding zero changes only -0, and the first has seen to that
        scattered = s.made_by(part, ADD_WINDOW)
        if scattered and (total.shape, total.dtype) == (part.shape, part.dtype):
            (base, *rest), attributes = scattered
            if uniform(base._data) == 0 and estimate(4 * rest[0].size - total.size) <= 0:
                return s.emit(ADD_WINDOW, (total, *rest), attributes)
    return None


WHOLE_POWER = Op("whole_power", np.power, Family.ELEMENTWISE, ("x", "y"), formula="whole_power")


@_rewrite(ew.power)
def _power(_: Simplifier, x: Tensor, y: Tensor) -> Any:
    exponent, dtype = _number(y), np.result_type(x.dtype, y.dtype)
    if exponent is None and dtype.kind in "iu":
        message = "Integers to negative integer powers are not allowed."
        return run(WHOLE_POWER, (cast(x, dtype), cast(checked(y, y >= 0, message, ValueError), dtype)), {})
    if exponent is None or dtype.kind == "b" or not abs(exponent) <= 16 or (2 * float(exponent)) % 1:
        return None
    if exponent < 0 and dtype.kind != "f":
        return None
    x, (whole, half) = cast(x, dtype), divmod(abs(float(exponent)), 1)
    if half:  # as pow has it, -inf and -0 count as positive
        x = ew.where(x == -math.inf, math.inf, x + 0.0)
    result, count = ew.sqrt(x) if half else broadcast_to(np.ones((), dtype), x.shape), int(whole)
    if exponent < 0:  # first, so that a result that is tiny does not pass through infinity
        x, result = ew.reciprocal(x), ew.reciprocal(result)
    while count:
        result, x, count = result * x if count & 1 else result, x * x, count >> 1
    return result


@_rewrite(where_op)
def _where(_: Simplifier, condition: Tensor, x: Tensor, y: Tensor) -> Any:
    known = _number(condition)
    return None if known is None else _as(x, y) if known else _as(y, x)


@_rewrite(ew.zero_rule)
def _zero_rule(s: Simplifier, x: Tensor, upstream: Tensor) -> Any:
    if x.shape != broadcast_shapes(x.shape, upstream.shape):
        return None
    if x._data is upstream._data or _number(upstream) not in (None, 0) or is_ordinary(s, upstream):
        return x
    if (chosen := s.made_by(x, where_op)) and all(
        y._data is upstream._data or _number(y) == 0 for y in chosen[0][1:]
    ):
        return x
    if (
        (inner := s.made_by(x, where_op))
        and _number(inner[0][2]) == 0
        and _other_factors(s, inner[0][1], upstream) is not None
    ):
        return ew.where(upstream != 0, x, 0)
    factors = _other_factors(s, x, upstream)
    if factors is None:
        return None
    # Where the upstream is zero, a multiple of it is zero or NaN.
    if _are_ordinary(s, factors):
        return x
    return ew.where(upstream != 0, x, 0) if x.shape else None  # scalar code has a quicker way


@_rewrite(logic.bitwise_and)
def _and(s: Simplifier, x: Tensor, y: Tensor) -> Any:
    """Mostly for the test in the gradient of the zero rule, which often cannot hold."""
    if x.dtype.kind != "b" or y.dtype.kind != "b":
        return None
    for known, other in ((x, y), (y, x)):
        if (truth := _number(known)) is not None:
            return _as(other, known) if truth else _as(known, other)
    if (zero := s.made_by(x, logic.equal)) and (nan := s.made_by(y, isnan)) and _number(zero[0][1]) == 0:
        factors = _other_factors(s, nan[0][0], zero[0][0])
        if factors is not None and _are_ordinary(s, factors):
            return _as(wrap(np.array(False)), x, y)
    return None


def _are_ordinary(s: Simplifier, factors: list[Tensor]) -> bool:
    return all(is_ordinary(s, factor) for factor in factors)


def _other_factors(s: Simplifier, x: Tensor, factor: Tensor, depth: int = 3) -> list[Tensor] | None:
    """If `x` is a multiple of `factor`, what that is multiplied or divided by."""
    if x._data is factor._data:
        return []
    for op, numerators in ((ew.multiply, 2), (ew.divide, 1), (ew.negative, 1)) if depth else ():
        inputs = made[0] if (made := s.made_by(x, op)) else []
        for position, part in enumerate(inputs[:numerators]):
            if (found := _other_factors(s, part, factor, depth - 1)) is not None:
                return found + inputs[:position] + inputs[position + 1 :]
    return None


@_rewrite(REFUSE_NAN)
def _refuse_nan(s: Simplifier, x: Tensor) -> Tensor:
    """It reads no more than it must: what is not finite in a factor spoils a whole row or column."""
    if made := s.made_by(x, reshape_op) or s.made_by(x, transpose_op) or s.made_by(x, broadcast_op):
        return s.apply(REFUSE_NAN, (made[0][0],), {})
    if x.ndim == 2 and s.made_by(x, matmul_op):
        is_clean = isfinite(x[0]).all() & isfinite(x[:, 0]).all()
    else:  # a sum costs a vector loop the least. Infinities of both signs raise a false alarm, which is safe.
        is_clean = (total := x.sum()) == total
    return require(is_clean, message="", error=WrongGuess)


@_rewrite(ew.round_op)
def _round(_: Simplifier, x: Tensor, *, decimals: int) -> Any:
    if x.dtype.kind != "f" or not 0 <= decimals <= 22:
        return None
    return ew.rint(x * 10.0**decimals) / 10.0**decimals


# Views


@_rewrite(reshape_op)
def _reshape(s: Simplifier, x: Tensor, *, shape: Shape) -> Any:
    if shape == x.shape:
        return x
    return inner[0][0].reshape(shape) if (inner := s.made_by(x, reshape_op)) else None


@_rewrite(transpose_op)
def _transpose(s: Simplifier, x: Tensor, *, axes: Shape) -> Any:
    if list(axes) == sorted(axes):
        return x
    inner = s.made_by(x, transpose_op)
    return transpose(inner[0][0], [inner[1]["axes"][axis] for axis in axes]) if inner else None


@_rewrite(broadcast_op)
def _broadcast(s: Simplifier, x: Tensor, *, shape: Shape) -> Any:
    if math.prod(shape) == x.size:
        return x.reshape(shape)
    return broadcast_to(inner[0][0], shape) if (inner := s.made_by(x, broadcast_op)) else None


def _is_whole(index: Any, shape: Shape) -> bool:
    return bool(index == tuple([slice(0, size, 1) for size in shape]))


@_rewrite(getitem_op)
def _getitem(_: Simplifier, x: Tensor, *, index: Any) -> Any:
    return x if _is_whole(index, x.shape) else None


@_rewrite(add_slices)
def _add_slices(_: Simplifier, *parts: Tensor, shape: Shape, indices: Any) -> Any:
    return sum(parts[1:], parts[0]) if all(_is_whole(index, shape) for index in indices) else None


# Reductions and products

# A lane of a longer product could overflow, where large and small factors alternate. It is taken in order.
MOST_FACTORS_IN_LANES = 16


def _reduction(op: Op, lowered: Op) -> Callable[..., Any]:
    def rewrite(s: Simplifier, x: Tensor, *, axis: Shape, keepdims: bool) -> Any:
        dtype = op.compute(np.ones(1, x.dtype), axis=(0,), keepdims=False).dtype
        count, shape = reductions.count_of(x.shape, axis), reduced_shape(x.shape, axis, keepdims)
        if count == 1:
            return cast(x, dtype).reshape(shape)
        if op.is_(reductions.prod_op) and dtype.kind == "f" and not is_within(count, MOST_FACTORS_IN_LANES):
            rows = moveaxis(x, axis, range(len(axis))).reshape(count, -1)
            return cumprod_op(rows, axis=0)[-1].reshape(shape)
        if merged := merging.unmerged(s, x):
            source, groups = merged
            finer = tuple([each for old in axis for each in groups[old]])
            return s.apply(op, (source,), {"axis": finer, "keepdims": True}).reshape(shape)
        return s.emit(lowered, (cast(x, dtype),), {"axis": axis, "keepdims": True}).reshape(shape)

    return rewrite


for _each in (reductions.sum_op, reductions.prod_op, reductions.max_op, reductions.min_op):
    REWRITES[_each.op] = _reduction(_each.op, _each.op)
for _each, _lowered in ((reductions.any_op, reductions.max_op), (reductions.all_op, reductions.min_op)):
    REWRITES[_each.op] = _reduction(_each.op, _lowered.op)


@_rewrite(matmul_op)
def _matmul(s: Simplifier, x: Tensor, y: Tensor) -> Any:
    dtype = np.result_type(x.dtype, y.dtype)
    x, y = cast(x, dtype), cast(y, dtype)
    a, b = x if x.ndim > 1 else x[None], y if y.ndim > 1 else y[:, None]
    (m, k), n = a.shape[-2:], b.shape[-1]
    if b.ndim == 2:
        m = a.size // k
    if dtype.kind == "f" and 1 not in (m, k, n) and not is_within(m * k * n, _TINY_PRODUCT):
        return s.emit(matmul_op.op, (x, y), {})
    terms = a[..., None] * b[..., None, :, :]
    result = terms.any(-2) if dtype.kind == "b" else cast(terms.sum(-2), dtype)
    return result.reshape(result.shape[:-2] + x.shape[-2:-1] + (y.shape[-1:] if y.ndim > 1 else ()))


# Joining and indexing


def _joined(parts: tuple[Tensor, ...], axis: int, places: list[Any], shape: list[int]) -> Tensor:
    dtype, whole = np.result_type(*{part.dtype for part in parts}), [slice(0, size, 1) for size in shape]
    indices = tuple((*whole[:axis], place, *whole[axis + 1 :]) for place in places)
    return add_slices(*[cast(part, dtype) for part in parts], shape=tuple(shape), indices=indices)


@_rewrite(concatenate_op)
def _concatenate(_: Simplifier, *parts: Tensor, axis: int) -> Tensor:
    ends, shape = list(itertools.accumulate(part.shape[axis] for part in parts)), list(parts[0].shape)
    shape[axis] = ends[-1]
    return _joined(parts, axis, [slice(*pair, 1) for pair in zip([0, *ends], ends, strict=False)], shape)


@_rewrite(stack_op)
def _stack(_: Simplifier, *parts: Tensor, axis: int) -> Tensor:
    shape = list(parts[0].shape)
    return _joined(parts, axis, list(range(len(parts))), [*shape[:axis], len(parts), *shape[axis:]])


def _checked(s: Simplifier, indices: tuple[Tensor, ...], shape: Shape) -> list[Tensor]:
    def one(index: Tensor, size: int) -> Tensor:
        if (done := s.made_by(index, CHECKED_INDEX)) and done[1]["size"] == size:
            return index
        return s.apply(CHECKED_INDEX, (index,), {"size": size, "dtype": _index_dtype(size)})

    return list(map(one, indices, shape))


def _as_window(s: Simplifier, indices: tuple[Tensor, ...], shape: Shape) -> tuple[Tensor, Shape]:
    """The offset and the strides of what the indices pick."""
    strides, dtype = flat_strides(shape), _index_dtype(math.prod(shape))
    terms = [cast(x, dtype) * step for x, step in zip(_checked(s, indices, shape), strides, strict=False)]
    return sum(terms[1:], terms[0]), strides[len(indices) :]


@_rewrite(setitem_op)
def _setitem(_: Simplifier, x: Tensor, values: Tensor, *, index: Any) -> Tensor:
    start, strides = sliced_window(index, flat_strides(x.shape))
    return with_window(x, values, cast(start, np.dtype(np.int64)), strides, may_repeat=False)


@_rewrite(gather)
def _gather(s: Simplifier, x: Tensor, *indices: Tensor) -> Tensor:
    return s.emit(_GATHER, (x, *_checked(s, indices, x.shape)), {})


@_rewrite(scatter)
def _scatter(s: Simplifier, x: Tensor, values: Tensor, *indices: Tensor) -> Tensor:
    return with_window(x, values, *_as_window(s, indices, x.shape), may_repeat=True)


@_rewrite(scatter_add)
def _scatter_add(s: Simplifier, values: Tensor, *indices: Tensor, shape: Shape) -> Any:
    if not math.prod(shape):
        return None
    terms = math.prod(broadcast_shapes(*[index.shape for index in indices]))
    # A table that is larger than what is added to it would be costly to widen, and its sums are mostly short.
    terms = terms if estimate(math.prod(shape) - values.size) <= 0 else terms // 4
    dtype = accumulator(values.dtype, LONG_SUM + exceeds(terms, LONG_SUM))
    wide = cast(values, dtype) if values.dtype.kind == "f" else values
    zeros = broadcast_to(np.zeros((), wide.dtype), shape)
    return cast(add_window(zeros, wide, *_as_window(s, indices, shape)), values.dtype)


@_rewrite(ASTYPE)
def _astype(_: Simplifier, x: Tensor, *, dtype: np.dtype[Any]) -> Any:
    return x if x.dtype == dtype else None
