"""Installs Tensor's methods. They need ops, which in turn need the Tensor."""

import dis
import functools
import operator
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from autotape.api import numpy_dispatch
from autotape.core.convert import PYTHON_NUMBERS, operand, peek, values
from autotape.core.dispatch import active
from autotape.core.placement import MEASURED, PlacedSize
from autotape.core.tensor import Array, Tensor, TensorLike, WeakTensor
from autotape.core.variable import Variable
from autotape.core.views import overwrite
from autotape.errors import ArgumentError, ArgumentTypeError, is_users_call
from autotape.ops.numpy import (
    arranging,
    cumulative,
    indexing,
    logic,
    matrices,
    products,
    reductions,
    searching,
    shapes,
    sorting,
)
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.creation import array
from autotape.ops.numpy.dtypes import to_dlpack
from autotape.ops.numpy.flat import FlatView
from autotape.ops.numpy.sparse.arrays import as_sparse
from autotape.ops.numpy.sparse.entries import is_sparse, is_sparse_product

# The editions of the array API standard that the package answers to, oldest first.
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
Method = Callable[..., Any]
F = TypeVar("F", bound=Method)


def _install(kind: type[Tensor], **members: Method | property) -> None:
    for name, member in members.items():
        if getattr(member, "__module__", None) == __name__:  # pickle finds a bound method by its name
            member.__name__, member.__qualname__ = name, f"Tensor.{name}"  # type: ignore[union-attr]
        setattr(kind, name, member)


def _method(name: str) -> Callable[[F], F]:
    def install(function: F) -> F:
        _install(Tensor, **{name: function})
        return function

    return install


@_method("__init__")
def _initialise(self: Tensor, data: TensorLike, dtype: DTypeLike | None = None) -> None:
    made = array(data, dtype)
    self._data, self._id, self._view = made._data, made._id, None


# Ways out of the tape


@_method("numpy")
def _numpy(self: Tensor) -> Array:
    """A writable copy of the values. No gradient flows through it."""
    return np.array(values(self, ".numpy()", True), order="C")


@_method("item")
def _item(self: Tensor, *index: int) -> complex:
    """One value as a Python number. No gradient flows through it."""
    return values(self, ".item()", True).item(*index)


@_method("tolist")
def _tolist(self: Tensor) -> object:
    """The values as nested lists. No gradient flows through them."""
    return values(self, ".tolist()", True).tolist()


