"""Chooses each kernel's loops: their order, the vector axis, and what is unrolled."""

import math
from collections.abc import Iterator

from autotape.compiler.cpu.chunks import in_chunks
from autotape.compiler.lowering.elements import cycles_of
from autotape.compiler.lowering.expressions import Affine, Buffer, Expr, Expressions
from autotape.compiler.lowering.steps import Kernel, Loops, Stage, Step
from autotape.compiler.lowering.storing import SHORT
from autotape.core.tensor import Shape
from autotape.kernels.codegen.host import cpu
from autotape.ops.numpy.windows import flat_strides
from autotape.sizes.symbolic import estimate, estimating, is_size, is_within

_MOST_UNROLLED_NODES = 700
_CACHED_BYTES = 2**18


def schedule(kernel: Kernel, expressions: Expressions) -> list[Step]:
    """The kernel with its loops, between those that repack its operands and add up its chunks."""
    extents = _merged(kernel)
    loops = min(
        (c._replace(cycles=_cycles(kernel, c)) for c in _candidates(kernel, extents)), key=lambda c: c.cycles
    )
    before, kernel = _repacked(kernel, loops, expressions)
    kernel, opening, after = in_chunks(kernel, loops, expressions)
    before += opening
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
    axes = [axis for axis, extent in enumerate(extents) if not is_within(extent, 1)]
    sizes = [node.dtype.itemsize for node in kernel.nodes if node.dtype.kind == "f" and node.axes]
    lanes = cpu().lanes(min(sizes, default=8))
    # A scatter visits its places in order, one at a time; only the axes of its rows are free.
    bound = 0
    for stage in kernel.stages:
        if stage.offset.terms:
            bound = sum(1 << axis for axis, step in enumerate(stage.offset.steps) if not step)
    for vector in [*[axis for axis in axes[::-1] if not bound >> axis & 1], None]:
        is_short = vector is not None and is_within(extents[vector], lanes)
        width = 0 if vector is None else 1 << (extents[vector] - 1).bit_length() if is_short else lanes
        unrolled, copies = [], len(kernel.nodes)
        for axis in axes[::-1]:
            fits = is_within(extents[axis], SHORT) and copies * extents[axis] <= _MOST_UNROLLED_NODES
            if fits and axis != vector and not bound >> axis & 1:
                unrolled.append(axis)
                copies *= extents[axis]
        rest, last = (
            [a for a in axes if a != vector and a not in unrolled],
            [] if vector is None else [vector],
        )
        orders = [(*rest, *last)]
        if not bound:
            orders.append(tuple(sorted(orders[0])))
        for stage in kernel.stages if not bound else ():
            if stage.combine:
                kept = [axis for axis in rest if stage.offset.steps[axis]]
                orders.append((*kept, *last, *[axis for axis in rest if axis not in kept]))
        for order in dict.fromkeys(orders):
            yield Loops(extents, order, tuple(unrolled), vector, width)


@estimating()
def _cycles(kernel: Kernel, loops: Loops) -> float:
    loops = estimate(loops)
    counts = [
        math.prod([loops.trips(axis) for axis in loops.order[:level]])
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
    step = 0 if loops.vector is None else abs(estimate(offset.steps[loops.vector]))
    cycles = (
        1.5 * loops.width
        if _is_indexed(offset, loops) or step > SHORT
        else 2 * step
        if step > 1
        else 0.5 + step / 2
    )
    inner = loops.order[level - 1] if level else None
    if (is_size(buffer.size) or buffer.nbytes > _CACHED_BYTES) and inner is not None:
        jump = abs(estimate(offset.steps[inner])) * buffer.dtype.itemsize
        lines = min(jump, 64) / 64 * (loops.width if inner == loops.vector else 1)  # that an access brings in
        cycles += lines * (8 if jump > 128 else 3)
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
    return size if estimate(8 * size - math.prod(kernel.domain)) <= 0 else 0


def _repacked(kernel: Kernel, loops: Loops, expressions: Expressions) -> tuple[list[Stage], Kernel]:
    stages, replacements = [], {}
    for node in kernel.nodes:
        if node.kind == "load" and node.offset and (size := _repacked_size(node, kernel, loops)):
            axes = [
                a for a, step in enumerate(node.offset.steps) if step and not is_within(loops.extents[a], 1)
            ]
            axes.sort(key=lambda axis: axis == loops.vector)
            domain, copy = tuple([loops.extents[axis] for axis in axes]), Buffer(size, node.dtype)
            source = Affine(tuple([node.offset.steps[axis] for axis in axes]), node.offset.start)
            stages.append(
                Stage(domain, expressions.load(node.detail, source), copy, Affine(flat_strides(domain)))
            )
            steps = dict(zip(axes, flat_strides(domain), strict=True))
            replacements[node] = expressions.load(
                copy, Affine(tuple([steps.get(a, 0) for a in range(len(loops.extents))]))
            )
    if replacements:
        change = expressions.substituter(kernel.nodes, replacements)
        kernel = Kernel.of(
            [s._replace(value=change(s.value), offset=change(s.offset)) for s in kernel.stages]
        )
    return stages, kernel
