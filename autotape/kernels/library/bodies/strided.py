"""Copying or adding one strided array onto another, whose last axes are both contiguous."""

from __future__ import annotations

from autotape.kernels.codegen.builder import Cell, Lanes
from autotape.kernels.codegen.emitted import Data, Emitted, Integers, Share, along


@Emitted
def transfer(share: Share, plan: Integers, target: Data, source: Data, adds: bool) -> None:
    """The plan has four extents, and then the three outer strides of the target and of the source."""
    code, (*extents, length), steps = plan.code, [plan[i] for i in range(4)], [plan[i] for i in range(4, 10)]
    first, end = share.bounds(extents[0] * extents[1] * extents[2] * length)
    row, done, start = first // length, Cell(first), Cell(first % length)
    i, j, k = map(Cell, (row // (extents[1] * extents[2]), row // extents[2] % extents[1], row % extents[2]))

    def offset(strides: list[Lanes]) -> Lanes:
        return i.value * strides[0] + j.value * strides[1] + k.value * strides[2] + start.value

    with code.repeat(lambda: done.value < end):
        to, of = target + offset(steps[:3]), source + offset(steps[3:])
        with along(source, count := (length - start.value).at_most(end - done.value)) as part:
            part.store(to, part.load(of) + part.load(to) if adds else part.load(of))
        done.value, start.value, k.value = done.value + count, 0, k.value + 1
        with code.when(k.value == extents[2]):
            j.value, k.value = j.value + 1, 0
            with code.when(j.value == extents[1]):
                i.value, j.value = i.value + 1, 0