@_method("__array__")
def _as_array(self: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
    if is_sparse_product(sys._getframe(1)):
        return np.empty((), object)
    view = values(self, "Converting it to a NumPy array", False).view()
    view.flags.writeable = False
    return np.array(view, dtype, copy=copy)


def _number(tensor: Tensor) -> Any:
    if tensor.size != 1:
        raise ArgumentTypeError(f"a tensor of shape {tensor.shape} is not one number")
    # `"%f" % tensor` also asks for a float, and formatting must always work.
    formatting = bool(active().records) and _is_percent_operation(sys._getframe(2))
    return values(tensor, "Converting it to a Python number", formatting).item()


def _is_percent_operation(frame: Any) -> bool:
    operation, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return dis.opname[operation] == "BINARY_OP" and bytes([operation, argument]) in _PERCENT_CODE


_PERCENT_CODE = compile("a % b; a %= b", "<formatting>", "exec").co_code


def _shown(tensor: Tensor) -> Any:
    return (tensor if tensor._id < 0 else operand(tensor))._data


@_method("__format__")
def _format(self: Tensor, spec: str) -> str:
    data = _shown(self)
    return format(data, spec) if spec and isinstance(data, np.ndarray) else str(data)


@_method("_describe")
def _describe(self: Tensor, opening: str, extra: str = "") -> str:
    data = _shown(self)
    if not isinstance(data, np.ndarray):
        return f"{opening}{data}{extra})"
    shape = "" if 0 < data.size <= np.get_printoptions()["threshold"] else f", shape={data.shape}"
    shown = np.array2string(data, separator=", ", prefix=opening)
    return f"{opening}{shown}{shape}, dtype={data.dtype}{extra})"


_install(
    Tensor,
    __float__=lambda self: float(_number(self)),
    __complex__=lambda self: complex(_number(self)),
    __int__=lambda self: int(peek(self, "int()")),
    __index__=lambda self: peek(self, "Using it as a Python integer").__index__(),
    __bool__=lambda self: bool(peek(self, "A Python `if`, `while` or bool()")),
    __str__=lambda self: str(_shown(self)),
    __repr__=lambda self: self._describe("Tensor("),
    __reduce__=lambda self: (Tensor, (values(self, "Pickling it", False),)),
    __copy__=lambda self: self.copy(),
    __deepcopy__=lambda self, memo: self.copy(),
)

# NumPy's protocols, and the array API standard


@_method("__array_namespace__")
def _namespace(self: Tensor, /, *, api_version: str | None = None) -> ModuleType:
    if api_version is not None and api_version not in API_VERSIONS:
        raise ArgumentError(f"api_version must be one of {', '.join(API_VERSIONS)}, not {api_version!r}")
    return sys.modules["autotape"]


@_method("to_device")
def _to_device(self: Tensor, device: str, /, *, stream: None = None) -> Tensor:
    """This tensor, which is on the CPU already."""
    if device != "cpu" or stream is not None:
        raise ArgumentError(f"tensors live on 'cpu', which has no streams, but got {device=}, {stream=}")
    return self


_install(
    Tensor,
    __array_ufunc__=numpy_dispatch.array_ufunc,
    __array_function__=numpy_dispatch.array_function,
    __dlpack__=to_dlpack,
    __dlpack_device__=lambda self: (1, 0),  # DLPack's code for the CPU, and its index
    device=property(lambda self: "cpu"),
)

# Indexing and writing


@_method("__len__")
def _length(self: Tensor) -> int:
    if not self._data.shape:
        raise ArgumentTypeError("len() of a 0-d tensor")
    size = self._data.shape[0]
    if type(size) is PlacedSize and is_users_call(sys._getframe(1)):
        MEASURED[id(self)] = self
    return size


@_method("_update")
def _update(self: Tensor, function: Callable[..., Tensor], other: TensorLike) -> Tensor:
    result = function(self, other)
    if not self._data.shape:
        return result  # a 0-d tensor rebinds, as a NumPy scalar does
    overwrite(self, result)
    return self


@_method("sort")
def _sort(self: Tensor, axis: int = -1, *args: Any, **options: Any) -> None:
    """Sort in place."""
    self[...] = sorting.sort(self, operator.index(axis), *args, **options)


@_method("partition")
def _partition(self: Tensor, kth: Any, axis: int = -1, *args: Any, **options: Any) -> None:
    """Partition in place."""
    self[...] = sorting.partition(self, kth, operator.index(axis), *args, **options)


_install(
    Tensor,
    __iter__=lambda self: (self[i] for i in range(len(self))),
    __contains__=lambda self, value: bool((self == value).any()),
    __getitem__=indexing.getitem,
    __setitem__=indexing.setitem,
    fill=lambda self, value: self.__setitem__(..., value),
)

# Operators

_ARITHMETIC: dict[str, Method] = {
    "add": ew.add,
    "sub": ew.subtract,
    "mul": ew.multiply,
    "truediv": ew.divide,
    "floordiv": ew.floor_divide,
    "mod": ew.remainder,
    "divmod": ew.divmod,
    "lshift": logic.left_shift,
    "rshift": logic.right_shift,
}
_BITWISE: dict[str, Method] = {"and": logic.bitwise_and, "or": logic.bitwise_or, "xor": logic.bitwise_xor}


def _install_operator(name: str, function: Method) -> None:
    forms = {"": function, "r": lambda self, other: function(other, self)}
    if name != "divmod":
        forms["i"] = lambda self, other: self._update(function, other)
    _install(Tensor, **{f"__{side}{name}__": form for side, form in forms.items()})


for _name, _function in (_ARITHMETIC | _BITWISE).items():
    _install_operator(_name, _function)
_install_operator("pow", ew.power)
_install_operator("matmul", products.matmul)


def _refuse_matrix() -> NoReturn:
    raise ArgumentTypeError(
        "* is the matrix product for an np.matrix, and the elementwise one for a tensor. Write @ for the "
        "first, or convert the matrix with np.asarray for the second."
    )


@_method("__pow__")
def _power(self: Tensor, exponent: TensorLike) -> Tensor:
    if type(exponent) in (int, float):  # NumPy's shortcuts
        floating = self._data.dtype.kind == "f"
        if exponent == 2 and (floating or type(exponent) is int):
            return ew.square(self)
        if exponent == 0.5 and floating:
            return ew.sqrt(self)
    return ew.power(self, exponent)


def _is_not_numeric(value: object) -> bool:
    return value is None or value is Ellipsis or isinstance(value, str | bytes)


_MATRIX, _multiply = np.matrix, ew.multiply
_DENSE = frozenset([Tensor, Variable, WeakTensor, np.ndarray, *PYTHON_NUMBERS])


def _times_other(self: Tensor, other: Any) -> Any:
    if type(other) is _MATRIX:
        _refuse_matrix()
    return as_sparse(other).__rmul__(self) if is_sparse(other) else _multiply(self, other)


_install(
    Tensor,
    __mul__=lambda self, other: (
        _multiply(self, other) if type(other) in _DENSE else _times_other(self, other)
    ),
    __rmul__=lambda self, other: _multiply(other, self) if type(other) is not _MATRIX else _refuse_matrix(),
    __eq__=lambda self, other: NotImplemented if _is_not_numeric(other) else logic.equal(self, other),
    __ne__=lambda self, other: NotImplemented if _is_not_numeric(other) else logic.not_equal(self, other),
    __lt__=logic.less,
    __le__=logic.less_equal,
    __gt__=logic.greater,
    __ge__=logic.greater_equal,
    __neg__=ew.negative,
    __pos__=ew.positive,
    __abs__=ew.absolute,
    __invert__=logic.invert,
    __round__=lambda self, ndigits=None: int(self.round()) if ndigits is None else self.round(ndigits),
)

# NumPy's methods


@_method("astype")
def _astype(
    self: Tensor,
    dtype: DTypeLike,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Tensor:
    if casting != "unsafe" and not np.can_cast(self.dtype, dtype, casting):
        raise ArgumentTypeError(f"cannot cast {self.dtype} to {np.dtype(dtype)} with {casting=}")
    return ew.astype(self, dtype, copy=copy)


def _set_part(part: Callable[[Tensor], Tensor], self: Tensor, value: TensorLike) -> None:
    if self.dtype.kind != "c" and part is ew.imag:
        raise ArgumentTypeError(f"a tensor of {self.dtype} has no imaginary part to set")
    whole = self[...] if self.ndim else self[None].copy()
    part(whole)[...] = value
    if not self.ndim:
        self[...] = whole[0]


_install(
    Tensor,
    T=property(shapes.transpose),
    mT=property(lambda self: shapes.swapaxes(self, -1, -2)),
    real=property(ew.real, functools.partial(_set_part, ew.real)),
    imag=property(ew.imag, functools.partial(_set_part, ew.imag)),
    conj=lambda self: ew.conjugate(self),
    conjugate=lambda self: ew.conjugate(self),
    flat=property(FlatView),
    clip=lambda self, min=None, max=None, out=None: ew.clip(self, min, max, out),
    round=lambda self, decimals=0, out=None: ew.round(self, decimals, out),
    swapaxes=lambda self, axis1, axis2: shapes.swapaxes(self, axis1, axis2),
    squeeze=lambda self, axis=None: shapes.squeeze(self, axis),
    ravel=lambda self, order="C": shapes.ravel(self, order),
    take=lambda self, indices, axis=None, out=None, mode="raise": indexing.take(
        self, indices, axis, out, mode
    ),
    nonzero=lambda self: indexing.nonzero(self),
    dot=lambda self, other: products.dot(self, other),
    argsort=lambda self, axis=-1, kind=None, **options: sorting.argsort(self, axis, kind, **options),
    copy=lambda self, order="C": ew.copy(self, order),
    flatten=lambda self, order="C": self.ravel(order).copy(),
    reshape=lambda self, *shape, order="C": shapes.reshape(
        self, shape[0] if len(shape) == 1 else shape, order
    ),
    transpose=lambda self, *axes: shapes.transpose(self, axes[0] if len(axes) == 1 else axes or None),
)


def _install_like(wrap: Callable[[Method], Method], *functions: Method) -> None:
    for function in functions:
        _method(function.__name__)(wrap(function)).__doc__ = f"`at.{function.__name__}` of this tensor."


_install_like(
    lambda f: lambda self, *args, **options: f(self, *args, **options),
    *(cumulative.cumsum, cumulative.cumprod, arranging.repeat, matrices.diagonal, matrices.trace),
    *(searching.searchsorted, sorting.argpartition),
)
_install_like(
    lambda f: (
        lambda self, axis=None, dtype=None, out=None, keepdims=False, **options: f(
            self, axis, dtype, out, keepdims, **options
        )
    ),
    *(reductions.sum, reductions.prod, reductions.mean),
)
_install_like(
    lambda f: (
        lambda self, axis=None, dtype=None, out=None, ddof=0, keepdims=False, **options: f(
            self, axis, dtype, out, ddof, keepdims, **options
        )
    ),
    *(reductions.var, reductions.std),
)
_install_like(
    lambda f: (
        lambda self, axis=None, out=None, keepdims=False, **options: f(self, axis, out, keepdims, **options)
    ),
    *(reductions.max, reductions.min, reductions.any, reductions.all),
)
_install_like(
    lambda f: lambda self, axis=None, out=None, *, keepdims=False: f(self, axis, out, keepdims=keepdims),
    *(reductions.argmax, reductions.argmin),
)

# Python numbers inside a trace


def _as_python_does(method: Method, counts: type | None) -> Method:
    """Among Python numbers the result is one too. Booleans and integers first become `counts`."""

    def operate(*operands: Any) -> Any:
        if not all(type(x) in (WeakTensor, *PYTHON_NUMBERS) for x in operands):
            other = operands[-1]
            defers = isinstance(other, Tensor) and other.__array_priority__ > Tensor.__array_priority__
            return NotImplemented if defers else method(*operands)
        if counts is not None:
            operands = tuple(
                WeakTensor.of(x.astype(counts)) if type(x) is WeakTensor and x.dtype.kind in "bi" else x
                for x in operands
            )
        result = method(*operands)
        return tuple(map(WeakTensor.of, result)) if type(result) is tuple else WeakTensor.of(result)

    return operate


def _update_number(self: WeakTensor, function: Method, other: TensorLike) -> Tensor:
    return _as_python_does(function, None if function in _BITWISE.values() else int)(self, other)


def _invert_number(self: WeakTensor) -> Tensor:
    return WeakTensor.of(logic.invert(self.astype(int)))


for _names, _counts in (
    ([*_ARITHMETIC, *[f"r{name}" for name in _ARITHMETIC], "neg", "pos", "abs"], int),
    (["pow", "rpow"], float),  # a power of integers may be a fraction, or too large for them
    ([*_BITWISE, *[f"r{name}" for name in _BITWISE], "lt", "le", "gt", "ge", "eq", "ne"], None),
):
    _install(WeakTensor, **{f"__{n}__": _as_python_does(vars(Tensor)[f"__{n}__"], _counts) for n in _names})
_install(
    WeakTensor,
    _update=_update_number,
    __invert__=_invert_number,
    __round__=lambda self, ndigits=None: (
        int(self.round()) if ndigits is None else WeakTensor.of(self.round(ndigits))
    ),
    real=property(lambda self: WeakTensor.of(ew.real(self))),
)
