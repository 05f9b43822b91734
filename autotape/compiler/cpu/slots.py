"""The memory of the arrays in one nest of loops and branches.

A *slot* is a variable that points to a buffer of its own. An array moves from one slot to another, as from
the result of a step to the next step's carry, by a swap of the two pointers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

from autotape.compiler.lowering.memory import aligned
from autotape.kernels import Dtype
from autotape.kernels.codegen.builder import ADDRESS, BYTE, Code, Lanes, Pointer
from autotape.sizes.symbolic import is_within

_ON_STACK_BYTES = 128


class Region:
    """Memory that no other region of the nest overlaps."""

    def __init__(self) -> None:
        self.parent = self

    def root(self) -> Region:
        return self if self.parent is self else self.parent.root()


class Slot(Region):
    def __init__(self, code: Code, nbytes: int, home: Pointer | None) -> None:
        super().__init__()
        self.nbytes, self.home, self.is_swapped = nbytes, home, False
        self._code, self._cell = code, code.reserve(ADDRESS)

    def get(self) -> Pointer:
        return Pointer(self._code, self._code.builder.load(self._cell), BYTE)

    def set(self, pointer: Pointer) -> None:
        self._code.builder.store(pointer.view(BYTE).ir, self._cell)

    def place(self, dtype: Dtype) -> Place:
        return Place(self.get().view(dtype), self)


class Place(NamedTuple):
    pointer: Pointer
    region: Region

    def moved(self, offset: Lanes | int) -> Place:
        return Place(self.pointer + offset, self.region)


class Slots:
    """Until `finish`, the slots' first addresses are open. `busy` has those that hold something."""

    def __init__(self, code: Code, scratch: Pointer) -> None:
        self.code, self.busy = code, set[Slot]()
        self._scratch, self._all = scratch, list[Slot]()
        self._accesses: list[tuple[Any, Region]] = []
        self._setup, self._start = (code.builder.append_basic_block() for _ in range(2))
        code.builder.branch(self._setup)
        code.builder.position_at_end(self._start)

    def add(self, nbytes: int, home: Pointer | None = None) -> Slot:
        self._all.append(Slot(self.code, nbytes, home))
        return self._all[-1]

    def take(self, nbytes: int) -> Slot:
        free = (slot for slot in self._all if slot.nbytes == nbytes and slot not in self.busy)
        self.busy.add(slot := next(free, None) or self.add(nbytes))
        return slot

    def move(self, sources: Sequence[Slot], targets: Sequence[Slot]) -> None:
        """All at once. The sources are distinct."""
        pending = list(sources)
        for position, target in enumerate(targets):
            if (source := pending[position]) is not target:
                first, second = source.get(), target.get()
                source.set(second)
                target.set(first)
                source.is_swapped = target.is_swapped = True
                source.root().parent = target.root()
                pending = [source if slot is target else slot for slot in pending]

    def load(self, place: Place, width: int = 0, mask: Lanes | None = None) -> Lanes:
        with self._noting(place.region):
            return place.pointer.load(width, mask)

    def store(self, place: Place, value: Lanes, mask: Lanes | None = None) -> None:
        with self._noting(place.region):
            place.pointer.store(value, mask)

    @contextmanager
    def _noting(self, region: Region) -> Iterator[None]:
        instructions = self.code.builder.block.instructions
        start = len(instructions)
        yield
        self._accesses += [(x, region) for x in instructions[start:] if x.opname in ("load", "store")]

    def finish(self, name: str) -> int:
        """Gives the bytes of scratch space that the slots take. Tells LLVM which accesses cannot overlap."""
        code, module, nbytes = self.code, self.code.module, 0
        with code.builder.goto_block(self._setup):
            for slot in self._all:
                home = slot.home or (
                    code.scratch(BYTE, slot.nbytes) if is_within(slot.nbytes, _ON_STACK_BYTES) else None
                )
                slot.set(home or self._scratch + nbytes)
                nbytes += 0 if home else aligned(slot.nbytes)
            code.builder.branch(self._start)
        # The types of one root are told apart. Other nests reuse the memory, and have roots of their own.
        root, tags, zero = module.add_metadata([name]), dict[Region, Any](), ir.IntType(64)(0)
        for instruction, region in self._accesses:
            if (region := region.root()) not in tags:
                kind = module.add_metadata([f"{name}.{len(tags)}", root, zero])
                tags[region] = module.add_metadata([kind, kind, zero])
            instruction.set_metadata("tbaa", tags[region])
        return nbytes
