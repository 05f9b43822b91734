"""The gradient of the diagonal, through which traces and einsum contract."""

from autotape.core.registry import Shape, register_gradient
from autotape.core.tensor import Tensor
from autotape.ops.matrices import on_diagonal


@register_gradient("diagonal")
def diagonal_gradient(g: Tensor, offset: int, shapes: list[Shape]) -> Tensor:
    return on_diagonal(g, shapes[0][-2], shapes[0][-1], offset)
