"""Sparse arrays whose values are a tensor. They follow SciPy's classes of the same names."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike

from autotape.core.convert import cast, operand, peek, values
from autotape.core.tensor import Tensor, TensorLike, wrap
from autotape.core.tree import Record, register_holder, tree_map
from autotape.errors import ArgumentError, AutotapeError, UnsupportedError
from autotape.ops.numpy.checks import require
from autotape.ops.numpy.elementwise import astype
from autotape.ops.numpy.indexing import gather, scatter_add
from autotape.ops.numpy.shapes import as_tensor, broadcast_to, concatenate, moveaxis
from autotape.ops.numpy.sparse.dense_matrix import DenseMatrix
from autotape.ops.numpy.sparse.entries import Entries, entries_of, is_sparse, product_of, rearranged
from autotape.ops.numpy.sparse.pattern import Pattern, pattern_of
from autotape.ops.numpy.sparse.products import compressed, product


class _Lacking(AutotapeError, AttributeError):
    pass


@dataclass(eq=False, repr=False)
class SparseArray(Record):
    """A matrix with differentiable values, `data`, at fixed places. A value of zero keeps its place.

    Limit: it has two dimensions, and its elements cannot be assigned.
    """

    data: Tensor
    _pattern: Pattern
    _keeps_zeros: bool  # that SciPy would have dropped

    format: ClassVar[str]
    ndim: ClassVar[int] = 2
    _is_matrix: ClassVar[bool] = False  # as in SciPy's older classes, `*` is then the matrix product
    __array_ufunc__: ClassVar[None] = None  # so that an array on the left gives way

    def __init__(
        self,
        arg1: Any,
        shape: tuple[int, int] | None = None,
        dtype: DTypeLike | None = None,
        copy: bool = False,
    ) -> None:
        data, pattern = entries_of(arg1, shape, self.format)
        data = data if dtype is None else astype(data, dtype, copy=False)
        is_listed = isinstance(arg1, tuple) and len(arg1) == 3
        is_laid_out = is_listed or getattr(arg1, "format", None) == self.format != "dia"
        self.data, self._pattern = (data, pattern) if is_laid_out else _stored(data, pattern, self.format)
        self.data = self.data.copy() if copy else self.data  # as in SciPy, it may share the given values
        self._keeps_zeros = getattr(arg1, "_keeps_zeros", isinstance(arg1, Tensor | list))

    def __init_subclass__(cls) -> None:
        _CLASSES[cls.format, cls._is_matrix] = cls
        register_holder(cls, lambda x: (x.data, (x._pattern, x._keeps_zeros)), cls._in_tree)

    @classmethod
    def _holding(cls, data: Any, pattern: Pattern, keeps_zeros: bool = False) -> Self:
        made = object.__new__(cls)
        made.data, made._pattern, made._keeps_zeros = data, pattern, keeps_zeros
        return made

    @classmethod
    def _in_tree(cls, data: Any, rest: tuple[Pattern, bool]) -> Any:
        """NumPy in, NumPy out: an array of values gives SciPy's class."""
        if type(data) is not np.ndarray:
            return cls._holding(data, *rest)
        pattern = rest[0]
        return (
            pattern.in_scipy(data)
            if cls is _CLASSES["csr", False]
            else cls._holding(wrap(data), pattern).to_scipy()
        )

    @classmethod
    def _from_scipy(cls, matrix: Any) -> SparseArray:
        return cls(matrix)

    def _entries(self) -> Entries:
        if self.format != "dia":
            return Entries(as_tensor(self.data), self._pattern)
        places = self._pattern.diagonals[1], self._pattern.columns
        return Entries(gather(self.data, *map(wrap, places)), self._pattern)

    def _like(
        self, data: Tensor, pattern: Pattern, format: str | None = None, keeps_zeros: bool = False
    ) -> SparseArray:
        made = sparse_array(data, pattern, format or self.format, self._is_matrix)
        made._keeps_zeros = keeps_zeros or self._keeps_zeros
        return made

    def _dense(self, x: Tensor) -> Tensor | DenseMatrix:
        return DenseMatrix(x) if self._is_matrix and x.ndim else x

    def _check_layout(self, name: str) -> None:
        """For code that was written for SciPy, and is about to look at what is stored."""
        if self._keeps_zeros:
            message = (
                f"this reads .{name} of a sparse array that stores zeros, which SciPy would have dropped. "
                "Build it from the values, rows and columns that you want."
            )
            require(self._entries().data != 0, message=message, error=UnsupportedError)

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> SparseArray:
        data, pattern = self._entries()
        if self.format == "dia":
            return self._like(function(data), pattern)
        return self._holding(function(data), pattern, self._keeps_zeros)

    def _summed(self) -> SparseArray:
        """Without repeated places, as a function that is not linear needs it."""
        return self._like(*compressed(*self._entries()))

    @property
    def _result_format(self) -> str:
        return "csc" if self.format == "csc" else "csr"

    # Description

    @property
    def shape(self) -> tuple[int, int]:
        return self._pattern.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def nnz(self) -> int:
        """The number of stored values."""
        return self._pattern.size

    size = nnz

    def __repr__(self) -> str:
        return f"<autotape {type(self).__name__} of {self.dtype} with {self._pattern}>"

    def __bool__(self) -> NoReturn:
        raise ArgumentError("the truth of a sparse array is ambiguous")

    def __eq__(self, other: object) -> NoReturn:
        raise UnsupportedError("a comparison would change a sparse pattern. Compare .data or .toarray().")

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise UnsupportedError(
            "the elements of a sparse array cannot be assigned. Scale its rows, and add a diags_array."
        )

    def __getattr__(self, name: str) -> NoReturn:
        from scipy import sparse

        if not name.startswith("_") and hasattr(sparse.csr_matrix, name):
            raise _Lacking(f"at.sparse's arrays lack .{name}. Use .toarray(), or build another from .data.")
        raise AttributeError(name)

    # Conversion

    def asformat(self, format: str | None, copy: bool = False) -> SparseArray:
        """In the format "coo", "csr", "csc" or "dia"."""
        if format not in (None, self.format):
            return self._like(*self._entries(), format).copy()
        return self.copy() if copy else self

    def tocoo(self, copy: bool = False) -> SparseArray:
        return self.asformat("coo", copy)

    def tocsr(self, copy: bool = False) -> SparseArray:
        return self.asformat("csr", copy)

    def tocsc(self, copy: bool = False) -> SparseArray:
        return self.asformat("csc", copy)

    def todia(self, copy: bool = False) -> SparseArray:
        return self.asformat("dia", copy)

    def toarray(self) -> Tensor:
        """As a dense tensor."""
        data, pattern = self._entries()
        return scatter_add(data, wrap(pattern.keys), shape=(math.prod(self.shape),)).reshape(self.shape)

    def todense(self) -> Tensor | DenseMatrix:
        return self._dense(self.toarray())

    def to_scipy(self) -> Any:
        """A copy in SciPy's class of the same name. No gradient flows through it."""
        from scipy import sparse

        data, pattern = self._entries()
        places = pattern.rows.copy(), pattern.columns.copy()
        made = sparse.coo_array((values(data, ".to_scipy()", True).copy(), places), self.shape)
        return getattr(sparse, f"{self.format}_{'matrix' if self._is_matrix else 'array'}")(made)

    def copy(self) -> SparseArray:
        return self._holding(operand(self.data).copy(), self._pattern, self._keeps_zeros)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> SparseArray:
        return self._summed()._mapped(lambda data: astype(data, dtype))

    # Structure

    def transpose(self, axes: None = None, copy: bool = False) -> SparseArray:
        if axes not in (None, (1, 0)):
            raise ArgumentError(f"a sparse array can only exchange its two axes, not take {axes=}")
        data, pattern = self._entries()
        return self._like(data, pattern.transposed, {"csr": "csc", "csc": "csr"}.get(self.format))

    @property
    def T(self) -> SparseArray:
        return self.transpose()

    def __getitem__(self, index: Any) -> SparseArray | Tensor | DenseMatrix:
        known = tree_map(lambda x: peek(x, "Indexing a sparse array") if isinstance(x, Tensor) else x, index)
        found = rearranged(lambda labels: labels[known], [self._entries()], self._is_matrix)
        return self._dense(found) if isinstance(found, Tensor) else self._like(*found, self._result_format)

    def diagonal(self, k: int = 0) -> Tensor:
        data, pattern = self._entries()
        (chosen,) = np.nonzero(pattern.columns - pattern.rows == k)
        length = max(min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0)), 0)
        return scatter_add(data[chosen], wrap(pattern.rows[chosen] + min(k, 0)), shape=(length,))

    def trace(self, offset: int = 0) -> Tensor:
        return self.diagonal(offset).sum()

    def sum(
        self, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
    ) -> Tensor | DenseMatrix:
        if out is not None or axis not in (None, 0, 1, -1, -2):
            raise UnsupportedError(f"the sum of a sparse array does not support {axis=} with {out=}")
        data, pattern = self._entries()
        if axis is None:
            return data.sum(dtype=dtype)
        kept, wide = 1 - axis % 2, np.ones(1, data.dtype).sum(dtype=dtype).dtype
        places = wrap(pattern.columns if kept else pattern.rows)
        total = scatter_add(cast(data, wide), places, shape=(self.shape[kept],))
        return DenseMatrix(total.reshape((1, -1) if kept else (-1, 1))) if self._is_matrix else total

    def mean(self, axis: int | None = None) -> Tensor | DenseMatrix:
        return (self / (math.prod(self.shape) if axis is None else self.shape[axis])).sum(axis)

    # Arithmetic

    def __neg__(self) -> SparseArray:
        return self._mapped(lambda data: -data)

    def __abs__(self) -> SparseArray:
        return self._summed()._mapped(abs)

    def conjugate(self) -> SparseArray:
        return self._mapped(lambda data: data.conj())

    conj = conjugate

    @property
    def real(self) -> SparseArray:
        return self._mapped(lambda data: data.real)

    @property
    def imag(self) -> SparseArray:
        return self._mapped(lambda data: data.imag)

    def power(self, n: float) -> SparseArray:
        """Of each element."""
        if not peek(n, "The power of a sparse array") > 0:
            raise UnsupportedError("a power that is not positive would fill a sparse array. Use .toarray().")
        return self._summed()._mapped(lambda data: data**n)

    def __pow__(self, n: float) -> SparseArray:
        if self._is_matrix:
            raise UnsupportedError("** is a matrix power here. Write the products with @.")
        return self.power(n)

    def __add__(self, other: Any) -> Any:
        if not is_sparse(other):
            if np.ndim(other):
                return self._dense(self.toarray() + other)
            if isinstance(other, Tensor) or other != 0:  # Python's sum starts with 0
                raise UnsupportedError("adding a number would fill a sparse array. Use .toarray().")
            return self.copy()
        if self.format == "dia" != other.format:  # SciPy lets the other decide the class
            return as_sparse(other) + self
        (a, first), (b, second) = self._entries(), self._matching(other)
        format = "dia" if self.format == other.format == "dia" else self._result_format
        if first is second:
            return self._like(a + b, first, format, True)
        places = np.r_[first.rows, second.rows], np.r_[first.columns, second.columns]
        return self._like(*compressed(concatenate([a, b]), pattern_of(self.shape, *places)), format, True)

    def __radd__(self, other: Any) -> SparseArray | Tensor:
        return as_sparse(other) + self if is_sparse(other) else self + other

    def __sub__(self, other: Any) -> SparseArray | Tensor:
        return self + (-other if is_sparse(other) or not np.ndim(other) else -operand(other))

    def __rsub__(self, other: Any) -> SparseArray | Tensor:
        return (-self).__radd__(other)

    def _matching(self, other: Any) -> Entries:
        if other.shape != self.shape:
            raise ArgumentError(f"sparse arrays of shapes {self.shape} and {other.shape} do not match")
        return as_sparse(other)._entries()

    def _at_places(self, dense: TensorLike) -> TensorLike:
        if not np.ndim(dense):
            return dense
        if np.broadcast_shapes(np.shape(dense), self.shape) != self.shape:
            raise UnsupportedError(
                f"a sparse array of shape {self.shape} is not broadcast to {np.shape(dense)}"
            )
        matrix = broadcast_to(dense, np.broadcast_shapes(np.shape(dense), (1, 1)))
        places = self._pattern.rows, self._pattern.columns
        return gather(matrix, *[wrap(x * (size > 1)) for x, size in zip(places, matrix.shape, strict=True)])

    def multiply(self, other: Any) -> SparseArray:
        """Element by element, with a number, a dense array that broadcasts, or a sparse one."""
        if not is_sparse(other):
            scaled = self._mapped(lambda data: data * self._at_places(other))
            return scaled.tocoo() if np.ndim(other) else scaled
        (a, first), (b, second) = compressed(*self._entries()), compressed(*self._matching(other))
        _, i, j = np.intersect1d(first.keys, second.keys, assume_unique=True, return_indices=True)
        both = pattern_of(self.shape, first.rows[i], first.columns[i])
        return self._like(a[i] * b[j], both, self._result_format, True)

    def __mul__(self, other: Any) -> SparseArray | Tensor:
        return self @ other if self._is_matrix and np.ndim(other) else self.multiply(other)

    def __rmul__(self, other: Any) -> SparseArray | Tensor:
        if is_sparse(other):
            return as_sparse(other) * self
        return self.__rmatmul__(other) if self._is_matrix and np.ndim(other) else self.multiply(other)

    def __truediv__(self, other: TensorLike) -> SparseArray:
        if is_sparse(other):
            raise UnsupportedError("dividing by a sparse array gives a dense one. Use .toarray().")
        return self._mapped(lambda data: data / self._at_places(other))

    def __imul__(self, other: Any) -> Self:
        return self._scaled(operator.imul, other)

    def __itruediv__(self, other: TensorLike) -> Self:
        return self._scaled(operator.itruediv, other)

    def _scaled(self, update: Callable[[Tensor, TensorLike], Tensor], number: Any) -> Self:
        if np.ndim(number):
            return NotImplemented
        update(self.data, number)
        return self

    def __matmul__(self, other: Any) -> SparseArray | Tensor:
        if not is_sparse(other):
            return _times_dense(self, operand(other), on_left=True)
        if other.ndim != 2 or other.shape[0] != self.shape[1]:
            raise ArgumentError(f"matmul cannot multiply shapes {self.shape} and {other.shape}")
        return self._like(
            *product_of(self._entries(), as_sparse(other)._entries()), self._result_format, True
        )

    def __rmatmul__(self, other: Any) -> SparseArray | Tensor:
        return (
            as_sparse(other) @ self if is_sparse(other) else _times_dense(self, operand(other), on_left=False)
        )

    def dot(self, other: Any) -> SparseArray | Tensor:
        return self @ other if np.ndim(other) else self.multiply(other)


