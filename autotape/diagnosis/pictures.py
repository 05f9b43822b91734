"""The pictures of a tape and of a Graph."""

import importlib.util
import shutil
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from autotape.core.placement import is_placed
from autotape.diagnosis.drawing import Box, drawn
from autotape.diagnosis.history import History
from autotape.graph.ir import Graph, Node, Value
from autotape.tape.record import FLAT, as_ids

_CUTS = {"paused": "stop_recording", "integer": "not floating point", FLAT: "zero slope"}


def draw_tape(history: History, most_ops: int) -> Any:
    record = history.record
    ops, leaves, makers = dict[Hashable, Box](), dict[Hashable, Box](), dict[int, Hashable]()
    for position, entry in enumerate(history.entries):
        if entry.op is None:
            continue
        inputs = []
        for place, (i, (shape, dtype)) in enumerate(zip(entry.input_ids, entry.specs, strict=False)):
            key = makers.get(i, ("tensor", i or (position, place)))
            if i in record.watched:
                key = ("tensor", i)
                leaves[key] = Box([_name(record.variables.get(i)), f"watched {dtype}"], "source")
            elif i not in makers:
                if not shape and i >= 0:
                    continue
                leaves[key] = Box(["Variable" if i < 0 else "constant", str(dtype)], "input")
            inputs.append((key, _shape(shape)))
        cut = record.cuts.get(as_ids(entry.output_ids)[0]) if type(entry.plan) is str else None
        lines = [entry.op.name, *([_CUTS[cut.how]] if cut and cut.how in _CUTS else [])]
        ops[position] = Box(lines, "cut" if cut else "idle" if type(entry.plan) is str else "op", inputs)
        makers.update(dict.fromkeys(as_ids(entry.output_ids), position))
    return drawn(ops, leaves, most_ops)


@dataclass(eq=False, repr=False)
class DrawableGraph(Graph):
    """What a trace recorded. Printing it lists the ops in order."""

    variables: dict[Value, Any] = field(default_factory=dict)  # the inputs that are Variables
    notes: Sequence[str] = ()  # on what is guarded, and why the function was traced again

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *[f"# {line}" for line in self.notes]])

    def draw(self, fused: bool = True, most_ops: int = 80) -> Any:
        """A `graphviz.Digraph` of what is compiled, with a box around each fused group, or of the trace.

        The middle of a graph of more than `most_ops` ops is left out.
        """
        return _draw_graph(self, list(map(self.variables.get, self.inputs)), fused, most_ops)

    def _repr_svg_(self) -> str | None:
        return svg(self.draw)


def _draw_graph(graph: Graph, variables: list[Any], fused: bool, most_ops: int) -> Any:
    groups: dict[Node, str] = {}
    order = graph.nodes
    if fused and not any(map(is_placed, graph.inputs)):
        graph, groups = _compiled(graph)
        order = [*groups, *[node for node in graph.nodes if node not in groups]]
    leaves, numbers = dict[Hashable, Box](), iter(range(len(variables)))
    for value, variable in zip(graph.inputs, variables, strict=True):
        name = f"input {next(numbers)}" if variable is None else _name(variable)
        is_source = variable is not None and variable.trainable
        leaves[value] = Box(
            [name, f"{'trainable ' * is_source}{value.dtype}"], "source" if is_source else "input"
        )
    makers: dict[Value, Hashable] = {value: node for node in graph.nodes for value in node.outputs}

    def edges(values: Sequence[Value]) -> list[tuple[Hashable, str]]:
        shown = [value for value in values if value.constant is None or value.shape]
        leaves.update({v: Box(["constant", str(v.dtype)], "input") for v in shown if v.constant is not None})
        return [(makers.get(value, value), _shape(value.shape)) for value in shown]

    ops: dict[Hashable, Box] = {}
    for node in order:
        inner = sum(len(body.nodes) for body in node.inner() if isinstance(body, Graph))
        ops[node] = Box(
            [node.op.name, *[f"of {inner} ops"] * bool(inner)], "op", edges(node.inputs), groups.get(node)
        )
    ops["results"] = Box(["results"], "input", edges(graph.outputs))
    return drawn(ops, leaves, most_ops)


def _compiled(graph: Graph) -> tuple[Graph, dict[Node, Any]]:
    """The graph as it is compiled, and for its ops in the order in which they run, the title of their box."""
    from autotape.compiler.lowering.attribution import groups_of  # late, since the compiler loads LLVM
    from autotape.compiler.program import optimise, plan_for

    plan, titles = plan_for(optimise(graph)), dict[Node, str | None]()
    for number, (group, _) in enumerate(groups_of(plan), 1):
        for node in group.nodes:
            titles.setdefault(node, f"{group.kind} {number}" if group.kind in ("fused", "eager") else None)
    return plan.graph, titles


def _name(variable: Any) -> str:
    return "tensor" if variable is None else "Variable" if variable.name is None else str(variable.name)


def _shape(shape: Sequence[Any]) -> str:
    return f"[{','.join(map(str, shape))}]"


def svg(draw: Callable[[], Any]) -> str | None:
    """None lets Jupyter show the text."""
    if not (importlib.util.find_spec("graphviz") and shutil.which("dot")):
        return None
    return draw().pipe("svg", encoding="utf-8")
