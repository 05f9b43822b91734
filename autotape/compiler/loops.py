"""Chooses each kernel's loops: their order, the vector axis, what is unrolled, and the chunks for threads.

The choice depends on sizes alone, never on the number of threads, and so neither do the results.
"""

import math
from collections.abc import Iterator

from autotape.compiler.elements import cycles_of
from autotape.compiler.expressions import Affine, Buffer, Expr, Expressions, strides_of
from autotape.compiler.steps import Kernel, Loops, Stage, Step
from autotape.compiler.storing import SHORT
from autotape.core.registry import Shape
from autotape.kernels.host import cpu

_MOST_UNROLLED_NODES = 700
_GRAIN, _MOST_CHUNKS = 12_000, 64  # the first in cycles
_CACHED_BYTES = 2**18


def schedule(kernel: Kernel, expressions: Expressions) -> list[Step]:
    """The kernel with its loops, between those that repack its operands and add up its chunks."""
    extents = _merged(kernel)
    loops = min(
        (c._replace(cycles=_cycles(kernel, c)) for c in _candidates(kernel, extents)), key=lambda c: c.cycles
    )
    before, kernel = _repacked(kernel, loops, expressions)
    kernel.loops = _with_chunks(kernel, loops)
    after = _with_partial_results(kernel, expressions)
    return [
        *[step for stage in before for step in schedule(Kernel.of([stage]), expressions)],
        kernel,
        *[step for stage in after for step in schedule(Kernel.of([stage]), expressions)],
    ]


def level_of(axes: int, loops: Loops) -> int:
    """How many loops must be open to compute what depends on these axes."""
    return max((depth for depth, axis in enumerate(loops.order, 1) if axes >> axis & 1), default=0)


def sink_level(stage: Stage, loops: Loops) -> int:
    """How many loops are open when the stage writes. Those further in accumulate in registers."""
    return level_of(stage.offset.axes(), loops) if stage.combine else len(loops.order)


def _offsets(kernel: Kernel) -> list[Affine]:
    return [node.offset for node in kernel.nodes if node.offset] + [stage.offset for stage in kernel.stages]


def _merged(kernel: Kernel) -> Shape:
    """Neighbouring axes become one where every access steps through them evenly."""
    domain, extents = kernel.domain, list(kernel.domain)
    steps = {offset.steps for offset in _offsets(kernel)}
    for axis in range(len(domain) - 1):
        if all(each[axis] == each[axis + 1] * domain[axis + 1] for each in steps):
            extents[axis], extents[axis + 1] = 1, extents[axis] * domain[axis + 1]
    return tuple(extents)


def _candidates(kernel: Kernel, extents: Shape) -> Iterator[Loops]:
    axes = [axis for axis, extent in enumerate(extents) if extent > 1]
    sizes = [node.dtype.itemsize for node in kernel.nodes if node.dtype.kind == "f" and node.axes]
    lanes = cpu().lanes(min(sizes, default=8))
    # A scatter visits its places in order, one at a time; only the axes of its rows are free.
    bound = 0
    for stage in kernel.stages:
        if stage.offset.terms:
            bound = sum(1 << axis for axis, step in enumerate(stage.offset.steps) if not step)
    for vector in [*[axis for axis in axes[::-1] if not bound >> axis & 1], None]:
        width = 0 if vector is None else min(lanes, 1 << (extents[vector] - 1).bit_length())
        unrolled, copies = [], len(kernel.nodes)
        for axis in axes[::-1]:
            fits = extents[axis] <= SHORT and copies * extents[axis] <= _MOST_UNROLLED_NODES
            if fits and axis != vector and not bound >> axis & 1:
                unrolled.append(axis)
                copies *= extents[axis]
        rest, last = (
            [a for a in axes if a != vector and a not in unrolled],
            [] if vector is None else [vector],
        )
        orders = [(*rest, *last)]
        for stage in kernel.stages if not bound else ():
            if stage.combine:
                kept = [axis for axis in rest if stage.offset.steps[axis]]
                orders.append((*kept, *last, *[axis for axis in rest if axis not in kept]))
        for order in dict.fromkeys(orders):
            yield Loops(extents, order, tuple(unrolled), vector, width)


