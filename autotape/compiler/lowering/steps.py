"""A plan: the steps that a graph becomes, each with the buffers that it reads and writes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from autotape.compiler.lowering.expressions import Affine, Buffer, Expr, Layout, walk
from autotape.core.tensor import Shape
from autotape.graph.ir import Graph, Node, Value


class Stage(NamedTuple):
    """For each position in `domain`, `value` goes to `target` at `offset`."""

    domain: Shape
    value: Expr
    target: Buffer
    offset: Affine
    combine: str | None = None  # the formula that joins the values for one place; None if there is just one
    onto: bool = False  # whether what the place held counts as the first of them
    chunk_step: int = 0  # how far apart the partial results of chunks lie
    origin: Node | None = None  # the op whose result it stores

    def roots(self) -> list[Expr]:
        return [self.value, *[term for term, _ in self.offset.terms]]

    @property
    def is_store(self) -> bool:
        return self.combine is None and not self.offset.terms


class Loops(NamedTuple):
    """How a kernel runs through its domain."""

    extents: Shape  # an axis that has been merged into the next has extent 1
    order: tuple[int, ...]  # outermost first
    unrolled: tuple[int, ...]
    vector: int | None
    width: int
    cycles: float = 0
    split: int | None = None  # the axis that chunks share out
    share: int = 0
    chunks: int = 1

    def trips(self, axis: int) -> int:
        return -(-self.extents[axis] // self.width) if axis == self.vector else self.extents[axis]


@dataclass(eq=False)
class Step:
    reads: list[Buffer]
    writes: list[Buffer]
    origins: tuple[Node, ...] = field(default=(), kw_only=True)  # the ops whose results it stores


@dataclass(eq=False)
class Kernel(Step):
    """Stages over one domain, in one nest of loops."""

    stages: list[Stage]
    nodes: list[Expr]
    loops: Any = None

    @classmethod
    def of(cls, stages: list[Stage]) -> Kernel:
        nodes = walk(root for stage in stages for root in stage.roots())
        reads = [node.detail for node in nodes if node.kind == "load"]
        reads += [stage.target for stage in stages if stage.onto]
        writes = dict.fromkeys(stage.target for stage in stages)
        origins = dict.fromkeys(stage.origin for stage in stages if stage.origin)
        return cls(list(dict.fromkeys(reads)), list(writes), stages, nodes, origins=tuple(origins))

    @property
    def domain(self) -> Shape:
        return self.stages[0].domain


@dataclass(eq=False)
class Copy(Step):
    """Fills the one buffer that it writes from consecutive elements of the one that it reads."""

    start: int = 0


@dataclass(eq=False)
class Native(Step):
    """A kernel that was compiled apart."""

    address: int
    chunks: int
    arguments: list[int | Layout]
    cycles: float
    may_fail: bool = False  # it then takes the error record first
    owner: object = None  # of code that is freed with the last program that uses it


@dataclass(eq=False)
class Callback(Step):
    """An op with no native form, which runs eagerly."""

    node: Node
    inputs: list[Layout]


@dataclass(eq=False)
class Control(Step):
    """A scan, cond or while_loop. An input is None if it is a constant, or a carry in its result's buffer."""

    nest: Nest
    inputs: list[Layout | None]

    @property
    def plans(self) -> list[Plan]:
        return [item.plan for item in nested_items(self.nest) if isinstance(item, Segment)]


@dataclass(eq=False)
class Plan:
    inputs: list[Buffer]
    steps: list[Step]
    outputs: list[Buffer]
    graph: Any = None
    # Filled by the memory pass
    aliases: dict[Buffer, Buffer] = field(default_factory=dict)
    offsets: dict[Buffer, int] = field(default_factory=dict)
    nbytes: int = 0


class Segment(NamedTuple):
    """Consecutive ops on arrays, inside a loop or a branch."""

    plan: Plan


class Nest(NamedTuple):
    """A loop or a branch, with a block for each of its graphs."""

    node: Node
    blocks: dict[str, Block]


Item = Node | Segment | Nest  # a Node is scalar code, a small write, a push or a pop


class Block(NamedTuple):
    graph: Graph
    items: list[Item]
    dying: list[list[Value]]  # the values that are no longer needed: at the start, and after each item
    placed: set[Value]  # those that are computed straight onto a stack, or into a scan's result


def nested_items(nest: Nest) -> Iterator[Item]:
    for block in nest.blocks.values():
        for item in block.items:
            yield from nested_items(item) if isinstance(item, Nest) else [item]