_CLASSES: dict[tuple[str, bool], type[SparseArray]] = {}


def _stored(data: Tensor, pattern: Pattern, format: str) -> tuple[Tensor, Pattern]:
    """As the format lays them out."""
    if format == "dia":
        if pattern.compression.order is None:
            data, pattern = compressed(data, pattern)
        offsets, which = pattern.diagonals
        places = wrap(which), wrap(pattern.columns)
        return scatter_add(data, *places, shape=(len(offsets), pattern.shape[1])), pattern
    if format == "csc":
        data, turned = compressed(data, pattern.transposed)
        return data, turned.transposed
    return compressed(data, pattern) if format == "csr" else (data, pattern)


def sparse_array(data: Tensor, pattern: Pattern, format: str = "csr", is_matrix: bool = False) -> SparseArray:
    if (format, is_matrix) not in _CLASSES:
        raise UnsupportedError(f"at.sparse lacks {format=}. It has 'coo', 'csr', 'csc' and 'dia'.")
    return _CLASSES[format, is_matrix]._holding(*_stored(data, pattern, format))


def as_sparse(matrix: Any) -> SparseArray:
    """Ours for SciPy's, or for a dense matrix."""
    from scipy import sparse

    if isinstance(matrix, SparseArray):
        return matrix
    format = matrix.format if getattr(matrix, "format", None) in ("coo", "csc") else "csr"
    return _CLASSES[format, isinstance(matrix, sparse.spmatrix)](matrix)


