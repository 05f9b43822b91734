"""The product of a sparse matrix and a dense one, and the entries of a dense product at sparse places."""

import functools
from collections.abc import Callable

import numpy as np

from autotape.core.convert import cast
from autotape.core.op import Case, Family, Op
from autotape.core.tensor import Array, Shaped, Spec, Tensor, wrap
from autotape.kernels.library.handwritten import kernel
from autotape.kernels.library.strided import contiguous
from autotape.kernels.runtime.pool import NativeCall, chunks_for
from autotape.ops.batching import Batch
from autotape.ops.declare import primitive
from autotape.ops.numpy.indexing import gather, scatter_add
from autotape.ops.numpy.shapes import moveaxis
from autotape.ops.numpy.sparse.pattern import Pattern, pattern_of

SAMPLE = pattern_of((3, 2), np.array([0, 0, 2]), np.array([0, 1, 1]))


def compressed(data: Tensor, pattern: Pattern) -> tuple[Tensor, Pattern]:
    """The same matrix in order of rows, with repeated entries added up."""
    if pattern.is_compressed:
        return data, pattern
    found, slots, order = pattern.compression
    if order is None:
        return scatter_add(data, wrap(slots), shape=(found.size,)), found
    return gather(data, wrap(order)), found


def _has_kernel(a: Shaped, b: Shaped, pattern: Pattern) -> bool:
    return a.dtype == b.dtype and a.dtype.char in "fd" and bool(pattern.size and b.shape[1])


def _call(name: str, places: Array, count: int, x: Shaped, pattern: Pattern) -> NativeCall:
    width = x.shape[1]
    cycles = pattern.size * (2 + width * x.dtype.itemsize / 16)
    chunks = chunks_for(cycles, count)
    leading = chunks, places, pattern.columns, count, width
    return NativeCall(kernel(f"sparse.{name}", x.dtype).address, chunks, leading, cycles)


def _product_call(x: Shaped, pattern: Pattern) -> NativeCall:
    return _call("product", pattern.starts, pattern.shape[0], x, pattern)


def _sampled_call(x: Shaped, pattern: Pattern) -> NativeCall:
    return _call("sampled", pattern.rows, pattern.size, x, pattern)


def _compiled(call: Callable[..., NativeCall], composite: Callable[..., Tensor]) -> dict[str, object]:
    """The fields of an op that has a kernel for real numbers, and is otherwise made of other ops."""
    return {
        "native": lambda a, b, pattern: (
            functools.partial(call, b, pattern) if _has_kernel(a, b, pattern) else None
        ),
        "expand": lambda a, b, pattern: None if _has_kernel(a, b, pattern) else composite(a, b, pattern),
    }


def _scattered(data: Tensor, x: Tensor, pattern: Pattern) -> Tensor:
    terms = data[:, None] * gather(x, wrap(pattern.columns))
    return scatter_add(terms, wrap(pattern.rows), shape=(pattern.shape[0], x.shape[1]))


def _gathered(a: Tensor, b: Tensor, pattern: Pattern) -> Tensor:
    terms = gather(a, wrap(pattern.rows)) * gather(b, wrap(pattern.columns))
    return cast(terms.sum(1), terms.dtype)


def as_more_columns(batch: Batch, x: Tensor, apply: Callable[[Tensor], Tensor]) -> Tensor:
    """A linear map of columns takes those of all examples at once."""
    result = apply(moveaxis(batch.whole(x), 0, 1).reshape(len(x), batch.size * x.shape[1]))
    return batch.example(moveaxis(result.reshape(len(result), batch.size, x.shape[1]), 1, 0))


def _batch_product(batch: Batch, op: Op, data: Tensor, x: Tensor, *, pattern: Pattern) -> Tensor:
    if batch.holds(data) or batch.placement:
        return batch.call(_scattered, data, x, pattern)
    return as_more_columns(batch, x, lambda columns: product_op(data, columns, pattern=pattern))


@primitive(
    "sparse.matmul",
    Family.OPAQUE,
    bilinear=True,
    shape_rule=lambda data, x, pattern: Spec(
        (pattern.shape[0], x.shape[1]), np.result_type(data.dtype, x.dtype)
    ),
    batching_rule=_batch_product,
    cases=[Case((3,), (2, 1), pattern=SAMPLE), Case((3,), (2, 9), pattern=SAMPLE)],
    **_compiled(_product_call, _scattered),
)
def product_op(data: Array, x: Array, *, pattern: Pattern) -> Array:
    """The pattern is compressed, and `x` is a matrix."""
    if not _has_kernel(data, x, pattern):
        dtype = np.result_type(data, x)
        wide = np.float32 if dtype == np.float16 else dtype  # which SciPy lacks
        return (pattern.in_scipy(data.astype(wide)) @ x.astype(wide)).astype(dtype, copy=False)
    out = np.empty((pattern.shape[0], x.shape[1]), x.dtype)
    _product_call(x, pattern).launch(out, contiguous(data), contiguous(x))
    return out


@primitive(
    "sparse.sampled",
    Family.OPAQUE,
    bilinear=True,
    shape_rule=lambda a, b, pattern: Spec((pattern.size,), np.result_type(a.dtype, b.dtype)),
    batching_rule=lambda batch, op, a, b, pattern: batch.call(_gathered, a, b, pattern),
    cases=[Case((3, 1), (2, 1), pattern=SAMPLE), Case((3, 9), (2, 9), pattern=SAMPLE)],
    **_compiled(_sampled_call, _gathered),
)
def sampled_op(a: Array, b: Array, *, pattern: Pattern) -> Array:
    """The entries of `a @ b.T` at the places of the pattern."""
    if not _has_kernel(a, b, pattern):
        return np.einsum("ij,ij->i", a[pattern.rows], b[pattern.columns])
    out = np.empty(pattern.size, a.dtype)
    _sampled_call(b, pattern).launch(out, contiguous(a), contiguous(b))
    return out


def product(data: Tensor, pattern: Pattern, x: Tensor) -> Tensor:
    """For any pattern."""
    dtype = np.result_type(data.dtype, x.dtype)
    data, pattern = compressed(cast(data, dtype), pattern)
    return product_op(data, cast(x, dtype), pattern=pattern)
