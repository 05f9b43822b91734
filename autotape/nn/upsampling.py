"""Resizing of sequences, images and volumes, by the nearest pixel or by linear interpolation."""

import math
import numbers

import numpy as np

from autotape.control.composite import composite
from autotape.core.convert import cast, owned
from autotape.core.options import flag, integers, refuse_boolean
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.nn.building import settings
from autotape.nn.layer import Layer
from autotape.nn.windows import Sizes, spatial_input
from autotape.ops.numpy.accumulation import inexact, widened
from autotape.ops.numpy.creation import arange
from autotape.ops.numpy.elementwise import clip
from autotape.ops.numpy.indexing import take
from autotape.ops.numpy.shapes import broadcast_to
from autotape.sizes.symbolic import formula

Scales = float | tuple[float, ...]
# The numbers of spatial axes that each mode takes. The last two are PyTorch's names.
_RANKS = {"nearest": (1, 2, 3), "linear": (1, 2, 3), "bilinear": (2,), "trilinear": (3,)}


def upsample(
    x: TensorLike,
    size: Sizes | None = None,
    scale: Scales | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
) -> Tensor:
    """Resizes the one to three axes between the batch and the channels, to `size` or `floor(side * scale)`.

    `mode` is "nearest" or "linear". The latter lines up the outer edges of input and result, or with
    `align_corners` the centres of their corner pixels. Shrinking does not smooth first.
    """
    x, amounts = owned(x), _checked_amounts(size, scale, mode, align_corners)
    rank, title = x.ndim - 2, f"upsample of shape {x.shape}"
    if rank not in _RANKS[mode]:
        raise ArgumentError(
            f"{title}: mode {mode!r} takes a batch axis, {' or '.join(map(str, _RANKS[mode]))} spatial axes, "
            "and then the channels. For one example, pass x[None]."
        )
    if len(amounts) not in (1, rank):
        raise ArgumentError(f"{title}: give one size or scale, or {rank} of them, and not {len(amounts)}")
    sides, amounts = spatial_input(x, "upsample", rank).shape[1:-1], amounts * (rank // len(amounts))
    pairs = zip(sides, amounts, strict=True)
    sizes = tuple([amount if scale is None else _scaled(side, amount) for side, amount in pairs])
    if any(size < 1 for size in sizes):
        raise ArgumentError(
            f"{title}: a scale of {scale} leaves an empty side. Pass a larger one, or a size."
        )
    # As an input's shape, and not an option, the result's size may vary within one program.
    pixels, scales = broadcast_to(False, sizes), (None,) * rank if scale is None else amounts
    work = x.shape[0] * math.prod(sizes) * x.shape[-1]
    if mode == "nearest":
        return _nearest(x, pixels, size=work, scales=scales)
    x = inexact(x)
    return cast(_linear(widened(x), pixels, size=work, scales=scales, aligns=bool(align_corners)), x.dtype)


def _scaled(side: int, scale: float) -> int:
    return side * int(scale) if scale.is_integer() else formula(math.floor, side * scale)


def _step(side: int, count: int, scale: float | None, mode: str) -> float:
    """The distance between the result's pixels, in pixels of the input.

    As in PyTorch, a scale counts as given, unless it rounds to a copy or to the nearest pixel twice.
    """
    is_plain = scale is None or count == side or (count == 2 * side and mode == "nearest")
    return 1 / scale if scale and not is_plain else side / count


def _checked_amounts(
    size: Sizes | None, scale: Scales | None, mode: str, align_corners: bool
) -> tuple[float, ...]:
    """The sizes or the scales, after all checks that need no input."""
    if not isinstance(mode, str) or mode not in _RANKS:
        raise ArgumentError(f"mode must be 'nearest', 'linear', 'bilinear' or 'trilinear', but is {mode!r}")
    if flag(align_corners, "align_corners") and mode == "nearest":
        raise ArgumentError(
            "align_corners would have no effect on 'nearest'. Pass mode='linear', or omit it."
        )
    if (size is None) == (scale is None):
        raise ArgumentError(f"upsampling takes either a size or a scale, but they are {size!r} and {scale!r}")
    name, given = ("size", size) if scale is None else ("scale", scale)
    amounts = integers(size, name) if scale is None else _scales(scale)
    if not 1 <= len(amounts) <= 3 or not all(0 < amount < math.inf for amount in amounts):
        raise ArgumentError(f"{name} must be one to three positive, finite numbers, but is {given!r}")
    return amounts


def _scales(scale: Scales) -> tuple[float, ...]:
    refuse_boolean(scale, "scale")
    given = scale if isinstance(scale, tuple | list) else (scale,)
    if any(not isinstance(each, numbers.Real) and getattr(each, "shape", None) != () for each in given):
        raise ArgumentTypeError(f"scale takes a number, or a tuple of them, but is {scale!r}")
    return tuple(map(float, given))


@composite()
def _nearest(x: Tensor, pixels: Tensor, *, scales: tuple[float | None, ...]) -> Tensor:
    for axis, (count, scale) in enumerate(zip(pixels.shape, scales, strict=True), 1):
        # Single precision, so that a place on the border of two pixels falls as it does in PyTorch.
        places = arange(count, dtype=np.float32) * _step(x.shape[axis], count, scale, "nearest")
        x = take(x, np.minimum(places.astype(np.intp), x.shape[axis] - 1), axis)
    return x


@composite()
def _linear(x: Tensor, pixels: Tensor, *, scales: tuple[float | None, ...], aligns: bool) -> Tensor:
    for axis, (count, scale) in enumerate(zip(pixels.shape, scales, strict=True), 1):
        last, step = x.shape[axis] - 1, _step(x.shape[axis], count, scale, "linear")
        places = arange(count) * last / max(count - 1, 1) if aligns else (arange(count) + 0.5) * step - 0.5
        x = _interpolated(x, clip(places, 0, last), axis)
    return x


def _interpolated(x: Tensor, places: Tensor, axis: int) -> Tensor:
    below, above = np.floor(places).astype(np.intp), np.ceil(places).astype(np.intp)
    # A place on a pixel takes half of it twice, since a weight of 0 would turn infinity into NaN.
    shares = np.where(below == above, 0.5, places - below).reshape(-1, *[1] * (x.ndim - axis - 1))
    lower, upper = (cast(weights, x.dtype) for weights in (1 - shares, shares))
    return take(x, below, axis) * lower + take(x, above, axis) * upper


class Upsample(Layer):
    """`upsample` as a layer."""

    _attributes = ("size", "scale", "mode", "align_corners")

    def __init__(
        self,
        size: Sizes | None = None,
        scale: Scales | None = None,
        mode: str = "nearest",
        align_corners: bool = False,
    ) -> None:
        _checked_amounts(size, scale, mode, align_corners)
        self.size, self.scale, self.mode, self.align_corners = size, scale, mode, align_corners

    def forward(self, x: TensorLike) -> Tensor:
        return upsample(x, self.size, self.scale, self.mode, self.align_corners)

    def _settings(self) -> str:
        return settings(
            size=(self.size, None),
            scale=(self.scale, None),
            mode=(self.mode, "nearest"),
            align_corners=(self.align_corners, False),
        )