def _trips(axis: int, loops: Loops) -> int:
    return -(-loops.extents[axis] // loops.width) if axis == loops.vector else loops.extents[axis]


def _cycles(kernel: Kernel, loops: Loops) -> float:
    counts = [
        math.prod([_trips(axis, loops) for axis in loops.order[:level]])
        for level in range(len(loops.order) + 1)
    ]
    vector = 0 if loops.vector is None else 1 << loops.vector

    def times(axes: int, level: int) -> int:
        return counts[level] * math.prod([loops.extents[axis] for axis in loops.unrolled if axes >> axis & 1])

    total = counts[-1] + 4.0 * sum(counts[:-1])
    for node in kernel.nodes:
        level = level_of(node.axes, loops)
        cost = cycles_of(node) * (0.5 if cycles_of(node) < 100 else 1 if node.axes & vector else 0.2)
        if node.kind == "load" and node.offset:
            cost = _access_cycles(node.detail, node.offset, loops, level)
            if size := _repacked_size(node, kernel, loops):
                cost, total = 1, total + 2 * size
        total += cost * times(node.axes, level)
    for stage in kernel.stages:
        level, axes = sink_level(stage, loops), stage.offset.axes()
        cost = 1.5 * _access_cycles(stage.target, stage.offset, loops, level)
        if stage.combine:
            cost += 8 * bool(vector & ~axes) + cost * (
                stage.onto or any(not axes >> a & 1 for a in loops.order[:level])
            )
            total += 2 * counts[-1] + 0.5 * times(-1, len(loops.order))
        total += cost * times(axes, level)
    return total


def _access_cycles(buffer: Buffer, offset: Affine, loops: Loops, level: int) -> float:
    step = 0 if loops.vector is None else abs(offset.steps[loops.vector])
    cycles = (
        1.5 * loops.width
        if _is_indexed(offset, loops) or step > SHORT
        else 2 * step
        if step > 1
        else 0.5 + step / 2
    )
    inner = loops.order[level - 1] if level else None
    if buffer.nbytes > _CACHED_BYTES and inner is not None:
        jump = abs(offset.steps[inner]) * buffer.dtype.itemsize
        cycles += (4 * max(loops.width, 1) if inner == loops.vector else 8) if jump > 128 else 1
    return cycles


def _is_indexed(offset: Affine, loops: Loops) -> bool:
    return loops.vector is not None and any(term.axes >> loops.vector & 1 for term, _ in offset.terms)


def _repacked_size(load: Expr, kernel: Kernel, loops: Loops) -> int:
    """The size of a copy in which the vector axis is contiguous, if the load is strided and reuses much."""
    offset = load.offset
    if (
        loops.vector is None
        or not offset
        or offset.terms
        or load.arguments
        or offset.steps[loops.vector] in (0, 1)
    ):
        return 0
    size = math.prod([extent for extent, step in zip(loops.extents, offset.steps, strict=True) if step])
    return size if 8 * size <= math.prod(kernel.domain) else 0


def _repacked(kernel: Kernel, loops: Loops, expressions: Expressions) -> tuple[list[Stage], Kernel]:
    stages, replacements = [], {}
    for node in kernel.nodes:
        if node.kind == "load" and node.offset and (size := _repacked_size(node, kernel, loops)):
            axes = [a for a, step in enumerate(node.offset.steps) if step and loops.extents[a] > 1]
            axes.sort(key=lambda axis: axis == loops.vector)
            domain, copy = tuple([loops.extents[axis] for axis in axes]), Buffer(size, node.dtype)
            source = Affine(tuple([node.offset.steps[axis] for axis in axes]), node.offset.start)
            stages.append(
                Stage(domain, expressions.load(node.detail, source), copy, Affine(strides_of(domain)))
            )
            steps = dict(zip(axes, strides_of(domain), strict=True))
            replacements[node] = expressions.load(
                copy, Affine(tuple([steps.get(a, 0) for a in range(len(loops.extents))]))
            )
    if replacements:
        change = expressions.substituter(kernel.nodes, replacements)
        kernel = Kernel.of(
            [s._replace(value=change(s.value), offset=change(s.offset)) for s in kernel.stages]
        )
    return stages, kernel


def _with_chunks(kernel: Kernel, loops: Loops) -> Loops:
    wanted = min(int(loops.cycles // _GRAIN) // 2 * 2, _MOST_CHUNKS)
    if wanted < 2 or not loops.order or any(stage.offset.terms for stage in kernel.stages):
        return loops

    def most(axis: int) -> int:
        """Each chunk along a reduced axis has results of its own, which must stay few."""
        results = sum(s.target.size for s in kernel.stages if not s.offset.steps[axis])
        whole_lines = _trips(axis, loops) // (8 if axis == loops.order[-1] == loops.vector else 1)
        return min(wanted, whole_lines, int(loops.cycles // (8 * results + 1)))

    split = next((axis for axis in loops.order if most(axis) >= min(wanted, 8)), max(loops.order, key=most))
    if most(split) < 2:
        return loops
    share = -(-_trips(split, loops) // most(split))
    chunks = -(-_trips(split, loops) // share)
    return loops._replace(
        split=split, share=share * (loops.width if split == loops.vector else 1), chunks=chunks
    )


def _with_partial_results(kernel: Kernel, expressions: Expressions) -> list[Stage]:
    """Redirects the reductions that chunks share, and gives the stages that complete them."""
    loops, completions = kernel.loops, []
    for position, stage in enumerate(kernel.stages):
        if loops.split is not None and not stage.offset.steps[loops.split]:
            size, dtype = stage.target.size, stage.target.dtype
            step = size + -size % (128 // dtype.itemsize)  # no cache line is shared
            parts = Buffer(loops.chunks * step, dtype)
            kernel.stages[position] = stage._replace(target=parts, chunk_step=step)
            kernel.writes[kernel.writes.index(stage.target)] = parts
            part = expressions.load(parts, Affine((step, 1)))
            completions.append(Stage((loops.chunks, size), part, stage.target, Affine((0, 1)), stage.combine))
    return completions
