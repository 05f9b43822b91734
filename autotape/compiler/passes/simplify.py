"""Common subexpressions and constants. Runs a graph through a tracer that also applies the rewrites."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.compiler.passes import hoist
from autotape.compiler.passes.complex_parts import (
    in_parts,
    is_complex,
    joined,
    parts_of,
    with_real_ends,
)
from autotape.compiler.passes.library_loops import as_library_loop
from autotape.compiler.passes.loop_products import without_products
from autotape.compiler.passes.merging import before_merging
from autotape.compiler.passes.rewrites import REWRITES, uniform
from autotape.compiler.passes.size_formulas import as_formula
from autotape.core.dispatch import EAGER, interpreting
from autotape.core.op import Attributes, ControlFlow, Declared, Family, Inputs, Op
from autotape.core.primitives import COUNT
from autotape.core.tensor import BORROWED, Array, Tensor, wrap
from autotape.errors import Line
from autotape.graph.complex_forms import Parts
from autotape.graph.evaluate import replay
from autotape.graph.indexing import with_windows
from autotape.graph.inline import inlined
from autotape.graph.ir import Graph, Node, Value, with_graphs
from autotape.graph.prune import prune
from autotape.graph.shape_rules import infer
from autotape.graph.tracer import Tracer
from autotape.kernels.codegen.formulas import is_native
from autotape.ops.custom import custom_op
from autotape.ops.numpy.shapes import broadcast_op, concatenate_op
from autotape.sizes.shapes import broadcast_shapes
from autotape.sizes.symbolic import assumed, replaced


def simplify(graph: Graph, known: Sequence[Array | None] = ()) -> Graph:
    """`known` has the values of those of the first inputs that are constants."""
    with interpreting(EAGER):
        tracer = _Simplifier("a compiled function")
    with tracer.running(), np.errstate(all="ignore"):
        inputs = [tracer.new_tensor(value) for value in graph.inputs]
        given = [x if array is None else wrap(array) for x, array in zip(inputs, known, strict=False)]
        outputs = replay(graph, given + inputs[len(given) :])
        return Graph([x._data for x in inputs], tracer.nodes, list(map(tracer.value_of, outputs)))


def _simple_body(graph: Graph, known: Sequence[Array | None]) -> Graph:
    return prune(simplify(prune(with_windows(graph), checks=True), known), checks=True)


def _spelt_out(attributes: Attributes) -> Attributes:
    return replaced(attributes, lambda size: f"size {size.serial}") if assumed() else attributes


class _Simplifier(Tracer):
    def __init__(self, title: str) -> None:
        super().__init__(title)
        self._results: dict[Any, Any] = {}
        self._constants: dict[Any, Value] = {}
        self._producers: dict[Value, Node] = {}
        self.formulas: dict[Value, Any] = {}  # of the numbers that follow from sizes alone
        self.parts: dict[Value, Parts] = {}
        self._must_check: bool | None = None  # as the op does that is being rewritten into others
        self._line: Line | None = None  # of that op

    def keeps_checks(self) -> bool:
        return self._must_check is not False

    def _is_constant(self, tensor: Tensor) -> bool:
        return type(tensor._data) is np.ndarray

    def value_of(self, tensor: Tensor) -> Value:
        data = tensor._data
        if type(data) is not np.ndarray:
            return data
        key = (data.shape, data.dtype, data.tobytes()) if data.size <= 1024 else id(data)
        if key not in self._constants:
            self._constants[key] = Value(data.shape, data.dtype, self, data)
        return self._constants[key]

    def made_by(self, tensor: Tensor, op: Declared) -> tuple[list[Tensor], Attributes] | None:
        """The inputs and attributes of the op that made the tensor, if it is this one."""
        node = self._producers.get(tensor._data) if type(tensor._data) is Value else None
        if node is None or node.op.original is not op.op:
            return None
        return [wrap(x if x.constant is None else x.constant) for x in node.inputs], node.attributes

    def is_computed(self, tensor: Tensor) -> bool:
        """Whether an elementwise op made it."""
        node = self._producers.get(tensor._data) if type(tensor._data) is Value else None
        return node is not None and node.op.family is Family.ELEMENTWISE

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        if op.holds_graphs:
            return self._control(op, inputs, attributes)
        if self._must_check is not None:
            return self._simplified(op, inputs, attributes)
        self._must_check, self._line = op.may_raise, op.line
        try:
            return self._simplified(op, inputs, attributes)
        finally:
            self._must_check = None

    def _simplified(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        if (
            op.family is Family.ELEMENTWISE
            and (result := self._before_broadcasting(op, inputs, attributes)) is not None
        ):
            return result
        if (
            op.family is Family.ELEMENTWISE
            and (result := before_merging(self, op, inputs, attributes)) is not None
        ):
            return result
        if (result := self.folded(op, inputs, attributes)) is not None:
            return result
        if self.formulas and (result := as_formula(self, op, inputs, attributes)) is not None:
            return result
        if op.is_(COUNT) and not attributes["shape"]:
            self.formulas[(result := self.emit(op, inputs, attributes))._data] = attributes["start"]
            return result
        if op.original is custom_op.op:
            return inputs[: attributes["count"]]
        if op.is_(concatenate_op) and len({x.dtype for x in inputs}) == 1:
            inputs = tuple([x for x in inputs if x.size]) or inputs  # an empty part has no native form
        if (result := in_parts(self, op, inputs, attributes)) is not None:
            return result
        if all(is_native(x.dtype) and x.size for x in inputs) and not op.must_run:
            if (rewrite := REWRITES.get(op.op)) and (
                result := rewrite(self, *inputs, **attributes)
            ) is not None:
                return result
            if op.expand and (result := op.expand(*inputs, **attributes)) is not None:
                return result
        return self.emit(op, inputs, attributes) if (loop := as_library_loop(op, inputs)) is None else loop

    def line_of(self, op: Op) -> Line | None:
        return op.line or self._line

    def emit(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        """The op as it is. A user's opaque op is never merged with its twin: it may draw random numbers."""
        mergeable = not (op.holds_graphs or op.must_run or op.has_effects or op.uses_stack)
        shows_all = op.is_built_in or all(
            type(item) in (int, float, bool, str) for item in attributes.values()
        )
        key = (
            (op.compute, *map(self.value_of, inputs), repr(_spelt_out(attributes)))
            if mergeable and shows_all
            else object()
        )
        if key not in self._results:
            count = len(self.nodes)
            self._results[key] = result = super().apply(op, inputs, attributes)
            if len(self.nodes) > count:
                self._producers.update(dict.fromkeys(self.nodes[-1].outputs, self.nodes[-1]))
                if isinstance(result, Tensor) and not result.size and op.is_built_in:
                    self._results[key] = wrap(np.zeros(result.shape, result.dtype))
        result = self._results[key]
        # A tensor of its own each time, since a view takes note of its origin.
        return tuple(wrap(part._data) for part in result) if type(result) is tuple else wrap(result._data)

    def _before_broadcasting(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        """Compute on the values that are being broadcast, and broadcast the result."""
        shape, narrow = broadcast_shapes(*[x.shape for x in inputs]), []
        for tensor in inputs:
            if source := self.made_by(tensor, broadcast_op):
                tensor = source[0][0]
            elif tensor.ndim and (number := uniform(tensor._data)) is not None:
                tensor = wrap(np.array(number), BORROWED)
            narrow.append(tensor)
        if 0 in shape or all(a is b for a, b in zip(inputs, narrow, strict=True)):
            return None
        result = self.apply(op, tuple(narrow), attributes)
        parts = [
            self.apply(broadcast_op.op, (x,), {"shape": shape})
            for x in (result if type(result) is tuple else [result])
        ]
        return tuple(parts) if type(result) is tuple else parts[0]

    def _control(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        known = [x._data if self._is_constant(x) else None for x in inputs]
        if op.control_flow is ControlFlow.CALL:
            return tuple(replay(inlined(attributes["callee"].graph()), inputs))
        graphs = [item for item in attributes.values() if isinstance(item, Graph)]
        if any(is_complex(x) for graph in graphs for x in (*graph.inputs, *graph.outputs)):
            return self._in_parts(op, inputs, attributes)
        if op.control_flow is ControlFlow.COND:
            if known[0] is not None:
                return tuple(replay(attributes["if_true" if known[0] else "if_false"], inputs[1:]))
            return self.emit(op, inputs, {name: _simple_body(g, known[1:]) for name, g in attributes.items()})
        body = attributes["body"]
        carries = attributes.get("carries", len(body.outputs))
        shared = attributes.get("shared", len(inputs) - carries)
        if op.control_flow is ControlFlow.WHILE:
            test, body = (_simple_body(attributes[name], known[:shared]) for name in ("test", "body"))
            before, body = hoist.split_invariants(body, shared, may_not_run=True)
            unused = [Value(x.shape, x.dtype) for x in before.outputs]
            test = Graph([*unused, *test.inputs], test.nodes, test.outputs)
            return self.emit(op, (*replay(before, inputs[:shared]), *inputs), {"test": test, "body": body})
        if same := [i for i in range(carries) if body.outputs[i] is body.inputs[shared + i]]:
            return self._without_carry(op, inputs, attributes, same[0])
        rows = [None if x is None or uniform(x) is None else x[0, ...] for x in known[shared + carries :]]
        body = _simple_body(body, [*known[:shared], *[None] * carries, *rows])
        if not attributes["length"]:
            return self.emit(op, inputs, {**attributes, "body": body})
        before, body = hoist.split_invariants(body, shared)
        hoisted = replay(before, inputs[:shared])
        attributes = {**attributes, "body": body, "shared": shared + len(hoisted)}
        return without_products(
            (*hoisted, *inputs), attributes, lambda xs, left: self.emit(op, tuple(xs), left)
        )

    def _in_parts(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        """A loop or a branch on the parts of its complex values."""
        changed = with_graphs(with_real_ends, op, attributes)
        if op.control_flow is ControlFlow.SCAN:
            shared, carries = attributes["shared"], attributes["carries"]
            changed["shared"] += sum(map(is_complex, inputs[:shared]))
            changed["carries"] += sum(map(is_complex, inputs[shared : shared + carries]))
        given = [part for x in inputs for part in (parts_of(self, x) if is_complex(x) else [x])]
        found, specs = iter(self._control(op, tuple(given), changed)), infer(op, inputs, attributes)
        assert isinstance(specs, list)
        return tuple(
            [joined(self, [next(found), next(found)], x) if is_complex(x) else next(found) for x in specs]
        )

    def _without_carry(self, op: Op, inputs: Inputs, attributes: Attributes, position: int) -> Any:
        """A carry that never changes is shared."""
        body, place = attributes["body"], attributes["shared"] + position
        order = [place, *[i for i in range(len(inputs)) if i != place]]
        outputs = [*body.outputs[:position], *body.outputs[position + 1 :]]
        counts = {"shared": attributes["shared"] + 1, "carries": attributes["carries"] - 1}
        body = Graph([body.inputs[i] for i in order], body.nodes, outputs)
        results = self._control(op, tuple(inputs[i] for i in order), {**attributes, **counts, "body": body})
        return (*results[:position], inputs[place], *results[position:])
