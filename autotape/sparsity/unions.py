"""Sets of input elements, as the nodes of a graph: 0 is empty, 1 to n are single, and the rest are unions.

Moving a set about is then moving an integer, and a union costs the same however large its parts are.
"""

import array
import math

import numpy as np

from autotape.core.tensor import Array, Shape
from autotape.kernels.library.handwritten import kernel
from autotape.ops.numpy.sparse.pattern import Pattern, pattern_of

_DOUBLE = np.dtype(np.float64)


class Unions:
    def __init__(self, inputs: int) -> None:
        self._inputs, self._count = inputs, inputs + 1
        self._wholes, self._parts = array.array("q"), array.array("q")

    def new(self, shape: Shape) -> Array:
        """Empty ones, to which parts can be added."""
        first, self._count = self._count, self._count + math.prod(shape)
        return np.arange(first, self._count).reshape(shape)

    def add(self, wholes: Array, parts: Array) -> None:
        """The two broadcast."""
        if wholes.shape != parts.shape:
            wholes, parts = np.broadcast_arrays(wholes, parts)
        present = parts != 0
        self._wholes.frombytes(wholes[present].tobytes())
        self._parts.frombytes(parts[present].tobytes())

    def of(self, shape: Shape, parts: list[Array]) -> Array:
        """Element by element."""
        if len(parts) == 1:
            return np.broadcast_to(parts[0], shape)
        wholes = self.new(shape)
        for part in parts:
            self.add(wholes, part)
        return wholes

    def over(self, parts: Array, axes: Shape | None = None) -> Array:
        """Along these axes, which are kept, or as one union of all."""
        kept = () if axes is None else [1 if i in axes else size for i, size in enumerate(parts.shape)]
        self.add(wholes := self.new(tuple(kept)), parts)
        return wholes

    def pattern(self, sets: Array, most: int | None) -> Pattern | None:
        """A row for each set, or None if that has more than `most` entries."""
        from scipy import sparse

        wholes, parts = (np.frombuffer(x, np.int64) for x in (self._wholes, self._parts))
        graph = sparse.csr_array((np.ones(len(parts), bool), (wholes, parts)), (self._count,) * 2)
        del wholes, parts, self._wholes, self._parts
        starts, children, roots = (np.array(x, np.int64) for x in (graph.indptr, graph.indices, sets.ravel()))
        most, room = sets.size * self._inputs if most is None else most, 8 * sets.size
        while True:
            room, ends = min(room, most), np.zeros(sets.size + 1, np.int64)
            seen, stack, found = (np.zeros(size, np.int64) for size in (self._count, self._count, room + 1))
            search = kernel("sparse.leaves", _DOUBLE).launch
            search(1, starts, children, roots, sets.size, self._inputs, seen, stack, ends, found, room)
            if ends[-1] >= 0:
                break
            if room == most:
                return None
            room *= 4
        rows = np.repeat(np.arange(sets.size), np.diff(ends))
        keys = np.sort(rows * self._inputs + found[: ends[-1]])
        return pattern_of((sets.size, self._inputs), rows, keys - rows * self._inputs)
