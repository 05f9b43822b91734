"""Matrix products: small ones get code of their own, and large ones go to the eager kernel."""

from collections.abc import Callable

import numpy as np

from autotape.compiler.lowering.expressions import Affine, Buffer, Expressions, Layout
from autotape.compiler.lowering.steps import Native, Stage, Step
from autotape.graph.ir import Value
from autotape.kernels.library import small_matmul
from autotape.kernels.library.matmul import as_matrices, plan_product
from autotape.kernels.runtime.pool import get_num_threads


def product_steps(
    x: Layout, right: Value, place: Callable[..., Layout], out: Buffer, expressions: Expressions
) -> list[Stage | Step]:
    """`place(value, contiguous)` says where a value lies. Both operands are matrices, or stacks of them."""
    y, dtype = place(right), out.dtype
    (k, n), cycles = y.shape[-2:], out.size * y.shape[-2] * dtype.itemsize / 64
    if small_matmul.suits(k, n, dtype):
        y = y if y.strides[-1] == 1 else place(right, contiguous=True)
        a, b, _ = as_matrices(x.shape, x.strides, y.shape, y.strides)
        kernel, chunks = small_matmul.specialised(a, b, dtype)
        operands: list[int | Layout] = [Layout.whole(out, ()), x, y]
        return [Native([x.buffer, y.buffer], [out], kernel.address, chunks, operands, cycles, owner=kernel)]

    x_strides, y_strides = (tuple([step * dtype.itemsize for step in each.strides]) for each in (x, y))
    product = plan_product(x.shape, x_strides, y.shape, y_strides, dtype, get_num_threads())
    plan = Buffer(product.plan.size, np.dtype(np.int64), product.plan)
    parts = out if product.segments == 1 else Buffer(product.segments * out.size, dtype)
    arguments: list[int | Layout] = [
        product.chunks,
        Layout.whole(plan, ()),
        Layout.whole(parts, ()),
        *((y, x) if product.swapped else (x, y)),
    ]
    steps: list[Stage | Step] = [
        Native([plan, x.buffer, y.buffer], [parts], product.kernel.address, product.chunks, arguments, cycles)
    ]
    if parts is not out:
        part = expressions.load(parts, Affine((out.size, 1)))
        steps.append(Stage((product.segments, out.size), part, out, Affine((0, 1)), "add"))
    return steps
