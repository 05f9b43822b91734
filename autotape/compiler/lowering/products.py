"""Matrix products: small ones get code of their own, and large ones go to the eager kernel."""

import math
from collections.abc import Callable
from typing import NamedTuple

from autotape.compiler.lowering.expressions import Affine, Buffer, Expressions, Layout
from autotape.compiler.lowering.natives import step_for
from autotape.compiler.lowering.steps import Stage, Step
from autotape.core.tensor import Shape
from autotape.graph.ir import Value
from autotape.kernels import Dtype
from autotape.kernels.library import small_matmul
from autotape.kernels.library.matmul import plan_product
from autotape.kernels.runtime.pool import NativeCall, get_num_threads
from autotape.sizes.symbolic import estimating, formula, replaced

_Operand = tuple[Shape, Shape]  # a shape, and strides in elements


class _Planned(NamedTuple):
    call: NativeCall
    swapped: bool = False
    segments: int = 1


def product_steps(
    x: Layout, right: Value, place: Callable[..., Layout], out: Buffer, expressions: Expressions
) -> list[Stage | Step]:
    """`place(value, contiguous)` says where a value lies. Both operands are matrices, or stacks of them."""
    y, dtype = place(right), out.dtype
    with estimating():
        may_be_small = small_matmul.suits(y.shape[-2], y.shape[-1], dtype)
    y = place(right, contiguous=True) if may_be_small and y.strides[-1] != 1 else y
    operands = (x.shape, x.strides), (y.shape, y.strides)
    fixed = replaced(operands, lambda _: small_matmul.VARIES) if may_be_small else None
    planned = formula(_planned, *operands, dtype, fixed)
    segments = formula(getattr, planned, "segments")
    parts = out if segments == 1 else Buffer(segments * out.size, dtype)
    given = (y, x) if formula(getattr, planned, "swapped") else (x, y)
    steps: list[Stage | Step] = [step_for(formula(getattr, planned, "call"), [parts], given)]
    if parts is not out:
        part = expressions.load(parts, Affine((out.size, 1)))
        steps.append(Stage((segments, out.size), part, out, Affine((0, 1)), "add"))
    return steps


def _planned(x: _Operand, y: _Operand, dtype: Dtype, fixed: tuple[_Operand, _Operand] | None) -> _Planned:
    """`fixed` has what is the same in all calls, for a small product's code to rely on."""
    if fixed and small_matmul.suits(y[0][-2], y[0][-1], dtype):
        return _Planned(small_matmul.specialised((x, y), fixed, dtype))
    x_strides, y_strides = (tuple([step * dtype.itemsize for step in strides]) for _, strides in (x, y))
    product = plan_product(x[0], x_strides, y[0], y_strides, dtype, get_num_threads())
    cycles = math.prod(product.shape) * y[0][-2] * dtype.itemsize / 64
    call = NativeCall(product.kernel.address, product.chunks, (product.chunks, product.plan), cycles)
    return _Planned(call, product.swapped, product.segments)
