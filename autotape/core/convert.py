"""Ways in and out: from whatever users bring to plain tensors, and from tensors to arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autotape.core.dispatch import active, release, run
from autotape.core.interpreter import VariableLink
from autotape.core.placement import sized_constant
from autotape.core.primitives import ASTYPE, COUNT
from autotape.core.sharing import SHARED, private
from autotape.core.tensor import BORROWED, Array, Shape, Tensor, TensorLike, WeakTensor, wrap
from autotape.core.views import refreshed
from autotape.errors import ArgumentTypeError
from autotape.sizes.shapes import SIZE_TYPES, SymbolicSize
from autotape.sizes.symbolic import Size, is_size, symbol

PYTHON_NUMBERS = (float, int, bool, complex)
_WEAK = frozenset([*PYTHON_NUMBERS, WeakTensor])
_USUAL_DTYPES = frozenset(map(np.dtype, ("float64", "float32", "int64", "int32", "bool")))


def operand(value: TensorLike) -> Tensor:
    """`value` as a plain, up-to-date Tensor. An array is borrowed, not copied."""
    if type(value) is Tensor:
        return value if value._view is None else refreshed(value)
    if isinstance(value, Tensor):
        return active().nearest(VariableLink).read(value) if value._id < 0 else wrap(value._data, value._id)
    if isinstance(value, list | tuple) and holds_tensor(value):
        return Tensor(value)
    if isinstance(value, SymbolicSize):
        return cast(value, np.result_type(number_like(value)))
    array = to_array(value)
    return wrap(array if array.ndim else array.copy(), BORROWED)


def owned(value: TensorLike) -> Tensor:
    """Like `operand`, for those who keep the array: a borrowed one is copied."""
    tensor = operand(value)
    return wrap(tensor._data.copy("K")) if tensor._id == BORROWED else tensor


def snapshot(value: TensorLike) -> Tensor:
    """The value as it is now, under the same ID, safe from later writes."""
    tensor = value if type(value) is Tensor and value._view is None and value._id else owned(value)
    return wrap(private(tensor._data) if SHARED else tensor._data, tensor._id)


def holds_tensor(nested: Sequence[object]) -> bool:
    return _holds(lambda kind: issubclass(kind, Tensor), nested)


def _is_masked(kind: type) -> bool:
    return hasattr(kind, "filled") and hasattr(kind, "mask")  # importing np.ma is slow


def _holds(wanted: Callable[[type], bool], nested: Sequence[object]) -> bool:
    kinds = set(map(type, nested))
    if any(map(wanted, kinds)):
        return True
    if not any(issubclass(kind, list | tuple) for kind in kinds):
        return False
    return any(_holds(wanted, item) for item in nested if isinstance(item, list | tuple))


def is_array_like(value: object) -> bool:
    """Whether a leaf of a tree is an array of some kind, as opposed to a Python number or object."""
    return hasattr(value, "__array__") and not isinstance(value, type | str | bytes)


def has_own_rules(value: object) -> bool:
    """Whether it is an array whose methods and operators are not NumPy's, as a pandas object is."""
    return type(value) is np.matrix or (
        type(value).__module__.partition(".")[0] in ("pandas", "polars", "xarray") and is_array_like(value)
    )


def to_array(value: TensorLike, dtype: DTypeLike | None = None) -> Array:
    """A numeric, aligned ndarray in native byte order, which shares memory with `value` if it can."""
    if type(value) is np.ndarray and dtype is None and value.dtype in _USUAL_DTYPES and value.flags.aligned:
        return value
    if _holds(_is_masked, [value]):
        raise ArgumentTypeError(
            "a masked array cannot be a tensor, since its mask would be lost. "
            "Pass array.filled(value), and apply the mask with at.where."
        )
    if hasattr(type(value), "toarray"):
        raise ArgumentTypeError("a sparse matrix cannot be a tensor. Pass matrix.toarray().")
    array = np.asarray(value)
    if array.dtype.kind == "O" and hasattr(value, "iloc"):
        array = _from_mixed_columns(value, array)
    elif array.dtype.kind == "O" and dtype is not None and all(type(x) is int for x in array.flat):
        array = array.astype(dtype)  # integers beyond 64 bits
    check_numeric(array.dtype, f"this {type(value).__name__}")
    if dtype is not None:
        dtype = check_numeric(np.dtype(dtype), "the requested dtype")
        # NumPy checks the range of Python integers, though not of an array's.
        array = np.asarray(array if is_array_like(value) else value, dtype)
    return np.require(array, array.dtype.newbyteorder("="), "A")


