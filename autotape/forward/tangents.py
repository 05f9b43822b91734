"""What forward mode knows of one value: its tangent, and which kind of zero each zero in that is.

The *reach* is 0 where the direction has no effect on an element, 1 where the effect is smooth, and `ROUGH`
where it has passed a pole or a kink. It decides what zero times infinity is, so compiled code computes it
only after it has met a NaN.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import cast
from autotape.core.placement import broadcast_over, is_placed, placement_of
from autotape.core.tensor import Shape, Shaped, Tensor, arrays_in, wrap
from autotape.kernels.runtime.probes import contains, is_finite
from autotape.ops.numpy.elementwise import where
from autotape.ops.numpy.shapes import broadcast_to
from autotape.tape.rules import cotangent_dtype

REACH = np.dtype(np.float32)
# Reaches go through sums and shares of ties, so the two levels lie far from the line between them.
ROUGH, _LEAST_ROUGH = np.float32(2.0**60), 2.0**40


class Tangent(NamedTuple):
    value: Tensor
    # None if it is 1 wherever the value is not zero. A function, if it is costly and may never be needed.
    reach: Tensor | Callable[[], Tensor] | None = None


# None for a constant. An error is raised only if it arrives at a result, as in reverse mode.
Carried = Tangent | Exception | None


def reach_of(tangent: Tangent) -> Tensor:
    reach = tangent.reach
    if reach is None:
        return cast(tangent.value != 0, REACH)
    return reach if isinstance(reach, Tensor) else reach()


def is_rough(reach: Tensor) -> Tensor:
    return reach >= _LEAST_ROUGH


def levelled(total: Tensor) -> Tensor:
    """A sum of reaches, as a reach."""
    return where(is_rough(total), ROUGH, cast(total != 0, REACH))


def is_regular(value: Tensor, may_have_zeros: bool) -> bool:
    """Whether a tangent is known to need no reach. All parts of a placement must decide alike."""
    arrays = arrays_in(value._data)
    if not arrays or is_placed(value):
        return False
    return all(is_finite(x) and (may_have_zeros or not contains(x, 0.0)) for x in arrays)


def simplified(tangent: Tangent | None) -> Tangent | None:
    """Without its reach, if that is known to say no more than the zeros do."""
    if tangent is None or not isinstance(tangent.reach, Tensor):
        return tangent
    value, reach = tangent.value._data, tangent.reach._data
    is_known = type(value) is np.ndarray and type(reach) is np.ndarray
    return Tangent(tangent.value) if is_known and np.array_equal(reach, value != 0) else tangent


def filled(shape: Shape, dtype: np.dtype[Any], number: int = 0) -> Tensor:
    return fitted_to(wrap(np.array(number, dtype)), shape, dtype)


def zero_tangent(primal: Shaped) -> Tangent:
    return Tangent(filled(primal.shape, cotangent_dtype(primal.dtype)), filled(primal.shape, REACH))


def fitted_to(x: Tensor, shape: Shape, dtype: np.dtype[Any]) -> Tensor:
    """Broadcast and cast, as an op does to its inputs."""
    if x._data.dtype != dtype:
        x = cast(x.real if dtype.kind == "f" and x.dtype.kind == "c" else x, dtype)
    if placement := placement_of(shape):
        x = broadcast_over(x, placement)
    return x if x._data.shape == shape else broadcast_to(x, shape)
