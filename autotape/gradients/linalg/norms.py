"""The gradient of the Euclidean norm."""

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of
from autotape.gradients.numpy.reductions import with_kept_axes
from autotape.ops.linalg import norms  # noqa: F401 (declares the op)
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.reductions import Axes


@gradient_of("linalg.euclidean")
def euclidean_gradient(g: Tensor, x: Tensor, out: Tensor, axis: Axes) -> Tensor:
    length = with_kept_axes(out, x.shape, axis)
    return with_kept_axes(ew.where(out == 0, 0, g), x.shape, axis) * (x / ew.where(length == 0, 1, length))
