"""The gradient of a large table that is zero but for some rows, held as those rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import PYTHON_NUMBERS, cast, operand
from autotape.core.dispatch import EAGER, LISTENERS, interpreting, run, unobserved
from autotape.core.op import ZERO_SLOPE, Family, Op
from autotape.core.origins import origin_of, set_origin
from autotape.core.tensor import Array, Shape, Spec, Tensor, TensorLike, next_id, wrap
from autotape.kernels.library import gathers
from autotape.kernels.library.strided import transfer
from autotape.ops.numpy.creation import zeros_like
from autotape.ops.numpy.indexing import gather, scatter_add
from autotape.ops.numpy.shapes import concatenate
from autotape.sizes.symbolic import estimate

# A table is large from so many elements on, and rows are few if it has so many times as many.
LARGE_TABLE, FEW_ROWS = 2**17, 4
FEW_REPEATS = 64  # so many are added one by one, and the last rows take their places
_INDEX = np.dtype(np.int64)


def are_few(count: int, table: Shape) -> bool:
    return 0 < estimate(FEW_ROWS * count) <= estimate(table[0]) and estimate(math.prod(table)) >= LARGE_TABLE


def _leaders(indices: Array, *, size: int) -> tuple[Array, Array]:
    places, count = gathers.flat_places([indices], (size,)), indices.size
    shift, positions = count.bit_length(), np.arange(count)
    keys = np.sort(places << shift | positions)  # several times faster than a stable argsort
    order, rows = keys & ((1 << shift) - 1), keys >> shift
    positions[1:][rows[1:] == rows[:-1]] = 0
    leaders = np.empty(count, _INDEX)
    leaders[order] = order[np.maximum.accumulate(positions)]
    return places.copy(), leaders


# The indices, counted from the start, and for each the position of the first that equals it.
LEADERS = Op(
    "leaders",
    _leaders,
    Family.OPAQUE,
    ("indices",),
    shape_rule=lambda indices, size: [Spec(indices.shape, _INDEX)] * 2,
    gradient=ZERO_SLOPE,
)


class Rows(NamedTuple):
    """In a trace, shapes cannot follow the data. So `places` may repeat, and the sum for each place stands
    at the position that `leaders` gives, with zeros at the others.
    """

    shape: Shape
    places: Tensor
    sums: Tensor
    leaders: Tensor | None
    rest: Tensor | None = None  # in all other rows: zero, unless a factor that is not finite has made it NaN

    @classmethod
    def of(cls, values: Tensor, indices: Tensor, shape: Shape) -> Rows:
        """What `scatter_add` would give."""
        places, leaders = run(LEADERS, (operand(indices.reshape(-1)),), {"size": shape[0]})
        listed = (places.size, *shape[1:])
        if type(places._data) is np.ndarray and type(values._data) is np.ndarray:
            kept, sums = _merged(places._data, values._data, leaders._data, listed)
            return cls(shape, wrap(kept), wrap(sums), None)
        return cls(shape, places, scatter_add(values.reshape(listed), leaders, shape=listed), leaders)

    def whole(self) -> Tensor:
        """The row of the table at each of the places."""
        return self.sums if self.leaders is None else gather(self.sums, self.leaders)

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Rows:
        """For an elementwise function that gives zero for zero, or else NaN."""
        rest = cast(0, self.sums.dtype) if self.rest is None else self.rest
        return self._replace(sums=function(self.sums), rest=function(rest))

    def beside(self, other: Rows, function: Callable[[Tensor, Tensor], Tensor]) -> Rows:
        """The same for a function of both."""
        rests = [cast(0, x.sums.dtype) if x.rest is None else x.rest for x in (self, other)]
        places = concatenate([self.places, other.places])
        first = Rows.of(concatenate([self.sums, zeros_like(other.sums, self.sums.dtype)]), places, self.shape)
        second = Rows.of(
            concatenate([zeros_like(self.sums, other.sums.dtype), other.sums]), places, self.shape
        )
        return first._replace(sums=function(first.sums, second.sums), rest=function(*rests))


def _merged(places: Array, values: Array, leaders: Array, listed: Shape) -> tuple[Array, Array]:
    """Each place once, and the sum for each."""
    leads = leaders == np.arange(places.size)
    repeats = np.flatnonzero(~leads)
    count = places.size - repeats.size
    if repeats.size > FEW_REPEATS:
        numbers = (leads.cumsum() - 1)[leaders]
        return places[leads], gathers.scatter_add(values.reshape(listed), [numbers], (count, *listed[1:]))
    transfer(sums := np.empty(values.shape, values.dtype), values)
    sums = sums.reshape(listed)
    np.add.at(sums, leaders[repeats], sums[repeats])
    holes, last = repeats[repeats < count], count + np.flatnonzero(leads[count:])
    places[holes], sums[holes] = places[last], sums[last]
    return places[:count], sums[:count]


_SLOT: Any = Tensor.__dict__["_data"]


def _scaling(name: str) -> Any:
    def method(self: Tensor, number: TensorLike) -> Tensor:
        rows, plain = held_rows(self), getattr(Tensor, name)
        is_number = type(number) in PYTHON_NUMBERS or getattr(number, "shape", None) == ()
        if rows is not None and is_number and not LISTENERS:
            with np.errstate(all="ignore"):
                stays_zero = plain(cast(0, self.dtype), number) == 0
            if stays_zero:
                return set_origin(RowTensor.of(rows._replace(sums=plain(rows.sums, number))), origin_of(self))
        return plain(dense(self), number)

    return method


class RowTensor(Tensor):
    """It holds `Rows` in place of an array. Whatever asks for the array makes it a plain Tensor."""

    __slots__ = ()

    @classmethod
    def of(cls, rows: Rows) -> Tensor:
        made = object.__new__(cls)
        _SLOT.__set__(made, rows)
        made._id, made._view = next_id(), None
        return made

    @property
    def _data(self) -> Array:
        if type(rows := _SLOT.__get__(self)) is Rows:
            with interpreting(EAGER):
                self._data = scatter_add(rows.sums, rows.places, shape=rows.shape)._data
        return _SLOT.__get__(self)

    @_data.setter
    def _data(self, array: Array) -> None:
        _SLOT.__set__(self, array)
        self.__class__ = Tensor  # type: ignore[assignment]

    @property
    def shape(self) -> Shape:
        return _SLOT.__get__(self).shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return getattr(held := _SLOT.__get__(self), "sums", held).dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    __mul__, __rmul__, __truediv__ = _scaling("__mul__"), _scaling("__rmul__"), _scaling("__truediv__")


def held_rows(x: object) -> Rows | None:
    """Those of an eager gradient, unless a tape or another link must see the whole."""
    held = _SLOT.__get__(x) if type(x) is RowTensor and unobserved() else None
    return held if type(held) is Rows else None


def dense(x: Any) -> Any:
    """`x`, which is a plain Tensor from now on if it was held as rows."""
    if type(x) is RowTensor:
        x._data  # noqa: B018
    return x
