"""The Graph: a traced function as a list of ops on values of known shape and dtype."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autotape.core.registry import Attributes, Op, Shape
from autotape.core.sizes import is_parallel, largest
from autotape.core.tensor import HOOKS, Array, Placeholder
from autotape.errors import TraceError, user_line


class Value(Placeholder):
    """An input of a graph, a constant, or the result of a node."""

    __slots__ = ("constant", "dtype", "shape", "trace")

    def __init__(self, shape: Shape, dtype: np.dtype[Any], trace: Any = None, constant: Array | None = None):
        self.shape = shape
        self.dtype = dtype
        self.trace = trace
        self.constant = constant

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def refusal(self, action: str) -> Exception:
        if self.trace is None or not self.trace.is_open:
            return TraceError(
                f"a traced tensor escaped from {self.trace.title if self.trace else 'a trace'} and was "
                f"used at {user_line()}. It has no values. Return it from the function, or assign it to an "
                "at.Variable, in place of storing it in a list, an attribute or a global."
            )
        return TraceError(
            f"{action} at {user_line()} needs the values of a tensor, but {self.trace.title} is being "
            "traced, and knows only shapes and dtypes. Use at.cond or at.where in place of `if` and of "
            "boolean masks, at.while_loop or at.scan for loops, Python integers for shapes, at.take to index "
            "a NumPy array, and at.define_op for code that needs arrays."
        )

    def __repr__(self) -> str:
        return f"traced {type_name(self)}"


@dataclass(eq=False, slots=True)
class Node:
    op: Op
    inputs: tuple[Value, ...]
    attributes: Attributes
    outputs: tuple[Value, ...]
    returns_tuple: bool = False

    def inner(self) -> list[Any]:
        """The graphs, or the callee, that the op runs."""
        return inner_graphs(self.op, self.attributes)

    @property
    def may_raise(self) -> bool:
        return self.op.may_raise or any(isinstance(item, Graph) and item.may_raise for item in self.inner())


@dataclass(eq=False, repr=False)
class Graph:
    """What a trace recorded. Printing it lists the ops in order."""

    inputs: Sequence[Value]
    nodes: list[Node]
    outputs: Sequence[Value]
    # The inputs that came from closures, by tensor ID. A custom gradient may have closed over the same.
    captured: dict[int, Value] = field(default_factory=dict)
    # While an enclosing graph is replayed: from the tensors of its trace to those of this run.
    enclosing: Any = None
    variables: dict[Value, Any] = field(default_factory=dict)  # the inputs that are Variables, for pictures
    singularity: int | None = None  # the cache of poles.in_graph

    @property
    def widest(self) -> int:
        """The size of the largest result of any node, here or in a nested graph."""
        sizes = [largest(value.size) for node in self.nodes for value in node.outputs]
        return max(
            [
                0,
                *sizes,
                *[getattr(item, "widest", 0) for node in self.nodes for item in node.attributes.values()],
            ]
        )

    def on_replica(self, replica: int) -> Graph:
        return HOOKS["specialise"](self, replica)

    @functools.cached_property
    def has_branches(self) -> bool:
        return any(has_branches(node.op, node.attributes) for node in self.nodes)

    @functools.cached_property
    def may_raise(self) -> bool:
        return any(node.may_raise for node in self.nodes)

    def draw(self, fused: bool = True, most_ops: int = 80) -> Any:
        """A `graphviz.Digraph` of what is compiled, with a box around each fused group, or of the trace.

        The middle of a graph of more than `most_ops` ops is left out.
        """
        return HOOKS["draw_graph"](self, fused, most_ops)

    def _repr_svg_(self) -> str | None:
        return HOOKS["svg"](self)

    def __repr__(self) -> str:
        return "\n".join(self._lines({}))

    def _lines(self, names: dict[Value, str]) -> list[str]:
        def use(value: Value) -> str:
            if value.constant is None:
                return names[value]
            return (
                repr(value.constant.item())
                if value.shape == () and not is_parallel(value)
                else f"constant {type_name(value)}"
            )

        def define(values: Sequence[Value]) -> str:
            names.update({value: f"v{len(names) + i}" for i, value in enumerate(values)})
            return ", ".join(f"{names[value]}: {type_name(value)}" for value in values)

        lines = [f"graph({define(self.inputs)}):"]
        for node in self.nodes:
            nested = {key: item for key, item in node.attributes.items() if isinstance(item, Graph)}
            plain = [f"{key}={_shown(item)}" for key, item in node.attributes.items() if key not in nested]
            arguments = ", ".join([*map(use, node.inputs), *plain])
            lines.append(f"  {define(node.outputs)} = {node.op.name}({arguments})")
            for key, graph in nested.items():
                head, *rest = graph._lines(dict(names))
                lines += [f"    {key} = {head}", *[f"    {line}" for line in rest]]
        return [*lines, f"  return {', '.join(map(use, self.outputs))}"]


def inner_graphs(op: Any, attributes: Attributes) -> list[Any]:
    return [x for x in attributes.values() if hasattr(x, "widest")] if op.runs_graphs else []


def meets(op: Any, attributes: Attributes) -> bool:
    """Whether replicas exchange values in the op, or in the graphs that it runs."""
    graphs = [x if isinstance(x, Graph) else x.graph(0) for x in inner_graphs(op, attributes)]
    return op.meets or any(meets(node.op, node.attributes) for graph in graphs for node in graph.nodes)


def has_branches(op: Any, attributes: Attributes) -> bool:
    """Whether the op decides at run time which of its inputs it uses."""
    return op.runs_graphs and (
        op.name in ("cond", "while_loop")
        or any(getattr(x, "has_branches", False) for x in attributes.values())
    )


def chosen(items: Sequence[Any], marks: Sequence[bool]) -> list[Any]:
    return [item for item, marked in zip(items, marks, strict=True) if marked]


def spread(items: Sequence[Any], marks: Sequence[bool]) -> list[Any]:
    """The inverse of `chosen`: the items at the marked places, and None between."""
    given = iter(items)
    return [next(given) if marked else None for marked in marks]


def through_carries(
    step: Callable[[list[bool]], list[bool]], inputs: Sequence[bool], shared: int, carries: int
) -> tuple[list[bool], list[bool]]:
    """The marks of a loop body's inputs and outputs, once `step` has spread them through its carries."""
    marks = list(inputs)
    while True:
        before, found = marks[shared : shared + carries], step(marks)
        after = [a or b for a, b in zip(before, found, strict=False)]
        if after == before:
            return marks, after + found[carries:]
        marks[shared : shared + carries] = after


def type_name(value: Value) -> str:
    return f"{'parallel ' * is_parallel(value)}{value.dtype}[{','.join(map(str, value.shape))}]"


def _shown(attribute: Any) -> str:
    if isinstance(attribute, slice):
        return f"{attribute.start}:{'' if attribute.stop is None else attribute.stop}:{attribute.step}"
    if isinstance(attribute, tuple):
        return f"({', '.join(map(_shown, attribute))})"
    return str(getattr(attribute, "__name__", attribute))