def check_numeric(dtype: np.dtype[Any], what: str) -> np.dtype[Any]:
    if dtype.kind not in "biufc":
        kind = {"O": "object", "U": "string", "S": "string", "T": "string"}.get(dtype.kind, "non-numeric")
        raise ArgumentTypeError(
            f"tensors hold numbers or booleans, but {what} gives an array of {kind} dtype ({dtype}). "
            "Convert the values to numbers first."
        )
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _from_mixed_columns(table: Any, objects: Array) -> Array:
    """pandas gives objects for booleans beside numbers, and for its nullable dtypes."""
    dtypes = list(table.dtypes) if table.ndim == 2 else [table.dtype]
    dtypes = [getattr(dtype, "numpy_dtype", dtype) for dtype in dtypes]
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "biufc" for dtype in dtypes):
        return objects
    if table.isna().to_numpy().any():
        return np.asarray(table.astype(np.result_type(*dtypes, 0.0)))
    return objects.astype(np.result_type(*dtypes))


def promote(values: Sequence[TensorLike]) -> tuple[Tensor, ...]:
    """The operands of an elementwise op, with each Python number in the dtype of its partners."""
    items = [
        value if type(value) in _WEAK or type(value) in SIZE_TYPES else operand(value) for value in values
    ]
    if all(type(item) is Tensor for item in items):
        return tuple(items)
    dtype = np.result_type(*[x.dtype if type(x) is Tensor else number_like(x) for x in items])
    return tuple([x if type(x) is Tensor else cast(x, dtype) for x in items])


def number_like(weak: TensorLike) -> complex:
    """A Python number that promotes as this one, or this WeakTensor, does."""
    if type(weak) in PYTHON_NUMBERS:
        return weak
    if type(weak) is WeakTensor:
        return weak.dtype.type(0).item()
    return weak.example if isinstance(weak, SymbolicSize) else int(weak)


def cast(value: TensorLike, dtype: np.dtype[Any]) -> Tensor:
    """`value` as an operand of `dtype`, which may be `value` itself."""
    if type(value) in PYTHON_NUMBERS:
        return wrap(np.array(value, dtype), BORROWED)
    if type(value) is Size:
        return counted(value, (), dtype)
    if isinstance(value, SymbolicSize):
        return sized_constant(lambda number: np.array(number, dtype), value)
    tensor = operand(value)
    if tensor._data.dtype == dtype:
        return tensor
    return run(ASTYPE, (tensor,), {"dtype": dtype})


def fits_a_word(size: Size) -> bool:
    return size.function is symbol or not size.is_whole or -(2**62) < size < 2**62


def counted(start: Any, shape: Shape, dtype: np.dtype[Any]) -> Tensor:
    """The numbers from `start` on, where that or the shape has a Size."""
    if dtype.kind in "iu" and dtype.itemsize < 8 and not shape and not 0 <= start <= np.iinfo(dtype).max:
        start = np.array(start, dtype).item()  # NumPy raises if it does not fit
    if is_size(start) and not fits_a_word(start):
        start = start.number()
    wide = np.dtype(np.int64 if type(number_like(start)) is int else float)
    return cast(run(COUNT, (), {"start": start, "shape": shape, "dtype": wide}), dtype)


def peek(value: TensorLike, action: str) -> Array:
    """The array, for a use through which no gradient could flow, such as a branch."""
    data = operand(value)._data
    if type(data) is not np.ndarray:
        raise data.refusal(action)
    return data


def values(value: TensorLike, action: str, on_purpose: bool) -> Array:
    """The array, for a use that loses the gradient. Unless that is on purpose, a recording tape objects."""
    tensor = operand(value)
    array = peek(tensor, action)
    release(tensor, action, on_purpose)
    return array