def _times_dense(matrix: SparseArray, dense: Tensor, on_left: bool) -> Tensor:
    axis = -2 if on_left and dense.ndim > 1 else -1
    if not dense.ndim or dense.shape[axis] != matrix.shape[on_left]:
        shapes = [matrix.shape, dense.shape][:: 1 if on_left else -1]
        raise ArgumentError(f"matmul cannot multiply shapes {shapes[0]} and {shapes[1]}")
    (data, pattern), rows = matrix._entries(), moveaxis(dense, axis, 0)
    columns = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    if np.result_type(data.dtype, dense.dtype) == np.float16:  # as in SciPy
        columns = cast(columns, np.dtype(np.float32))
    result = product(data, pattern if on_left else pattern.transposed, columns)
    return moveaxis(result.reshape(len(result), *rows.shape[1:]), 0, axis).copy()


def sparse_product(x: Any, y: Any) -> Any:
    """`x @ y`, of which at least one is sparse. SciPy's may be a vector."""
    if is_sparse(x):
        if x.ndim == 1:
            return sparse_product(x.reshape((1, -1)), y).sum(-2 if np.ndim(y) > 1 else -1)
        return as_sparse(x) @ y
    return sparse_product(x, y.reshape((-1, 1))).sum(-1) if y.ndim == 1 else as_sparse(y).__rmatmul__(x)


def with_values(matrix: Any, data: Tensor) -> SparseArray:
    """Ours for SciPy's, with `data` in place of its own."""
    if matrix.format not in ("coo", "csr", "csc"):
        raise UnsupportedError(
            f"the values of a {type(matrix).__name__} cannot become a tensor. Use .tocsr()."
        )
    model = copy.copy(matrix)
    model.data = np.zeros(data.shape)
    made = as_sparse(model)
    made.data = data
    return made
