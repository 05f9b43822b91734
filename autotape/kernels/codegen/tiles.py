"""The register tile at the heart of matrix products, for the eager kernel and for compiled small ones."""

from collections.abc import Callable, Sequence

from autotape.kernels.codegen.builder import Cell, Lanes, Pointer


class Tile:
    """Sums for some rows by some vectors of a product. `mask` trims the last vector."""

    def __init__(self, zero: Lanes, rows: int, vectors: int, mask: Lanes | None) -> None:
        self.width = zero.width
        self.masks = [*[None] * (vectors - 1), mask]
        self.sums = [[Cell(zero) for _ in range(vectors)] for _ in range(rows)]

    def accumulate(
        self,
        left_rows: Sequence[Pointer],
        left_step: Lanes | int,
        right: Pointer,
        right_step: Lanes | int,
        depth: Lanes | int,
        padded: bool = False,
    ) -> None:
        """Add `depth` outer products. A `padded` right operand may be read in whole vectors."""
        with right.code.loop(0, depth) as k:
            row = right + k * right_step
            vectors = [
                (row + i * self.width).load(self.width, None if padded else mask)
                for i, mask in enumerate(self.masks)
            ]
            for left, sums in zip(left_rows, self.sums, strict=True):
                factor = left[k * left_step].spread(self.width)
                for vector, total in zip(vectors, sums, strict=True):
                    total.value = factor.times_plus(vector, total.value)

    def store(self, row_at: Callable[[int], Pointer], rows: Lanes, columns: Lanes, add: Lanes) -> None:
        """Onto what is there, if `add`. A whole tile goes without masks, with which AVX2 stores slowly."""
        code = rows.code
        whole = (rows == len(self.sums)) & (columns == len(self.masks) * self.width)
        with code.either(add) as ways:
            for way, adds in zip(ways, (True, False), strict=True):
                with way, code.either(whole) as (if_whole, if_edge):
                    with if_whole:
                        for row in range(len(self.sums)):
                            self.store_row(row, row_at(row), adds, masked=False)
                    with if_edge:
                        for row in range(len(self.sums)):
                            with code.when(rows > row):
                                self.store_row(row, row_at(row), adds)

    def store_row(self, row: int, target: Pointer, add: bool = False, masked: bool = True) -> None:
        for i, total in enumerate(self.sums[row]):
            mask = self.masks[i] if masked else None
            place = target + i * self.width
            place.store(total.value + place.load(self.width, mask) if add else total.value, mask)


def transposed(rows: Sequence[Lanes]) -> list[Lanes]:
    """A square block, transposed in registers by swapping ever smaller off-diagonal blocks."""
    block, size = list(rows), len(rows)
    step = size // 2
    while step:
        low = [i + size - step if i & step else i for i in range(size)]
        high = [i + size if i & step else i + step for i in range(size)]
        for i in range(size):
            if not i & step:
                first, second = block[i], block[i + step]
                block[i], block[i + step] = first.shuffle(low, second), first.shuffle(high, second)
        step //= 2
    return block
