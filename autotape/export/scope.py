"""Translates a Graph, node by node: by a rule, by a formula in simpler ops, or by the op's expansion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from autotape.core.op import ControlFlow, Declared, Op
from autotape.core.tensor import Shape, Tensor, wrap
from autotape.errors import UnsupportedError, user_line
from autotape.export.builder import INT64, Builder, Names, Wire
from autotape.export.sizes import NoOperator, Sizes
from autotape.graph.ir import Graph, Node, Value, specs_of
from autotape.graph.tracer import trace_closed
from autotape.kernels import Dtype
from autotape.sizes.symbolic import NeedsNumber, Size

F = TypeVar("F", bound=Callable[..., Any])
# A rule takes the scope, the node, its inputs as wires, and its attributes. A formula takes tensors and the
# attributes. Either gives None where it does not apply. Results are cast to the node's dtypes afterwards.
RULES: dict[Op, Callable[..., Any]] = {}
FORMULAS: dict[Op, Callable[..., Any]] = {}
COMPOSITES: dict[object, Callable[..., Any]] = {}  # rules that take a composite's options


def rule(*ops: Declared) -> Callable[[F], F]:
    return _entering(RULES, [op.op for op in ops])


def formula(*ops: Declared) -> Callable[[F], F]:
    return _entering(FORMULAS, [op.op for op in ops])


def composite_rule(*functions: Any) -> Callable[[F], F]:
    return _entering(COMPOSITES, [function.__wrapped__ for function in functions])


def _entering(table: dict[Any, Any], keys: Sequence[object]) -> Callable[[F], F]:
    def enter(function: F) -> F:
        table.update(dict.fromkeys(keys, function))
        return function

    return enter


class Scope(Builder):
    sizes: Sizes

    def __init__(self, names: Names, outer: Scope | None = None) -> None:
        super().__init__(names, outer and outer.root)
        # The sources of composites that a rule has replaced, and whose own ops are thus not in the model.
        self.mapped: list[object] = outer.mapped if outer else []
        self.origins: dict[Wire, tuple[Op, list[Wire]]] = {}  # for rules that look back
        if outer:
            self.sizes = outer.sizes

    def inner(self) -> Scope:
        return Scope(self.names, self)

    def vector(self, sizes: Sequence[Any]) -> Wire:
        if Size not in map(type, sizes):
            return self.integers(sizes)
        parts = [self.unsqueezed(self.sizes(n), 0) if type(n) is Size else self.integers([n]) for n in sizes]
        return self("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def reshaped(self, x: Wire, shape: Sequence[Any]) -> Wire:
        fixed = [n for n in shape if type(n) is not Size]
        if len(fixed) == len(shape) - 1 and all(fixed):
            return self("Reshape", x, self.integers([-1 if type(n) is Size else n for n in shape]))
        return self("Reshape", x, self.vector(shape), allowzero=1)

    def expanded(self, x: Wire, shape: Shape) -> Wire:
        return self("Expand", x, self.vector(shape))

    def zeros(self, shape: Shape, dtype: Dtype) -> Wire:
        return self.several("ConstantOfShape", [self.vector(shape)], [dtype], value=np.zeros(1, dtype))[0]

    def counting(self, count: int) -> Wire:
        return self("Range", self.integers(0), self.sizes(count), self.integers(1))

    def translated(self, graph: Graph, inputs: Sequence[Wire], is_users: bool = True) -> list[Wire]:
        """Errors name a node of the user's graph, and not one of the formulas that stand for it."""
        wires = {value: replace(x, shape=value.shape) for value, x in zip(graph.inputs, inputs, strict=True)}

        def wire_of(value: Value) -> Wire:
            return wires[value] if value.constant is None else self._compact(value.constant)

        for node in _needed(graph):
            try:
                results = self._node(node, list(map(wire_of, node.inputs)))
            except (NoOperator, NeedsNumber) as error:
                if not is_users:
                    raise
                raise _refusal(node, error) from None
            wires.update(zip(node.outputs, results, strict=True))
        return list(map(wire_of, graph.outputs))

    def _compact(self, array: Any) -> Wire:
        """A broadcast constant is stored without its copies."""
        if array.size < 2 or 0 not in array.strides:
            return self.constant(array)
        once = array[tuple([slice(None if step else 1) for step in array.strides])]
        if once.size == array.size:
            return self.constant(array)
        return replace(self.expanded(self.constant(once), array.shape), shape=array.shape)

    def _node(self, node: Node, inputs: list[Wire]) -> list[Wire]:
        op = node.op.op
        for value in (*node.inputs, *node.outputs):
            require_storable(value.dtype)
        if not node.may_raise and all(map(is_empty, node.outputs)):
            found: Any = [self.zeros(value.shape, value.dtype) for value in node.outputs]
        else:
            found = RULES[op](self, node, *inputs, **node.attributes) if op in RULES else None
        for function in (FORMULAS.get(op), op.expand):
            if found is None and function:
                found = self.traced(function, inputs, **node.attributes)
        if found is None:
            raise NoOperator("it" if op not in RULES else f"it on {', '.join(str(x.dtype) for x in inputs)}")
        results = [
            replace(self.cast(x, value.dtype), shape=value.shape)
            for x, value in zip([found] if isinstance(found, Wire) else found, node.outputs, strict=True)
        ]
        if len(results) == 1:
            self.origins.setdefault(results[0], (op, inputs))
        return results

    def traced(self, function: Callable[..., Any], inputs: Sequence[Wire], /, **options: Any) -> Any:
        """The wires for a function of tensors, or None if it gives that."""
        unknown = [x for x in inputs if x.constant is None]

        def body(*tensors: Tensor) -> Sequence[Tensor]:
            rest = iter(tensors)
            result = function(
                *[next(rest) if x.constant is None else wrap(x.constant) for x in inputs], **options
            )
            return () if result is None else result if isinstance(result, tuple | list) else [result]

        with np.errstate(all="ignore"):
            graph = trace_closed(body, specs_of(unknown), "a formula")
        return self.translated(graph, unknown, is_users=False) or None

    def tied(self, results: Sequence[Wire]) -> list[Wire]:
        """The same values, which now cannot be had without the checks."""
        if not self.checks:
            return list(results)
        zero = self.passed()
        return [
            replace(self._tied(x, zero), shape=x.shape) if x.shape else self.squeezed(self._tied(x, zero), 0)
            for x in results
        ]

    def _tied(self, x: Wire, zero: Wire) -> Wire:
        shape = self("Shape", x) if x.shape else self.constant(np.ones(1, INT64))
        return self("Reshape", x, self("Add", shape, zero), allowzero=1)


def require_storable(dtype: Dtype) -> None:
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise NoOperator(f"{dtype}")


def is_empty(value: Value | Wire) -> bool:
    """For all sizes."""
    return any(type(size) is int and not size for size in value.shape)


def _needed(graph: Graph) -> list[Node]:
    """Unlike `prune`, it leaves loops whole, so that a rule can recognise them."""
    live, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs) or node.may_raise or node.op.must_run:
            live.update(node.inputs)
            nodes.append(node)
    return nodes[::-1]


def _refusal(node: Node, error: BaseException) -> UnsupportedError:
    name = getattr(node.attributes.get("callee"), "__name__", node.op.name)
    where = f"the op {name!r} at {(node.op.line or user_line()).quoted()} cannot be exported"
    if node.op.control_flow is ControlFlow.REVERSE:
        return UnsupportedError(f"{where}. It is the gradient of a loop or a branch: use at.jvp for that.")
    if isinstance(error, NeedsNumber):
        return UnsupportedError(f"{where} with a dynamic size. Leave its axes out of dynamic_axes.")
    return UnsupportedError(
        f"{where}, since ONNX Runtime has no operator for {error}. Write it with other ops, or compute it "
        "outside the exported function."
    )
