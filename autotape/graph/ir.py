"""The Graph: a traced function as a list of ops on values of known shape and dtype."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autotape.core.op import Attributes, ControlFlow, Op
from autotape.core.placement import is_placed
from autotape.core.tensor import Array, Placeholder, Shape, Shaped, Spec, Tensor
from autotape.errors import TraceError, user_line
from autotape.ops.custom import custom_rule
from autotape.sizes.shapes import upper_bound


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
        self.trace.wanted.append(self)
        return TraceError(
            f"{action} at {user_line()} needs the values of a tensor, but {self.trace.title} is being "
            "traced, and knows only shapes and dtypes. Keep shapes independent of values, and use "
            "at.define_op for code that needs arrays."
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

    def inner(self) -> list[Subgraph]:
        """The graphs, or the callee, that the op runs."""
        return subgraphs(self.op, self.attributes)

    @property
    def may_raise(self) -> bool:
        return self.op.may_raise or any(
            item.graph().may_raise for item in self.inner() if isinstance(item, Graph) or item.is_inline
        )


class Subgraph:
    """An attribute of an op of control flow: a graph, or a function that is compiled apart."""

    is_inline = False  # it is a composite, whose ops take its place when it is differentiated or compiled

    def graph(self) -> Graph:
        raise NotImplementedError

    def with_graph(self, graph: Graph) -> Subgraph:
        """The same function, with other sizes."""
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class Graph(Subgraph):
    inputs: Sequence[Value]
    nodes: list[Node]
    outputs: Sequence[Value]
    # The inputs that came from closures, by tensor ID. A custom gradient may have closed over the same.
    captured: dict[int, Value] = field(default_factory=dict)
    # While an enclosing graph is replayed: from the tensors of its trace to those of this run.
    enclosing: Callable[[Tensor], Tensor] | None = None
    singularity: int | None = None  # the cache of poles.in_graph
    augments: list[Node] | None = (
        None  # the nodes of the body that this one repeats while it pushes residuals
    )

    def graph(self) -> Graph:
        return self

    @property
    def widest(self) -> int:
        """The size of the largest result of any node, here or in a nested graph."""
        sizes = [upper_bound(value.size) for node in self.nodes for value in node.outputs]
        return max([0, *sizes, *[widest_inside(node.op, node.attributes) for node in self.nodes]])

    @functools.cached_property
    def has_branches(self) -> bool:
        return any(has_branches(node.op, node.attributes) for node in self.nodes)

    @functools.cached_property
    def may_raise(self) -> bool:
        return any(node.may_raise for node in self.nodes)

    def __repr__(self) -> str:
        return "\n".join(self._lines({}))

    def _lines(self, names: dict[Value, str]) -> list[str]:
        def use(value: Value) -> str:
            if value.constant is None:
                return names[value]
            return (
                repr(value.constant.item())
                if value.shape == () and not is_placed(value)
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


def subgraphs(op: Op, attributes: Attributes) -> list[Subgraph]:
    return [item for item in attributes.values() if isinstance(item, Subgraph)] if op.holds_graphs else []


def with_graphs(change: Callable[[Graph], Graph], op: Op, attributes: Attributes) -> Attributes:
    """The attributes, with each Graph among them changed."""
    if not op.holds_graphs:
        return attributes
    return {key: change(item) if isinstance(item, Graph) else item for key, item in attributes.items()}


def composite_graph(op: Op, attributes: Attributes) -> Graph | None:
    """If the op calls a composite, the graph of that."""
    return next((item.graph() for item in subgraphs(op, attributes) if item.is_inline), None)


def widest_inside(op: Op, attributes: Attributes) -> int:
    if rule := custom_rule(op, attributes):
        return rule.widest
    return max([item.graph().widest for item in subgraphs(op, attributes)], default=0)


def has_collective(op: Op, attributes: Attributes) -> bool:
    """Whether the parts of a placement exchange values in the op, or in the graphs that it runs."""
    nodes = [node for item in subgraphs(op, attributes) for node in item.graph().nodes]
    return op.is_collective or any(has_collective(node.op, node.attributes) for node in nodes)


def has_branches(op: Op, attributes: Attributes) -> bool:
    """Whether the op decides at run time which of its inputs it uses."""
    return op.control_flow in (ControlFlow.COND, ControlFlow.WHILE) or any(
        item.graph().has_branches for item in subgraphs(op, attributes)
    )


def specs_of(items: Iterable[Shaped]) -> list[Spec]:
    return [Spec(item.shape, item.dtype) for item in items]


def type_name(value: Value) -> str:
    return f"{'parallel ' * is_placed(value)}{value.dtype}[{','.join(map(str, value.shape))}]"


def _shown(attribute: Any) -> str:
    if isinstance(attribute, slice):
        return f"{attribute.start}:{'' if attribute.stop is None else attribute.stop}:{attribute.step}"
    if isinstance(attribute, tuple):
        return f"({', '.join(map(_shown, attribute))})"
    return str(getattr(attribute, "__name__", attribute))
