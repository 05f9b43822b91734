"""The heart of a layer's norm as one op, where eager code would run eight. The compiler takes those eight."""

from autotape.core.registry import Case, Family
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.kernels import rows
from autotape.ops.declare import primitive
from autotape.ops.elementwise import reciprocal, sqrt, square
from autotape.ops.reductions import Axes


def offsets_and_factor(x: Tensor, axis: int | Axes, eps: TensorLike, centred: bool) -> tuple[Tensor, Tensor]:
    if centred:
        x = x - x.mean(axis, keepdims=True)
    return x, reciprocal(sqrt(square(x).mean(axis, keepdims=True) + eps))


def expand_normalise(x: Tensor, *, axis: int | Axes, eps: TensorLike, centred: bool) -> Tensor:
    offsets, factor = offsets_and_factor(x, axis, eps, centred)
    return offsets * factor


@primitive(
    "nn.normalise",
    Family.ALONG_AXIS,
    expand=expand_normalise,
    infer=lambda x, **_: x,
    cases=[
        Case((2, 5), axis=1, eps=0.1, centred=True),
        Case((3, 2), axis=0, eps=0.5, centred=True),
        Case((19,), axis=0, eps=0.1, centred=False),
    ],
)
def normalise_op(x: Array, *, axis: int, eps: float, centred: bool) -> Array:
    """`x` is float32 or float64, and not empty."""
    return rows.normalise(x, axis, eps, centred)
