"""Writes a kernel's loops as an LLVM function. Its arguments are the error record and its buffers."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.compiler.cpu.loops import level_of, sink_level
from autotape.compiler.cpu.sized_code import SizedCode
from autotape.compiler.lowering import access
from autotape.compiler.lowering.access import Tail
from autotape.compiler.lowering.expressions import Affine, Buffer, Dtype, Expr
from autotape.compiler.lowering.failures import BAD_INDEX, BAD_LABEL, NOT_MET
from autotape.compiler.lowering.steps import Kernel, Loops, Stage
from autotape.kernels.codegen.builder import INT32, INT64, Cell, Code, Lanes, Pointer
from autotape.kernels.codegen.formulas import FORMULAS, apply_formula
from autotape.sizes.symbolic import Size, estimate, estimating, is_size, is_within

_STREAM_BYTES = 2**21
Copy = tuple[int, ...]  # a position along each unrolled axis


def interface(kernel: Kernel) -> tuple[Any, dict[Buffer, int], list[Expr]]:
    """A key, each buffer with the offset at which its pointer is passed, and the constants not in the key."""
    constants = dict.fromkeys(
        x for x in kernel.nodes if x.kind == "constant" and x.dtype.kind == "f" and any(x.detail)
    )
    bases: dict[Buffer, int] = {}
    slots: dict[Buffer, int] = {}
    numbers = {node: number for number, node in enumerate(kernel.nodes)}

    def place(buffer: Buffer | None, offset: Affine) -> Any:
        base = bases.setdefault(buffer, offset.start) if buffer else 0
        slot = buffer and slots.setdefault(buffer, len(slots))
        return (
            slot,
            offset.steps,
            offset.start - base,
            tuple([(numbers[term], factor) for term, factor in offset.terms]),
        )

    nodes = [
        (
            node.kind,
            node.dtype,
            *map(numbers.get, node.arguments),
            None if node.kind == "load" or node in constants else node.detail,
            node.offset and place(node.detail if node.kind == "load" else None, node.offset),
        )
        for node in kernel.nodes
    ]
    stages = [
        (numbers[s.value], place(s.target, s.offset), s.combine, s.onto, s.chunk_step) for s in kernel.stages
    ]
    return (kernel.loops._replace(cycles=0), tuple(nodes), tuple(stages)), bases, list(constants)


def emit_kernel(
    module: Any, name: str, kernel: Kernel, bases: dict[Buffer, int], constants: Sequence[Expr]
) -> tuple[Any, list[Size]]:
    """The bits of the `constants` follow the buffers, and the Sizes that this gives follow those."""
    code, block, chunk = SizedCode.entry(module, name, internal=True)
    sizes: list[Size] = []

    def place_of(size: Size) -> int:
        sizes.append(size)
        return len(bases) + len(constants) + len(sizes)

    code.take_sizes_from(block, place_of)
    heavy = sum(FORMULAS[node.kind].cost > 12 for node in kernel.nodes if node.kind in FORMULAS)
    code.inlines = heavy <= (12 if kernel.loops.cycles > 2000 else 3)
    pointers = {b: code.pointer(block[slot], b.dtype) for slot, b in enumerate(bases, 1)}
    writer = _Writer(code, kernel, pointers, bases, code.pointer(block[0], INT64), chunk)
    for slot, node in enumerate(constants, 1 + len(bases)):
        writer.given[node] = block[slot].astype(f"i{node.dtype.itemsize}").view(node.dtype)
    writer.level(0, Tail())
    code.finish()
    return code.builder.function, sizes


class _Writer:
    def __init__(
        self,
        code: Code,
        kernel: Kernel,
        pointers: dict[Buffer, Pointer],
        bases: dict[Buffer, int],
        errors: Pointer,
        chunk: Lanes,
    ) -> None:
        self.code, self.stages, self.pointers, self.bases = code, kernel.stages, pointers, bases
        self.errors, self.chunk = errors, chunk
        self.loops: Loops = kernel.loops
        self.nodes: list[list[Expr]] = [[] for _ in range(len(self.loops.order) + 1)]
        for node in kernel.nodes:
            self.nodes[level_of(node.axes, self.loops)].append(node)
        self.positions: dict[int, Lanes | int] = {}
        self.starts: dict[int, Lanes | int] = {}
        self.values: dict[tuple[Expr, Copy], Lanes] = {}
        self.totals: dict[tuple[int, Copy], Cell] = {}
        self.guards = [node for node in kernel.nodes if node.kind == "inside"]
        self.known_true: set[Expr] = set()
        self.given: dict[Expr, Lanes] = {}

    def copies(self, axes: int) -> list[Copy]:
        ranges = [range(self.loops.extents[axis] if axes >> axis & 1 else 1) for axis in self.loops.unrolled]
        return list(itertools.product(*ranges))

    def within(self, copy: Copy, axes: int) -> Copy:
        return copy and tuple(
            [i if axes >> axis & 1 else 0 for i, axis in zip(copy, self.loops.unrolled, strict=True)]
        )

    def value(self, node: Expr, copy: Copy) -> Lanes:
        return self.values[node, self.within(copy, node.axes)]

    def is_vector(self, axes: int) -> bool:
        return self.loops.vector is not None and bool(axes >> self.loops.vector & 1)

    def level(self, depth: int, tail: Tail) -> None:
        """All that happens inside the first `depth` loops."""
        loops = self.loops
        for node in self.nodes[depth]:
            for copy in self.copies(node.axes):
                self.values[node, copy] = self.compute(node, copy, tail)
        writing = [(n, stage) for n, stage in enumerate(self.stages) if sink_level(stage, loops) == depth]
        for number, stage in writing:
            for copy in self.copies(stage.offset.axes()) if stage.combine else ():
                self.totals[number, copy] = Cell(self.identity(stage).spread(loops.width))
        if depth < len(loops.order):
            self.loop(depth, tail)
        else:
            self.accumulate(tail)
        for number, stage in writing:
            for copy in self.copies(stage.offset.axes()):
                self.write(
                    stage,
                    self.totals[number, copy].value if stage.combine else self.value(stage.value, copy),
                    copy,
                    tail,
                )

    def loop(self, depth: int, tail: Tail) -> None:
        code, loops = self.code, self.loops
        axis = loops.order[depth]
        start: Any = 0
        stop: Any = loops.extents[axis]
        if axis == loops.split:
            start = self.chunk * loops.share
            stop = (start + loops.share).at_most(stop)
        self.starts[axis] = start

        def inside(position: Lanes | int, tail: Tail) -> None:
            self.positions[axis] = position
            self.level(depth + 1, tail)

        if axis != loops.vector:
            with code.loop(start, stop) as position:
                inside(position, tail)
            return
        extent, width = loops.extents[axis], loops.width
        left = extent % width
        if is_within(extent, width):
            inside(0, Tail(code.first_lanes(left, width), left) if left else tail)
            return
        if estimate(extent) >= 8 * width and axis == loops.order[-1] and (interior := self.interior(axis)):
            with code.loop(start, stop, width) as position:
                is_interior = (position >= interior[0]) & (position <= interior[1])
                with code.either(is_interior) as (if_interior, if_edge):
                    with if_interior:
                        self.known_true = set(self.guards)
                        inside(position, tail)
                    with if_edge:
                        self.known_true = set()
                        inside(position, Tail(code.first_lanes(extent - position, width)))
            return
        with code.loop(
            start, stop.at_most(extent - left) if axis == loops.split else stop - left, width
        ) as position:
            inside(position, tail)
        if not is_within(left, 0):
            is_last = code.integer(stop) == extent
            with code.when(is_last & (code.integer(left) > 0) if is_size(left) else is_last):
                inside(extent - left, Tail(code.first_lanes(left, width)))

    def interior(self, axis: int) -> tuple[Lanes, Lanes] | None:
        """The first and last position on the innermost axis at which all guards hold for a whole vector."""
        offsets = [guard.offset for guard in self.guards if guard.offset]
        if not offsets or any(offset.terms or offset.steps[axis] not in (-1, 0, 1) for offset in offsets):
            return None
        width, self.positions[axis] = self.loops.width, 0
        low, high = self.code.integer(0), self.code.integer(self.loops.extents[axis] - width)
        for guard, offset in zip(self.guards, offsets, strict=True):
            for copy in self.copies(guard.axes):
                base, step = self.code.integer(self.offset(offset, copy)[0]), offset.steps[axis]
                if step:
                    first = -base if step > 0 else base - (guard.detail - 1)
                    low, high = low.at_least(first), high.at_most(first + (guard.detail - width))
                else:
                    high = ((base >= 0) & (base < guard.detail)).select(high, -1)
        return low, high

    def holds(self, condition: Expr) -> bool:
        return condition in self.known_true or (
            condition.kind == "logical_and" and all(map(self.holds, condition.arguments))
        )

    def accumulate(self, tail: Tail) -> None:
        for number, stage in enumerate(self.stages):
            axes = stage.offset.axes()
            for copy in self.copies(-1) if stage.combine else ():
                total = self.totals[number, self.within(copy, axes)]
                old, term = total.value, self.value(stage.value, copy)
                if tail.mask is not None and not self.is_vector(axes):
                    term = tail.mask.select(term, self.identity(stage))
                total.value = self.combined(stage, old, term)

    def identity(self, stage: Stage) -> Lanes:
        dtype = stage.target.dtype
        info = np.iinfo(dtype) if dtype.kind in "iu" else None
        low, high = (info.min, info.max) if info else (0, 1) if dtype.kind == "b" else (-math.inf, math.inf)
        zero = -0.0 if stage.onto else 0  # adding the first changes nothing, and so costs nothing
        return self.code.constant(
            {"add": zero, "multiply": 1, "maximum": low, "minimum": high}[stage.combine or ""], dtype
        )

    def combined(self, stage: Stage, a: Lanes, b: Lanes) -> Lanes:
        return apply_formula(stage.combine or "", (a, b), stage.target.dtype)

    def write(self, stage: Stage, value: Lanes, copy: Copy, tail: Tail) -> None:
        loops, axes = self.loops, stage.offset.axes()
        place = (
            self.pointers[stage.target]
            + self.offset(stage.offset.shifted(-self.bases[stage.target]), copy)[0]
        )
        if stage.chunk_step:
            place += self.chunk * stage.chunk_step
        step = 0 if loops.vector is None else stage.offset.steps[loops.vector]
        if stage.combine:
            value = value if step else value.fold(lambda a, b: self.combined(stage, a, b))
            outer = [axis for axis in loops.order[: sink_level(stage, loops)] if not axes >> axis & 1]
            if stage.onto or outer:
                old = access.load(place, step, loops.width, tail, None) if step else place.load()
                if not stage.onto:
                    later = self.code.constant(False, np.dtype(bool))
                    for axis in outer:
                        later |= self.code.integer(self.positions[axis]) != self.starts[axis]
                    old = later.select(old, self.identity(stage))
                value = self.combined(stage, old, value)
        if step:
            self.fetch_ahead(place, stage.offset)
            access.store(place, step, value.spread(loops.width), tail)
        else:
            place.store(value)

    def offset(self, affine: Affine, copy: Copy) -> tuple[Any, Lanes | None]:
        """Its value in the first lane, apart from the terms that differ between the lanes; and those."""
        number = affine.start + sum(
            i * affine.steps[axis] for i, axis in zip(copy, self.loops.unrolled, strict=True)
        )
        parts = []
        for axis in self.loops.order:
            if step := affine.steps[axis]:
                position = self.positions[axis]
                if not isinstance(position, Lanes):
                    number += position * step
                else:
                    parts.append(position if step == 1 else position * step)
        terms = [self.value(term, copy).astype(INT64) * factor for term, factor in affine.terms]
        parts += [term for term in terms if not term.width]
        vectors = [term for term in terms if term.width]
        total = sum(parts[1:], parts[0]) if parts else None
        scalar = number if total is None else total if is_within(number, 0) and not number else total + number
        return scalar, sum(vectors[1:], vectors[0]) if vectors else None

    def compute(self, node: Expr, copy: Copy, tail: Tail) -> Lanes:
        if node in self.given:
            return self.given[node]
        if node.kind == "constant":
            return self.code.constant(np.frombuffer(node.detail, node.dtype)[0], node.dtype)
        arguments = [self.value(argument, copy) for argument in node.arguments]
        if node.kind in ("load", "where") and self.known_true and arguments and self.holds(node.arguments[0]):
            if node.kind == "where":
                return arguments[1]
            arguments = []
        if node.kind == "count" and node.offset:
            return self.position(node.offset, copy, INT64).view(node.dtype)
        if node.offset is not None:
            return (self.load if node.kind == "load" else self.inside)(
                node, node.offset, copy, tail, *arguments
            )
        if node.kind in ("index", "label"):
            return self.checked(node, arguments[0], tail)
        if node.kind == "require":
            return self.required(node, arguments[0], tail)
        return (
            node.detail(*arguments)
            if node.kind == "call"
            else apply_formula(node.kind, arguments, node.dtype)
        )

    def load(self, node: Expr, affine: Affine, copy: Copy, tail: Tail, guard: Lanes | None = None) -> Lanes:
        first, spread = self.offset(affine.shifted(-self.bases[node.detail]), copy)
        place, width = self.pointers[node.detail] + first, self.loops.width
        step = 0 if self.loops.vector is None else affine.steps[self.loops.vector]
        if spread is not None:
            return place.gather(
                spread + self.code.ramp(width, step) if step else spread, access.both(tail.mask, guard)
            )
        if step:
            if self.leads_its_stream(node, affine):
                self.fetch_ahead(place, affine)
            return access.load(place, step, width, tail, guard)
        if guard is not None and guard.width:
            guard = (guard if tail.mask is None else guard & tail.mask).any()
        return place.load(0, guard)

    @estimating()
    def leads_its_stream(self, load: Expr, affine: Affine) -> bool:
        """Neighbours in a stencil read the same cache lines."""
        return not any(
            other.detail is load.detail
            and other.offset.steps == affine.steps
            and 0 < other.offset.start - affine.start <= self.loops.width
            for other in self.nodes[-1]
            if other.kind == "load" and other.offset and not other.offset.terms
        )

    def fetch_ahead(self, place: Pointer, affine: Affine) -> None:
        """It pays only for a stream that outgrows the cache."""
        loops, itemsize = self.loops, place.dtype.itemsize
        touched = math.prod(extent for extent, step in zip(loops.extents, affine.steps, strict=True) if step)
        is_in_order = loops.vector == loops.order[-1] and affine.steps[loops.order[-1]] == 1
        if is_in_order and not affine.terms and estimate(touched) * itemsize >= _STREAM_BYTES:
            place.fetch_ahead()

    def inside(self, node: Expr, affine: Affine, copy: Copy, tail: Tail) -> Lanes:
        is_narrow = math.prod(self.loops.extents) < 2**28 and node.detail < 2**28
        position = self.position(affine, copy, INT32 if is_narrow else INT64)
        return position.view(f"u{position.dtype.itemsize}") < node.detail

    def position(self, affine: Affine, copy: Copy, dtype: Dtype) -> Lanes:
        """In each lane. It has 64 bits if computed indices differ between those."""
        first, spread = self.offset(affine, copy)
        step = 0 if self.loops.vector is None else affine.steps[self.loops.vector]
        position = self.code.integer(first).astype(dtype if spread is None else INT64)
        if step:
            position = position + self.code.ramp(self.loops.width, step, position.dtype)
        return position if spread is None else position + spread

    def checked(self, node: Expr, given: Lanes, tail: Tail) -> Lanes:
        """A bad index is reported and replaced by 0, so that the kernel can safely run to its end."""
        index = given.astype(INT64)
        wrapped = (
            (index < 0).select(index + node.detail, index)
            if node.kind == "index" and given.dtype.kind == "i"
            else index
        )
        good = wrapped.view(np.uint64) < node.detail
        bad = ~good & tail.mask if good.width and tail.mask is not None else ~good
        with self.code.when(bad.any(), likely=False):
            self.errors[1] = bad.select(index, -(2**63)).fold(FORMULAS["maximum"].emit)
            self.errors[2], self.errors[0] = node.detail, BAD_INDEX if node.kind == "index" else BAD_LABEL
        return good.select(wrapped, 0).astype(node.dtype)

    def required(self, node: Expr, valid: Lanes, tail: Tail) -> Lanes:
        bad = ~valid & tail.mask if valid.width and tail.mask is not None else ~valid
        with self.code.when(bad.any(), likely=False):
            self.errors[1], self.errors[0] = node.detail, NOT_MET
        return valid
