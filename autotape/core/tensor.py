"""The Tensor: an array that nothing writes into, and an ID by which tapes know it.

Its methods look their functions up late, so that the ops can import this module.
"""

from __future__ import annotations

import itertools
import math
import sys
import weakref
from collections.abc import Callable, Iterator
from operator import index as _integer
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from autotape.core.registry import FUNCTIONS, Shape
from autotape.core.sizes import Rows
from autotape.errors import ArgumentError, ArgumentTypeError, is_internal

Array = NDArray[Any]
Axis = int | tuple[int, ...] | None
TensorLike = Any  # a tensor, or whatever NumPy makes an array of

# IDs come from a counter, since id() is recycled. Variables take negative ones.
next_id = itertools.count(1).__next__
# The ID of an operand that came as a NumPy array or a scalar. Whoever keeps its array must copy it.
BORROWED = 0
# The editions of the array API standard that the package answers to, oldest first.
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

_functions: dict[str, Callable[..., Tensor]] = FUNCTIONS
# Filled by the modules above this one: "values", "ufunc", "array_function" and the like.
HOOKS: dict[str, Callable[..., Any]] = {}
# The parallel tensors that users have called len() on, whose result has lost track of the replicas.
MEASURED: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def _operator(name: str) -> Callable[[Tensor, TensorLike], Tensor]:
    return lambda self, other: _functions[name](self, other)


def _reflected(name: str) -> Callable[[Tensor, TensorLike], Tensor]:
    return lambda self, other: _functions[name](other, self)


def _in_place(name: str) -> Callable[[Tensor, TensorLike], Tensor]:
    return lambda self, other: self._update(_functions[name], other)


def _forwarding(name: str) -> Callable[..., Tensor]:
    """A method that takes the same further arguments as the function of its name."""

    def method(self: Tensor, *args: Any, **options: Any) -> Tensor:
        return _functions[name](self, *args, **options)

    method.__name__, method.__doc__ = name, f"`at.{name}` of this tensor."
    return method


