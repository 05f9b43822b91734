"""The gradient of the diagonal, through which traces and einsum contract."""

from autotape.core.tensor import Shape, Tensor
from autotape.gradients.declare import gradient_of
from autotape.ops.numpy.matrices import on_diagonal


@gradient_of("diagonal")
def diagonal_gradient(g: Tensor, offset: int, shapes: list[Shape]) -> Tensor:
    return on_diagonal(g, shapes[0][-2], shapes[0][-1], offset)
