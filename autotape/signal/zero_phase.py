"""Filters that run forwards and then backwards, and so delay nothing."""

from collections.abc import Callable

from numpy.lib.array_utils import normalize_axis_index

from autotape.core.convert import operand, peek
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.ndimage.boundaries import extended
from autotape.ops.declare import refuse_options
from autotape.ops.numpy.shapes import concatenate, moveaxis
from autotape.signal.recursive import lfilter, lfilter_zi, sosfilt, sosfilt_zi
from autotape.sizes.shapes import static_int


def _padded(x: Tensor, padtype: str | None, width: int) -> Tensor:
    if not width:
        return x
    if padtype == "odd":
        before, after = x[..., 1 : width + 1][..., ::-1], x[..., -width - 1 : -1][..., ::-1]
        return concatenate([2 * x[..., :1] - before, x, 2 * x[..., -1:] - after], -1)
    widths = [*[(0, 0)] * (x.ndim - 1), (width, width)]
    return extended(x, widths, "mirror" if padtype == "even" else "nearest")


def _both_ways(
    one_way: Callable[[Tensor], Tensor], x: Tensor, axis: int, padtype: str | None, padlen: int
) -> Tensor:
    if padtype not in ("odd", "even", "constant", None):
        raise ArgumentError(f"padtype must be 'odd', 'even', 'constant' or None, not {padtype!r}")
    axis, width = normalize_axis_index(axis, x.ndim), max(static_int(padlen, "padlen"), 0) if padtype else 0
    if (size := x.shape[axis]) <= width:
        raise ArgumentError(f"x needs more samples than padlen, which is {width}, but has {size}")
    forwards = one_way(_padded(moveaxis(x, axis, -1), padtype, width))
    y = one_way(forwards[..., ::-1])[..., ::-1]
    return moveaxis(y[..., width : width + size], -1, axis).copy()


def filtfilt(
    b: TensorLike,
    a: TensorLike,
    x: TensorLike,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
    method: str = "pad",
    irlen: int | None = None,
) -> Tensor:
    """`lfilter` forwards and backwards over the padded signal, each time from a steady state.

    Limit: `method` cannot be "gust", which `irlen` is for.
    """
    if method not in ("pad", "gust"):
        raise ArgumentError(f"method must be 'pad' or 'gust', not {method!r}")
    refuse_options("signal.filtfilt", method=None if method == "pad" else method)
    b, a = operand(b), operand(a)
    steady, padlen = lfilter_zi(b, a), 3 * max(b.size, a.size) if padlen is None else padlen
    return _both_ways(
        lambda v: lfilter(b, a, v, zi=steady * v[..., :1])[0], operand(x), axis, padtype, padlen
    )


def sosfiltfilt(
    sos: TensorLike, x: TensorLike, axis: int = -1, padtype: str | None = "odd", padlen: int | None = None
) -> Tensor:
    """`filtfilt` for second-order sections.

    Limit: without `padlen`, compiled code needs the values of `sos`, whose zeros shorten the padding.
    """
    x, steady = operand(x), sosfilt_zi(sos)
    if padlen is None and padtype is not None:
        rows = peek(sos, "Choosing the padding of sosfiltfilt, for which you can pass padlen=,").reshape(
            -1, 6
        )
        padlen = 3 * (2 * len(rows) + 1 - int((rows[:, [2, 5]] == 0).sum(0).min()))
    steady = steady.reshape((len(steady), *[1] * (x.ndim - 1), 2))
    return _both_ways(lambda v: sosfilt(sos, v, zi=steady * v[..., :1])[0], x, axis, padtype, padlen or 0)
