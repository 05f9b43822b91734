"""The Tensor: an array that nothing writes into, and an ID by which tapes know it."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Axis = int | tuple[int, ...] | None
Shape = tuple[int, ...]
TensorLike = Any  # a tensor, or whatever NumPy makes an array of

# IDs come from a counter, since id() is recycled. Variables take negative ones.
next_id = itertools.count(1).__next__
# The ID of an operand that came as a NumPy array or a scalar. Whoever keeps its array must copy it.
BORROWED = 0


class Shaped(Protocol):
    """A tensor, an array, a placeholder or a Spec."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...


class Spec(tuple[Shape, np.dtype[Any]]):
    """A shape and a dtype, without values. It is no named tuple, so that it is a leaf of trees."""

    __slots__ = ()

    def __new__(cls, shape: Shape, dtype: np.dtype[Any]) -> Spec:
        return tuple.__new__(cls, (shape, dtype))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    @property
    def shape(self) -> Shape:
        return self[0]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self[1]

    def __repr__(self) -> str:
        return f"Spec(shape={self.shape}, dtype={self.dtype})"


class Tensor:
    """An n-dimensional array whose operations a tape can record. It behaves as a NumPy array does."""

    __slots__ = ("__weakref__", "_data", "_id", "_view")
    __array_priority__ = 1000
    __pandas_priority__ = 5000  # so that `frame * tensor` comes here

    _data: Any  # an ndarray, or a Placeholder
    _id: int
    _view: Any  # None, or how it was cut from another tensor: see views.py

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._data.dtype

    @property
    def ndim(self) -> int:
        return len(self._data.shape)

    @property
    def size(self) -> int:
        return math.prod(self._data.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    if TYPE_CHECKING:  # These need ops, and are installed by api/methods.py.

        def __init__(self, data: TensorLike, dtype: DTypeLike | None = None) -> None: ...
        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[Tensor]: ...
        def __bool__(self) -> bool: ...
        def __int__(self) -> int: ...
        def __index__(self) -> int: ...
        def __float__(self) -> float: ...
        def __setitem__(self, index: object, value: TensorLike) -> None: ...
        def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array: ...
        def __array_ufunc__(
            self, ufunc: np.ufunc, method: str, *inputs: object, **options: object
        ) -> Any: ...
        def __eq__(self, other: object) -> Tensor: ...  # type: ignore[override]
        def __ne__(self, other: object) -> Tensor: ...  # type: ignore[override]
        def numpy(self) -> Array: ...
        def item(self, *index: int) -> Any: ...
        def tolist(self) -> Any: ...
        def nonzero(self) -> tuple[Tensor, ...]: ...
        def _describe(self, opening: str, extra: str = "") -> str: ...
        def _update(self, function: Callable[..., Tensor], other: TensorLike) -> Tensor: ...
        def _unary(self) -> Tensor: ...
        def _binary(self, other: TensorLike, /) -> Tensor: ...
        def _method(self, *args: Any, **options: Any) -> Tensor: ...
        @property
        def _derived(self) -> Tensor: ...

        T = mT = real = imag = _derived
        __neg__ = __pos__ = __abs__ = __invert__ = conj = conjugate = _unary
        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = _binary
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _binary
        __and__ = __or__ = __xor__ = __rand__ = __ror__ = __rxor__ = __lshift__ = __rshift__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = __rmatmul__ = __getitem__ = dot = _binary
        astype = copy = reshape = transpose = swapaxes = squeeze = ravel = flatten = take = repeat = _method
        sum = prod = mean = var = std = max = min = any = all = argmax = argmin = cumsum = cumprod = _method
        clip = round = argsort = argpartition = searchsorted = diagonal = trace = _method


class WeakTensor(Tensor):
    """A Python number inside a trace. Like that number, it adopts its partner's dtype."""

    __slots__ = ()

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        weak = object.__new__(cls)
        weak._data, weak._id, weak._view = tensor._data, tensor._id, None
        return weak


class Placeholder:
    """What a traced, batched or placed tensor holds in place of an array."""

    shape: Shape
    dtype: np.dtype[Any]
    is_concrete = False  # whether ops can be computed on it as it is
    # See layout.py.
    in_c_order = False
    reshapes: tuple[tuple[weakref.ref[object], bool], ...] = ()

    def refusal(self, action: str) -> Exception:
        """The error for an action that needs the values."""
        raise NotImplementedError

    def arrays(self) -> list[Array]:
        """Those that lie behind it. A traced tensor has none."""
        return []


def arrays_in(data: object) -> list[Array]:
    return [data] if type(data) is np.ndarray else data.arrays() if isinstance(data, Placeholder) else []


def is_concrete(data: Array | Placeholder) -> bool:
    return isinstance(data, np.ndarray) or data.is_concrete


_new = object.__new__


def wrap(data: Array | Placeholder, tensor_id: int | None = None) -> Tensor:
    """A tensor over `data`, which is neither checked nor copied. The ID is fresh unless given."""
    tensor = _new(Tensor)
    tensor._data = data
    tensor._id = next_id() if tensor_id is None else tensor_id
    tensor._view = None
    return tensor


def wrap_all(arrays: list[Any]) -> list[Tensor]:
    """`wrap` for each, in place and without a call."""
    for position, data in enumerate(arrays):
        arrays[position] = tensor = _new(Tensor)
        tensor._data, tensor._id, tensor._view = data, next_id(), None
    return arrays
