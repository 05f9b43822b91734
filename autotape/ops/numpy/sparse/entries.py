"""A sparse matrix as values and a pattern, whatever its format: reading it, moving it, multiplying two."""

from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import holds_tensor, operand, peek, snapshot
from autotape.core.tensor import Array, Tensor, TensorLike, wrap
from autotape.errors import ArgumentError, UnsupportedError
from autotape.ops.numpy.elementwise import where
from autotape.ops.numpy.shapes import concatenate
from autotape.ops.numpy.sparse.pattern import Pattern, full_pattern, pattern_of
from autotape.ops.numpy.sparse.products import compressed
from autotape.sizes.shapes import static_int


class Entries(NamedTuple):
    data: Tensor
    pattern: Pattern


def is_sparse(value: object) -> bool:
    """SciPy's or ours."""
    return type(value) not in (Tensor, np.ndarray) and hasattr(type(value), "tocsr")


def is_sparse_product(frame: FrameType) -> bool:
    """Whether the frame is SciPy's `matrix @ other`. That defers only to what becomes a 0-d object array."""
    if not frame.f_globals.get("__name__", "").startswith("scipy.sparse."):
        return False
    while frame.f_code.co_name == "_matmul_dispatch" and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_name == "__matmul__"


def places(indices: TensorLike) -> Array:
    found = peek(indices, "Using it as the places of a sparse matrix")
    if found.dtype.kind not in "iu" and (found != np.floor(found)).any():
        raise ArgumentError("the indices of a sparse matrix must be whole numbers")
    return found.astype(np.int64, copy=False)


def _shape(shape: Sequence[int]) -> tuple[int, int]:
    if len(shape) != 2:
        raise UnsupportedError(f"at.sparse has matrices of two dimensions, not of shape {tuple(shape)}")
    return static_int(shape[0], "shape"), static_int(shape[1], "shape")


def entries_of(given: Any, shape: Sequence[int] | None, format: str) -> Entries:
    """From what SciPy's constructor of this format takes."""
    shape = None if shape is None else _shape(shape)
    if type(given) is tuple:
        return _from_parts(given, shape, format)
    if hasattr(given, "_entries"):
        found: Entries = given._entries()
    elif is_sparse(given):
        listed = given.tocoo(copy=False)
        found = Entries(wrap(listed.data.copy()), pattern_of(_shape(listed.shape), *listed.coords))
    elif isinstance(given, Tensor) or (isinstance(given, list) and holds_tensor(given)):
        dense = operand(given)  # all its elements are kept, since a zero has a slope too
        found = Entries(dense.flatten(), full_pattern(_shape(dense.shape)))
    else:
        size, dense = _shape((array := np.asarray(given)).shape), snapshot(array)
        found = Entries(dense[array.nonzero()], pattern_of(size, *array.nonzero()))
    if shape not in (None, found.pattern.shape):
        raise ArgumentError(f"the matrix has shape {found.pattern.shape}, and not {shape}")
    return found


def _from_parts(parts: tuple[Any, ...], shape: tuple[int, int] | None, format: str) -> Entries:
    if not any(isinstance(part, tuple | list) or np.ndim(part) for part in parts):
        return Entries(wrap(np.zeros(0)), pattern_of(_shape(parts), *np.zeros((2, 0), int)))
    data = parts[0] if type(parts[0]) is Tensor else snapshot(parts[0])
    if format == "dia":
        if shape is None:
            raise ArgumentError("a dia_array needs its shape")
        data, offsets = data.reshape(-1, data.shape[-1]), places(parts[1]).reshape(-1, 1)
        if len(offsets) != len(data):
            raise ArgumentError(f"there are {len(data)} diagonals, but {len(offsets)} offsets")
        steps = np.arange(min(data.shape[1], shape[1]))
        which, columns = np.nonzero((steps >= offsets) & (steps - offsets < shape[0]))
        return Entries(data[which, columns], pattern_of(shape, columns - offsets[which, 0], columns))
    if len(parts) == 3 and format != "coo":
        minor, starts = places(parts[1]), places(parts[2])
        major, order = np.repeat(np.arange(len(starts) - 1), np.diff(starts)), 1 if format == "csr" else -1
        rows, columns = (major, minor)[::order]
        shape = shape or _shape((len(starts) - 1, minor.max(initial=-1) + 1)[::order])
        if len(starts) != shape[::order][0] + 1:
            raise ArgumentError(f"indptr has {len(starts)} elements, which does not fit shape {shape}")
    else:
        rows, columns = map(places, parts[1])
    if data.ndim != 1 or not data.shape == rows.shape == columns.shape:
        raise ArgumentError(
            f"the values, rows and columns of a sparse matrix must be vectors of one length, but have shapes "
            f"{data.shape}, {rows.shape} and {columns.shape}"
        )
    shape = shape or _shape((rows.max(initial=-1) + 1, columns.max(initial=-1) + 1))
    return Entries(data, pattern_of(shape, rows, columns))


def rearranged(move: Callable[..., Any], matrices: Sequence[Entries], is_matrix: bool) -> Entries | Tensor:
    """SciPy moves the numbers of the entries about, and the values follow. Its result may be dense."""
    from scipy import sparse

    parts, labelled, first = [compressed(*each) for each in matrices], [], 1
    for _, pattern in parts:
        labels = pattern.in_scipy(np.arange(first, first := first + pattern.size))
        labelled.append(sparse.csr_matrix(labels) if is_matrix else labels)
    data, moved = concatenate([data for data, _ in parts]), move(*labelled)
    if not is_sparse(moved):
        numbers = np.asarray(moved)
        return where(numbers > 0, data[numbers - 1], data.dtype.type(0)) if data.size else wrap(0 * numbers)
    listed = moved.tocoo()
    return Entries(data[listed.data - 1], pattern_of(_shape(listed.shape), *listed.coords))


def product_of(left: Entries, right: Entries) -> Entries:
    """Each entry of the first meets a row of the second."""
    (a, first), (b, second) = compressed(*left), compressed(*right)
    counts = np.diff(second.starts)[first.columns]
    i = np.repeat(np.arange(first.size), counts)
    j = np.arange(len(i)) + np.repeat(second.starts[first.columns] - (np.cumsum(counts) - counts), counts)
    pattern = pattern_of((first.shape[0], second.shape[1]), first.rows[i], second.columns[j])
    return Entries(*compressed(a[i] * b[j], pattern))
