"""Cuts a kernel into chunks for the threads. Where chunks share a sum, each forms a partial one.

The cut depends on sizes alone, never on the number of threads, and so neither do the results.
"""

import math

import numpy as np

from autotape.compiler.lowering.expressions import Affine, Buffer, Expressions
from autotape.compiler.lowering.steps import Kernel, Loops, Stage
from autotape.sizes.symbolic import Size, estimate, exceeds, formula

_GRAIN, _MOST_CHUNKS = 8_000, 64  # the first in cycles
# Past this many terms in a row, a float32 sum is formed in float64.
_LONG_SUM = 1024
# Sizes that vary may come to much more work than is typical, which must then be shared too.
_GROWTH = 64
_WIDE = np.dtype(np.float64)


def in_chunks(
    kernel: Kernel, loops: Loops, expressions: Expressions
) -> tuple[Kernel, list[Stage], list[Stage]]:
    """The kernel with its loops, and the stages that prepare and complete its partial results."""
    loops, stages, before, after = _split(kernel, loops), [], [], []
    for stage in kernel.stages:
        shared = loops.split is not None and not stage.offset.steps[loops.split]
        widens = (
            stage.combine == "add"
            and stage.target.dtype == np.float32
            and exceeds(_terms(stage, loops), _LONG_SUM)
        )
        if shared or widens:
            target, count = stage.target, loops.chunks if shared else 1
            dtype = _WIDE if widens else target.dtype
            step = target.size + -target.size % (128 // dtype.itemsize)  # no cache line is shared
            parts = Buffer(count * step, dtype)
            if stage.onto:
                before.append(Stage((parts.size,), expressions.constant(0, dtype), parts, Affine((1,))))
            part = expressions.make("astype", target.dtype, (expressions.load(parts, Affine((step, 1))),))
            after.append(Stage((count, target.size), part, target, Affine((0, 1)), stage.combine, stage.onto))
            value = expressions.make("astype", dtype, (stage.value,))
            stage = stage._replace(value=value, target=parts, chunk_step=step * shared)
        stages.append(stage)
    kernel = Kernel.of(stages) if after else kernel
    kernel.loops = loops
    return kernel, before, after


def _terms(stage: Stage, loops: Loops) -> int:
    """How many values one lane of one chunk adds up. A long scatter has been widened already."""
    summed = [] if stage.onto else [axis for axis, step in enumerate(stage.offset.steps) if not step]
    return math.prod(map(loops.trips, summed)) // (loops.chunks if loops.split in summed else 1)


def _split(kernel: Kernel, loops: Loops) -> Loops:
    typical, growth = estimate(loops), _GROWTH if any(map(_may_grow, loops.extents)) else 1
    wanted = _wanted(loops.cycles * growth)
    if (
        wanted < 2
        or not loops.order
        or any(stage.offset.terms and not stage.combine for stage in kernel.stages)
    ):
        return loops

    def limits(loops: Loops, axis: int) -> tuple[int, int]:
        """Partial results must stay cheap, and so must the ends of the innermost loop."""
        results = sum(stage.target.size for stage in kernel.stages if not stage.offset.steps[axis])
        return loops.trips(axis) // (8 if axis == loops.order[-1] else 1), results

    def most(axis: int) -> int:
        stretches, results = estimate(limits(typical, axis))
        return _most(loops.cycles * growth, stretches * growth ** _may_grow(loops.extents[axis]), results)

    split = next(
        (axis for axis in loops.order if most(axis) >= min(wanted // 2 * 2, 4)), max(loops.order, key=most)
    )
    if most(split) < 2:
        return loops
    cycles = loops.cycles * (math.prod(loops.extents) / math.prod(typical.extents))
    share = -(-loops.trips(split) // formula(_most, cycles, *limits(loops, split)))
    chunks = formula(_count, loops.trips(split), share)
    return loops._replace(
        split=split, share=share * (loops.width if split == loops.vector else 1), chunks=chunks
    )


def _count(trips: int, share: int) -> int:
    return -(-trips // share)


def _may_grow(extent: object) -> bool:
    """A number of chunks varies, but stays small."""
    return type(extent) is Size and extent.function is not _count


def _wanted(cycles: float) -> int:
    return min(int(cycles // _GRAIN), _MOST_CHUNKS)


def _most(cycles: float, stretches: int, results: int) -> int:
    """How many chunks to cut."""
    count = min(_wanted(cycles), stretches, int(cycles // (24 * results + 1)))
    return max(count // 2 * 2 if count < stretches else count, 1)
