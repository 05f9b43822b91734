"""Shapes, whose sizes may be numbers or symbolic."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from autotape.errors import ArgumentError, ArgumentTypeError, ReplicaError
from autotape.kernels import Shape

# The classes of such sizes, and of other stand-ins for a Python integer.
SIZE_TYPES: set[type] = set()
T = TypeVar("T")


class NotOneSizeError(ReplicaError):
    """Code needs one number where a size stands for several."""


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: SymbolicSize, other: Any) -> Any:
        if not isinstance(other, int | float | SymbolicSize):
            return NotImplemented
        return map_sizes(function, other, self) if reflected else map_sizes(function, self, other)

    return method


def _comparison(function: Callable[[Any, Any], bool]) -> Any:
    def method(self: SymbolicSize, other: Any) -> Any:
        verdict = _arithmetic(function)(self, other)
        return self.refuse() if isinstance(verdict, SymbolicSize) else verdict

    return method


class SymbolicSize:
    """It is no int, so that nothing can take one of its values for all of them."""

    __slots__ = ()
    __array_priority__ = 500
    upper_bound: int
    example: int  # one value that it takes

    def __init_subclass__(cls) -> None:
        SIZE_TYPES.add(cls)

    def apply(self, function: Callable[..., object], arguments: tuple[object, ...]) -> Any:
        """`function(*arguments)`, where sizes of this kind lie among the arguments, at any depth."""
        raise NotImplementedError

    def refusal(self) -> NotOneSizeError:
        raise NotImplementedError

    def refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise self.refusal()

    __index__ = __float__ = __array__ = refuse
    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv), _arithmetic(operator.floordiv, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __pow__ = _arithmetic(operator.pow)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> Any:
        return 0 - self


def symbolic_in(item: object) -> SymbolicSize | None:
    if type(item) is slice:
        item = item.start, item.stop, item.step
    if isinstance(item, tuple | list):
        found = [symbolic_in(part) for part in item if type(part) is not int]
        return next((size for size in found if size is not None), None)
    return item if isinstance(item, SymbolicSize) else None


def map_sizes(function: Callable[..., T], *arguments: object) -> T:
    """A function of sizes, for sizes that may be symbolic."""
    size = symbolic_in(arguments)
    return function(*arguments) if size is None else size.apply(function, arguments)


def upper_bound(size: int | SymbolicSize) -> int:
    return size.upper_bound if isinstance(size, SymbolicSize) else size


def static_int(value: Any, what: str) -> int:
    """A size or an axis, which may come as any kind of integer."""
    try:
        return value.__index__()
    except AttributeError:
        raise ArgumentTypeError(f"{what} must be an integer, but is {value!r}") from None


def static_size(value: Any, what: str) -> int:
    """Like `static_int`, for code that can also take a size that varies."""
    return value if isinstance(value, SymbolicSize) else static_int(value, what)  # type: ignore[return-value]


def static_shape(shape: Any) -> tuple[Any, ...]:
    sizes = shape if isinstance(shape, tuple | list) or getattr(shape, "ndim", None) else (shape,)
    return tuple(
        [
            size if type(size) is int or isinstance(size, SymbolicSize) else static_int(size, "a size")
            for size in sizes
        ]
    )


def broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """NumPy's, several times faster."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                listed = " ".join(map(str, shapes))
                raise ArgumentError(f"operands could not be broadcast together with shapes {listed}")
    return tuple(result)


def reduced_shape(shape: Shape, axis: tuple[int, ...], keepdims: bool) -> Shape:
    if keepdims:
        return tuple([1 if i in axis else size for i, size in enumerate(shape)])
    return tuple([size for i, size in enumerate(shape) if i not in axis])


@functools.lru_cache(maxsize=1024)
def stretched_axes(wide: Shape, narrow: Shape) -> Shape:
    extra = len(wide) - len(narrow)
    return (
        *range(extra),
        *[extra + i for i, size in enumerate(narrow) if size == 1 and wide[extra + i] != 1],
    )