class Tensor:
    """An n-dimensional array whose operations a tape can record. It behaves as a NumPy array does."""

    __slots__ = ("__weakref__", "_data", "_id", "_view")
    __array_priority__ = 1000
    __pandas_priority__ = 5000  # so that `frame * tensor` comes here

    _data: Any  # an ndarray, or a Placeholder
    _id: int
    _view: Any  # None, or how it was cut from another tensor: see views.py

    def __init__(self, data: TensorLike, dtype: DTypeLike | None = None) -> None:
        made = _functions["array"](data, dtype)
        self._data, self._id, self._view = made._data, made._id, None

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

    @property
    def T(self) -> Tensor:
        return _functions["transpose"](self)

    @property
    def mT(self) -> Tensor:
        return _functions["swapaxes"](self, -1, -2)

    @property
    def real(self) -> Tensor:
        return _functions["real"](self)

    @property
    def imag(self) -> Tensor:
        return _functions["imag"](self)

    # Ways out of the tape

    def numpy(self) -> Array:
        """A writable copy of the values. No gradient flows through it."""
        return np.array(HOOKS["values"](self, ".numpy()", True), order="C")

    def item(self, *index: Any) -> Any:
        """One value as a Python number. No gradient flows through it."""
        return HOOKS["values"](self, ".item()", True).item(*index)

    def tolist(self) -> Any:
        """The values as nested lists. No gradient flows through them."""
        return HOOKS["values"](self, ".tolist()", True).tolist()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        view = HOOKS["values"](self, "Converting it to a NumPy array", False).view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def __float__(self) -> float:
        return float(HOOKS["number"](self))

    def __complex__(self) -> complex:
        return complex(HOOKS["number"](self))

    def __int__(self) -> int:
        return int(HOOKS["peek"](self, "int()"))

    def __index__(self) -> int:
        return HOOKS["peek"](self, "Using it as a Python integer").__index__()

    def __bool__(self) -> bool:
        return bool(HOOKS["peek"](self, "A Python `if`, `while` or bool()"))

    def __format__(self, spec: str) -> str:
        data = HOOKS["shown"](self)
        return format(data, spec) if spec and isinstance(data, np.ndarray) else str(data)

    def __str__(self) -> str:
        return str(HOOKS["shown"](self))

    def __repr__(self) -> str:
        return self._describe("Tensor(")

    def _describe(self, opening: str, extra: str = "") -> str:
        data = HOOKS["shown"](self)
        if not isinstance(data, np.ndarray):
            return f"{opening}{data}{extra})"
        shape = "" if 0 < data.size <= np.get_printoptions()["threshold"] else f", shape={data.shape}"
        values = np.array2string(data, separator=", ", prefix=opening)
        return f"{opening}{values}{shape}, dtype={data.dtype}{extra})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (HOOKS["values"](self, "Pickling it", False),)

    def __copy__(self) -> Tensor:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.copy()

    # NumPy's protocols

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return HOOKS["ufunc"](ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return HOOKS["array_function"](function, args, kwargs)

    # The array API standard

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ArgumentError(f"api_version must be one of {', '.join(API_VERSIONS)}, not {api_version!r}")
        return sys.modules["autotape"]

    @property
    def device(self) -> str:
        return "cpu"

    def to_device(self, device: Any, /, *, stream: Any = None) -> Self:
        """This tensor, which is on the CPU already."""
        if device != "cpu" or stream is not None:
            raise ArgumentError(f"tensors live on 'cpu', which has no streams, but got {device=}, {stream=}")
        return self

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        return HOOKS["dlpack"](self, copy, stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # DLPack's code for the CPU, and its index

    # Indexing and writing

    def __len__(self) -> int:
        if not self._data.shape:
            raise ArgumentTypeError("len() of a 0-d tensor")
        size = self._data.shape[0]
        if type(size) is Rows and not is_internal(sys._getframe(1)):
            MEASURED[id(self)] = self
        return size

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: TensorLike) -> bool:
        return bool((self == value).any())

    def __getitem__(self, index: Any) -> Tensor:
        return HOOKS["getitem"](self, index)

    def __setitem__(self, index: Any, value: TensorLike) -> None:
        HOOKS["overwrite"](self, HOOKS["with_item"](self, index, value))

    def _update(self, function: Callable[..., Tensor], other: TensorLike) -> Tensor:
        result = function(self, other)
        if not self._data.shape:
            return result  # a 0-d tensor rebinds, as a NumPy scalar does
        HOOKS["overwrite"](self, result)
        return self

    def fill(self, value: TensorLike) -> None:
        self[...] = value

    def sort(self, axis: int = -1, *args: Any, **options: Any) -> None:
        """Sort in place."""
        self[...] = _functions["sort"](self, _integer(axis), *args, **options)

    def partition(self, kth: Any, axis: int = -1, *args: Any, **options: Any) -> None:
        """Partition in place."""
        self[...] = _functions["partition"](self, kth, _integer(axis), *args, **options)

    # Operators

    __add__, __radd__, __iadd__ = _operator("add"), _reflected("add"), _in_place("add")
    __sub__, __rsub__, __isub__ = _operator("subtract"), _reflected("subtract"), _in_place("subtract")
    __imul__ = _in_place("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operator("divide"), _reflected("divide"), _in_place("divide")
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _reflected("floor_divide")
    __ifloordiv__ = _in_place("floor_divide")
    __mod__, __rmod__, __imod__ = _operator("remainder"), _reflected("remainder"), _in_place("remainder")
    __divmod__, __rdivmod__ = _operator("divmod"), _reflected("divmod")
    __rpow__, __ipow__ = _reflected("power"), _in_place("power")
    __matmul__, __rmatmul__, __imatmul__ = _operator("matmul"), _reflected("matmul"), _in_place("matmul")
    __and__, __rand__ = _operator("bitwise_and"), _reflected("bitwise_and")
    __iand__ = _in_place("bitwise_and")
    __or__, __ror__, __ior__ = _operator("bitwise_or"), _reflected("bitwise_or"), _in_place("bitwise_or")
    __xor__, __rxor__ = _operator("bitwise_xor"), _reflected("bitwise_xor")
    __ixor__ = _in_place("bitwise_xor")
    __lshift__, __rlshift__ = _operator("left_shift"), _reflected("left_shift")
    __ilshift__ = _in_place("left_shift")
    __rshift__, __rrshift__ = _operator("right_shift"), _reflected("right_shift")
    __irshift__ = _in_place("right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __mul__(self, other: TensorLike) -> Tensor:
        return _functions["multiply"](self, other) if type(other) is not _MATRIX else _refuse_matrix()

    def __rmul__(self, other: TensorLike) -> Tensor:
        return _functions["multiply"](other, self) if type(other) is not _MATRIX else _refuse_matrix()

    def __pow__(self, exponent: TensorLike) -> Tensor:
        if type(exponent) in (int, float):  # NumPy's shortcuts
            floating = self._data.dtype.kind == "f"
            if exponent == 2 and (floating or type(exponent) is int):
                return _functions["square"](self)
            if exponent == 0.5 and floating:
                return _functions["sqrt"](self)
        return _functions["power"](self, exponent)

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        return NotImplemented if _is_not_numeric(other) else _functions["equal"](self, other)

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        return NotImplemented if _is_not_numeric(other) else _functions["not_equal"](self, other)

    __hash__ = object.__hash__

    def __neg__(self) -> Tensor:
        return _functions["negative"](self)

    def __pos__(self) -> Tensor:
        return _functions["positive"](self)

    def __abs__(self) -> Tensor:
        return _functions["absolute"](self)

    def __invert__(self) -> Tensor:
        return _functions["invert"](self)

    def __round__(self, ndigits: int | None = None) -> Any:
        return int(self.round()) if ndigits is None else self.round(ndigits)

    # NumPy's methods

    def astype(
        self,
        dtype: DTypeLike,
        order: str = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Tensor:
        if casting != "unsafe" and not np.can_cast(self.dtype, dtype, casting):
            raise ArgumentTypeError(f"cannot cast {self.dtype} to {np.dtype(dtype)} with {casting=}")
        return _functions["astype"](self, dtype, copy=copy)

    def copy(self, order: str = "C") -> Tensor:
        return _functions["copy"](self, order)

    def reshape(self, *shape: Any, order: str = "C") -> Tensor:
        return _functions["reshape"](self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Tensor:
        return _functions["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        return _functions["swapaxes"](self, axis1, axis2)

    def squeeze(self, axis: Axis = None) -> Tensor:
        return _functions["squeeze"](self, axis)

    def ravel(self, order: str = "C") -> Tensor:
        return _functions["ravel"](self, order)

    def flatten(self, order: str = "C") -> Tensor:
        return self.ravel(order).copy()

    def take(
        self, indices: TensorLike, axis: int | None = None, out: Any = None, mode: str = "raise"
    ) -> Tensor:
        return _functions["take"](self, indices, axis, out, mode)

    def argsort(self, axis: int | None = -1, kind: Any = None, **options: Any) -> Tensor:
        return _functions["argsort"](self, axis, kind, **options)

    def nonzero(self) -> tuple[Tensor, ...]:
        return tuple(_functions["nonzero"](self))

    def dot(self, other: TensorLike) -> Tensor:
        return _functions["dot"](self, other)

    def conj(self) -> Tensor:
        return _functions["conjugate"](self)

    conjugate = conj
    cumsum, cumprod, repeat = _forwarding("cumsum"), _forwarding("cumprod"), _forwarding("repeat")
    diagonal, trace = _forwarding("diagonal"), _forwarding("trace")
    searchsorted, argpartition = _forwarding("searchsorted"), _forwarding("argpartition")

    def clip(self, min: TensorLike = None, max: TensorLike = None, out: Any = None) -> Tensor:
        return _functions["clip"](self, min, max, out)

    def round(self, decimals: int = 0, out: Any = None) -> Tensor:
        return _functions["round"](self, decimals, out)

    def sum(
        self, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False, **options: Any
    ) -> Tensor:
        return _functions["sum"](self, axis, dtype, out, keepdims, **options)

    def prod(
        self, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False, **options: Any
    ) -> Tensor:
        return _functions["prod"](self, axis, dtype, out, keepdims, **options)

    def mean(
        self, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False, **options: Any
    ) -> Tensor:
        return _functions["mean"](self, axis, dtype, out, keepdims, **options)

    def var(
        self,
        axis: Axis = None,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        **options: Any,
    ) -> Tensor:
        return _functions["var"](self, axis, dtype, out, ddof, keepdims, **options)

    def std(
        self,
        axis: Axis = None,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        **options: Any,
    ) -> Tensor:
        return _functions["std"](self, axis, dtype, out, ddof, keepdims, **options)

    def max(self, axis: Axis = None, out: Any = None, keepdims: bool = False, **options: Any) -> Tensor:
        return _functions["max"](self, axis, out, keepdims, **options)

    def min(self, axis: Axis = None, out: Any = None, keepdims: bool = False, **options: Any) -> Tensor:
        return _functions["min"](self, axis, out, keepdims, **options)

    def any(self, axis: Axis = None, out: Any = None, keepdims: bool = False, **options: Any) -> Tensor:
        return _functions["any"](self, axis, out, keepdims, **options)

    def all(self, axis: Axis = None, out: Any = None, keepdims: bool = False, **options: Any) -> Tensor:
        return _functions["all"](self, axis, out, keepdims, **options)

    def argmax(self, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Tensor:
        return _functions["argmax"](self, axis, out, keepdims=keepdims)

    def argmin(self, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Tensor:
        return _functions["argmin"](self, axis, out, keepdims=keepdims)


_MATRIX = np.matrix


def _refuse_matrix() -> NoReturn:
    raise ArgumentTypeError(
        "* is the matrix product for an np.matrix, and the elementwise one for a tensor. Write @ for the "
        "first, or convert the matrix with np.asarray for the second."
    )


def _is_not_numeric(value: object) -> bool:
    return value is None or value is Ellipsis or isinstance(value, str | bytes)


class WeakTensor(Tensor):
    """A Python number inside a trace. Like that number, it adopts its partner's dtype."""

    __slots__ = ()

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        weak = object.__new__(cls)
        weak._data, weak._id, weak._view = tensor._data, tensor._id, None
        return weak

    def _update(self, function: Callable[..., Tensor], other: TensorLike) -> Tensor:
        return _as_python_does(function, None if function.__name__[:7] == "bitwise" else int)(self, other)

    @property
    def real(self) -> Tensor:
        return WeakTensor.of(super().real)

    def __round__(self, ndigits: int | None = None) -> Any:
        return super().__round__() if ndigits is None else WeakTensor.of(self.round(ndigits))

    def __invert__(self) -> Tensor:
        if self.dtype.kind == "b":
            raise ArgumentTypeError(
                "this is a Python bool in uncompiled code, where ~ gives -1 or -2. Use np.logical_not."
            )
        return WeakTensor.of(super().__invert__())


def _as_python_does(method: Callable[..., Tensor], counts: type | None) -> Callable[..., Any]:
    """Among Python numbers the result is one too. Booleans and integers first become `counts`."""

    def operator(*operands: Any) -> Any:
        if not all(type(x) in (WeakTensor, float, int, bool, complex) for x in operands):
            defers = (
                isinstance(other := operands[-1], Tensor)
                and other.__array_priority__ > Tensor.__array_priority__
            )
            return NotImplemented if defers else method(*operands)
        if counts is not None:
            operands = tuple(
                WeakTensor.of(x.astype(counts)) if type(x) is WeakTensor and x.dtype.kind in "bi" else x
                for x in operands
            )
        result: Any = method(*operands)
        return tuple(map(WeakTensor.of, result)) if type(result) is tuple else WeakTensor.of(result)

    return operator


_ARITHMETIC = "add sub mul truediv floordiv mod divmod lshift rshift"
for _names, _counts in (
    ([f"{side}{name}" for name in _ARITHMETIC.split() for side in ("", "r")] + ["neg", "pos", "abs"], int),
    (["pow", "rpow"], float),  # a power of integers may be a fraction, or too large for them
    (["and", "rand", "or", "ror", "xor", "rxor", "lt", "le", "gt", "ge", "eq", "ne"], None),
):
    for _name in _names:
        setattr(WeakTensor, f"__{_name}__", _as_python_does(getattr(Tensor, f"__{_name}__"), _counts))


class Placeholder:
    """What a traced, batched or parallel tensor holds in place of an array."""

    shape: Shape
    dtype: np.dtype[Any]
    # See layout.py.
    in_c_order = False
    reshapes: tuple[tuple[weakref.ref[Any], bool], ...] = ()

    def refusal(self, action: str) -> Exception:
        """The error for an action that needs the values."""
        raise NotImplementedError

    def compute(self, op: Any, inputs: Any, attributes: Any) -> Any:
        """The result of an op that reaches the end of the chain with this among its inputs."""
        raise self.refusal(f"Computing {op.name}")


_new = object.__new__


def wrap(data: Any, tensor_id: int | None = None) -> Tensor:
    """A tensor over `data`, which is neither checked nor copied. The ID is fresh unless given."""
    tensor = _new(Tensor)
    tensor._data = data
    tensor._id = next_id() if tensor_id is None else tensor_id
    tensor._view = None
    return tensor
