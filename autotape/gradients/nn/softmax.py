"""Gradients of softmax and its relatives."""

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of, tangent_of
from autotape.gradients.numpy.reductions import with_kept_axes
from autotape.kernels.library import rows as kernels
from autotape.ops.nn.softmax import check_labels, softmax
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.creation import arange
from autotape.ops.numpy.reductions import Axes


@gradient_of("logsumexp", kernel=kernels.logsumexp_gradient)
def logsumexp_gradient(g: Tensor, x: Tensor, axis: Axes) -> Tensor:
    # exp(x - out) would lose as many digits as out has before the point.
    return with_kept_axes(g, x.shape, axis) * softmax(x, axis)


@gradient_of(
    "softmax", kernel=lambda g, out, axis: kernels.along_axis("softmax.softmax_gradient", axis, g, out)
)
def softmax_gradient(g: Tensor, out: Tensor, axis: int) -> Tensor:
    # A weight of zero contributes nothing, whatever its upstream: the entropy of a masked row is finite.
    weighted = ew.where(out == 0, 0, g) * out
    return weighted - out * weighted.sum(axis, keepdims=True)


@tangent_of("softmax")
def softmax_tangent(tangent: Tensor, out: Tensor, axis: int) -> Tensor:
    # The transpose of the rule above would drop the infinite tangent of log(0), which is not negligible.
    weighted = tangent * out
    return weighted - out * weighted.sum(axis, keepdims=True)


@gradient_of(
    "log_softmax",
    kernel=lambda g, out, axis: kernels.along_axis("softmax.log_softmax_gradient", axis, g, out),
)
def log_softmax_gradient(g: Tensor, out: Tensor, axis: int) -> Tensor:
    return g - ew.exp(out) * g.sum(axis, keepdims=True)


@gradient_of("cross_entropy", wrt="logits", kernel=kernels.cross_entropy_gradient)
def cross_entropy_gradient(g: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    picked = check_labels(labels, classes=logits.shape[-1])[..., None] == arange(logits.shape[-1])
    gradient = g[..., None] * (softmax(logits) - picked)
    return ew.zero_rule(gradient, g[..., None])
