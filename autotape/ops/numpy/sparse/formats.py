"""The classes of the formats, which differ in how they show their places."""

from autotape.core.tensor import Array
from autotape.ops.numpy.sparse.arrays import SparseArray


class coo_array(SparseArray):
    """Values with their rows and columns, in any order. Those at one place add up."""

    format = "coo"

    @property
    def coords(self) -> tuple[Array, Array]:
        return self.row, self.col

    @property
    def row(self) -> Array:
        return self._pattern.rows

    @property
    def col(self) -> Array:
        return self._pattern.columns


class csr_array(SparseArray):
    """Values in order of rows."""

    format = "csr"

    @property
    def indices(self) -> Array:
        return self._pattern.columns

    @property
    def indptr(self) -> Array:
        return self._pattern.starts.copy()


class csc_array(SparseArray):
    """Values in order of columns."""

    format = "csc"

    @property
    def indices(self) -> Array:
        return self._pattern.rows

    @property
    def indptr(self) -> Array:
        return self._pattern.transposed.starts.copy()


class dia_array(SparseArray):
    """A row of values for each diagonal."""

    format = "dia"

    @property
    def offsets(self) -> Array:
        return self._pattern.diagonals[0].copy()


class coo_matrix(coo_array):
    """A `coo_array` for which `*` is the matrix product."""

    _is_matrix = True


class csr_matrix(csr_array):
    """A `csr_array` for which `*` is the matrix product."""

    _is_matrix = True


class csc_matrix(csc_array):
    """A `csc_array` for which `*` is the matrix product."""

    _is_matrix = True


class dia_matrix(dia_array):
    """A `dia_array` for which `*` is the matrix product."""

    _is_matrix = True
