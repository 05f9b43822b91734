"""What the kernels share that write their own LLVM IR, and so compile without numba's slow start."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, TypeAlias

from autotape.kernels import Dtype
from autotape.kernels.codegen.builder import FLOAT64, INT64, Cell, Code, Lanes, Pointer, new_module
from autotape.kernels.codegen.host import cpu

# In a kernel's signature: the address of elements of the kernel's dtype, and that of 64-bit integers.
Data: TypeAlias = Pointer
Integers: TypeAlias = Pointer


class Share(NamedTuple):
    """The chunk that one call does. Zero chunks means one."""

    chunk: Lanes
    chunks: Lanes

    def bounds(self, total: Lanes) -> tuple[Lanes, Lanes]:
        chunks = self.chunks.at_least(1)
        return self.chunk * total // chunks, (self.chunk + 1) * total // chunks

    def of(self, total: Lanes) -> AbstractContextManager[Lanes]:
        """A loop over its part of `total` items."""
        return total.code.loop(*self.bounds(total))


class Emitted:
    """Decorates a body that takes a Share, the launch's arguments, and last the values of a variant."""

    def __init__(self, body: Callable[..., None]) -> None:
        self._body = body

    def sources(self, dtype: Dtype, *variant: Any) -> list[str]:
        code, block, chunk = Code.entry(module := new_module(), "entry")
        kinds = list(self._body.__annotations__.values())[1 : -1 - len(variant)]
        elements = {"Data": dtype, "Integers": INT64}
        arguments = [
            block[i] if kind == "Lanes" else code.pointer(block[i], elements[kind])
            for i, kind in enumerate(kinds, 1)
        ]
        self._body(Share(chunk, block[0]), *arguments, *variant)
        code.finish()
        return [str(module)]


def lanes(address: Pointer) -> int:
    """How many of these elements fill a vector."""
    return cpu().lanes(address.dtype.itemsize)


def filled(address: Pointer, number: Lanes | float) -> Lanes:
    """A vector of these elements, with `number` in every lane."""
    if isinstance(number, Lanes):
        return number.astype(address.dtype).spread(lanes(address))
    return address.code.constant(number, address.dtype, lanes(address))


def load(address: Pointer, count: Lanes, fill: Lanes | float | None = None) -> Lanes:
    """A vector's worth of elements, or only `count` and then `fill` or zeros."""
    code, width, result = address.code, lanes(address), Cell(filled(address, 0))
    with code.either(count >= width) as (if_whole, if_part):
        with if_whole:
            result.value = address.load(width)
        with if_part:
            mask = code.first_lanes(count, width)
            some = address.load(width, mask)
            result.value = some if fill is None else mask.select(some, filled(address, fill))
    return result.value


def store(address: Pointer, count: Lanes, vector: Lanes) -> None:
    """Writes the vector, or only its first `count` lanes."""
    with address.code.either(count >= vector.width) as (if_whole, if_part):
        with if_whole:
            address.store(vector)
        with if_part:
            address.store(vector, address.code.first_lanes(count, vector.width))


class Stretch(NamedTuple):
    """One vector's place in some rows, of which `left` elements remain."""

    start: Lanes
    left: Lanes

    def load(self, row: Pointer, fill: Lanes | float | None = None) -> Lanes:
        return load(row + self.start, self.left, fill)

    def store(self, row: Pointer, vector: Lanes) -> None:
        store(row + self.start, self.left, vector)


@contextmanager
def along(row: Pointer, length: Lanes) -> Iterator[Stretch]:
    with row.code.loop(0, length, lanes(row)) as start:
        yield Stretch(start, length - start)


class Sum:
    """Of vectors, in float64."""

    def __init__(self, row: Pointer) -> None:
        self._total = Cell(row.code.constant(0, FLOAT64, lanes(row)))

    def add(self, vector: Lanes) -> None:
        self._total.value += vector.astype(FLOAT64)

    def result(self) -> Lanes:
        return self._total.value.fold(Lanes.__add__)
