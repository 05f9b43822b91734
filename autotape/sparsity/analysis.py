"""Runs a graph on sets of input elements in place of values. The result holds for all values.

Integers that follow from constants are computed, so a loop's indices are known. A branch on a value counts
with both its sides, and a loop of unknown length with any number of steps.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from autotape.core.convert import peek
from autotape.core.dispatch import active
from autotape.core.op import ZERO_SLOPE, ControlFlow, Family
from autotape.core.tensor import Array, Shaped, Tensor
from autotape.forward.sweep import Pushforward
from autotape.graph.guesses import with_guesses
from autotape.graph.inline import inlined
from autotape.graph.ir import Graph, Node, Value, specs_of
from autotape.graph.stack import POP, PUSH, Site
from autotape.graph.tracer import trace_closed
from autotape.ops.custom import custom_op
from autotape.ops.numpy.sparse.pattern import Pattern
from autotape.sparsity.structure import WRITES, depends, has_rule, on_everything, operands, write
from autotape.sparsity.unions import Unions
from autotape.tape.record import as_ids
from autotape.tape.zeros.poles import saved_tensors


@dataclass(slots=True)
class _Item:
    """What is known of a value. With neither field it does not vary, and is unknown."""

    sets: Array | None = None
    known: Array | None = None
    is_private: bool = False  # no other array shares its memory
    holders: int = 0  # how many values, which are still to be used, it stands for


class _Analysis:
    def __init__(self, inputs: int) -> None:
        self.unions, self.met_unknown_index = Unions(inputs), False
        self._stacks = defaultdict[Site, list[_Item]](list)
        self._endings: dict[Graph, list[list[Value]]] = {}
        self._expansions: dict[Node, Graph | None] = {}

    def run(self, graph: Graph, inputs: Sequence[_Item]) -> list[_Item]:
        items = dict(zip(graph.inputs, inputs, strict=True))
        _hold(inputs, 1)
        for node, ending in zip(graph.nodes, self._last_uses(graph), strict=True):
            given = [items[x] if x.constant is None else _Item(known=x.constant) for x in node.inputs]
            _hold([items.pop(x) for x in ending], -1)
            _hold(results := self._node(node, given), 1)
            items.update(zip(node.outputs, results, strict=True))
        _hold(list(items.values()), -1)
        return [items[x] if x.constant is None else _Item(known=x.constant) for x in graph.outputs]

    def _last_uses(self, graph: Graph) -> list[list[Value]]:
        if graph not in self._endings:
            last = {x: i for i, node in enumerate(graph.nodes) for x in node.inputs if x.constant is None}
            self._endings[graph] = [[] for _ in graph.nodes]
            for value in last.keys() - set(graph.outputs):
                self._endings[graph][last[value]].append(value)
        return self._endings[graph]

    def _node(self, node: Node, given: list[_Item]) -> list[_Item]:
        op, sets, known = node.op, [x.sets for x in given], [x.known for x in given]
        if op.holds_graphs:
            return self._control(node, given)
        if op.is_(PUSH):
            self._stacks[node.attributes["site"]].append(given[0])
            _hold(given, 1)
            return [_Item()]
        if op.is_(POP):
            return [stack.pop() if (stack := self._stacks[node.attributes["site"]]) else _Item()]
        present = [x for x in sets if x is not None]
        if not present or op.gradient is ZERO_SLOPE:
            return _folded(node, known)
        if len(node.outputs) > 1 or op.is_(custom_op):
            return [
                _Item(on_everything(self.unions, node, present, y.shape) if _varies(y) else None)
                for y in node.outputs
            ]
        if not _varies(node.outputs[0]):
            return [_Item()]
        if op.family is Family.GATHER:
            moved = operands(node, sets, known)
            self.met_unknown_index |= moved is None
            if moved is not None and op.is_(*WRITES):
                is_free = given[0].is_private and not given[0].holders and given[0] is not given[1]
                target = moved[0] if is_free else np.array(moved[0], order="C")
                write(self.unions, node, target, *moved[1:])
                return [_Item(target, is_private=True)]
        if (graph := self._expansion(node)) is not None:
            return self.run(graph, given)
        found = depends(self.unions, node, sets, known)
        is_shared = any(x.is_private and np.may_share_memory(found, x.sets) for x in given)
        return [_Item(found.copy() if is_shared else found)]

    def _expansion(self, node: Node) -> Graph | None:
        """Of an op such as a short convolution, whose simpler ops show more."""
        op = node.op
        if (
            op.family is not Family.STACKED
            or not (op.expand and (op.linear_in or op.bilinear))
            or has_rule(op)
        ):
            return None
        if node not in self._expansions:
            expand, found = op.expand, list[Tensor | None]()

            def expanded(*inputs: Tensor) -> list[Tensor]:
                found.append(expand(*inputs, **node.attributes))
                return [x for x in found if x is not None]

            graph = trace_closed(expanded, specs_of(node.inputs), op.name)
            is_simpler = graph.outputs and not any(inner.op.is_(op) for inner in graph.nodes)
            self._expansions[node] = graph if is_simpler else None
        return self._expansions[node]

    def _control(self, node: Node, given: list[_Item]) -> list[_Item]:
        kind, graphs = node.op.control_flow, [item.graph() for item in node.inner()]
        if kind is ControlFlow.SCAN:
            return self._scan(node, given)
        if kind is ControlFlow.WHILE:
            return self._while(node.attributes["test"], node.attributes["body"], given)
        if kind is not ControlFlow.COND:
            return self.run(graphs[0], given)
        branches = node.attributes["if_true"], node.attributes["if_false"]
        if given[0].known is not None:
            return self.run(branches[not given[0].known], given[1:])
        _hold(given, 1)
        sides = [self.run(branch, given[1:]) for branch in branches]
        _hold(given, -1)
        return [self._either(y, *pair) for y, *pair in zip(node.outputs, *sides, strict=True)]

    def _either(self, value: Shaped, a: _Item, b: _Item) -> _Item:
        if a is b or (a.sets is None and b.sets is None):
            return a if a is b else _Item()
        parts = [x.sets.copy() for x in (a, b) if x.sets is not None]
        return _Item(self.unions.of(value.shape, parts))

    def _scan(self, node: Node, given: list[_Item]) -> list[_Item]:
        body, first, count = (node.attributes[name] for name in ("body", "shared", "carries"))
        shared, carry, xs = given[:first], given[first : first + count], given[first + count :]
        ys: list[Array | None] = [None] * (len(node.outputs) - count)
        _hold([*shared, *xs], 1)
        for i in range(node.attributes["length"])[:: -1 if node.attributes["reverse"] else 1]:
            rows = [_Item(_row(x.sets, i), _row(x.known, i)) for x in xs]
            results = self.run(body, [*shared, *carry, *rows])
            carry = results[:count]
            for position, row in enumerate(results[count:]):
                if row.sets is not None:
                    if (stacked := ys[position]) is None:
                        ys[position] = stacked = np.zeros(node.outputs[count + position].shape, np.int64)
                    stacked[i] = row.sets
        _hold([*shared, *[x for x in xs if not x.is_private]], -1)
        return [*carry, *map(_Item, ys)]

    def _while(self, test: Graph, body: Graph, given: list[_Item]) -> list[_Item]:
        shared, carry, steps = given[: -len(body.outputs)], given[-len(body.outputs) :], 0
        _hold(shared, 1)
        while True:
            _hold(carry, 1)
            (going,) = self.run(test, [*shared, *carry])
            _hold(carry, -1)
            if not going.known:
                break
            carry, steps = self.run(body, [*shared, *carry]), steps + 1
        if going.known is not None:
            return [*carry, _Item(known=np.array(steps))]
        # Each carry's sets take in those of the next step, which closes a circle.
        states = [_Item(self.unions.new(y.shape) if _varies(y) else None) for y in body.outputs]
        for parts in (carry, None):
            for state, part in zip(states, parts or self.run(body, [*shared, *states]), strict=True):
                if state.sets is not None and part.sets is not None:
                    self.unions.add(state.sets, part.sets)
        return [*states, _Item()]


def _hold(items: Sequence[_Item], change: int) -> None:
    for item in items:
        item.holders += change


def _row(array: Array | None, i: int) -> Array | None:
    return None if array is None else array[i, ...]


def _varies(value: Shaped) -> bool:
    return value.dtype.kind in "fc"


def _folded(node: Node, known: Sequence[Array | None]) -> list[_Item]:
    if not node.op.is_built_in or node.op.has_effects or any(type(x) is not np.ndarray for x in known):
        return [_Item() for _ in node.outputs]
    try:
        with np.errstate(all="ignore"):
            results = node.op.compute(*known, **node.attributes)
    except (IndexError, ValueError):  # in a branch that may never be taken
        return [_Item() for _ in node.outputs]
    return [_Item(known=np.asarray(x)) for x in (results if node.returns_tuple else [results])]


def _as_graph(recorded: Pushforward, x: Tensor, y: Tensor) -> tuple[Graph, list[Tensor]]:
    """Also gives its inputs after `x`: those that the ops have saved, and whose values are not known."""
    values, others = {x._id: Value(x.shape, x.dtype)}, dict[Value, Tensor | None]()
    nodes = []

    def outside(shape: tuple[int, ...], dtype: np.dtype[np.generic], saved: Tensor | None) -> Value:
        # The zeros of a tensor may have slopes for another tape.
        is_known = saved is not None and type(saved._data) is np.ndarray
        if (
            saved is not None
            and is_known
            and not any(record.is_recording(saved) for record in active().records)
        ):
            return Value(shape, dtype, constant=saved._data)
        others[value := Value(shape, dtype)] = saved
        return value

    for entry in recorded.steps:
        assert entry.op is not None
        saved, several = saved_tensors(entry), type(entry.output_ids) is tuple
        inputs = [
            values.get(i) or outside(*spec, saved.get(position))
            for position, (i, spec) in enumerate(zip(entry.input_ids, entry.specs, strict=True))
        ]
        outputs = [Value(*spec) for spec in recorded.results_of(entry)]
        values.update(zip(as_ids(entry.output_ids), outputs, strict=True))
        nodes.append(Node(entry.op, tuple(inputs), entry.attributes, tuple(outputs), several))
    result = values.get(y._id) or outside(y.shape, y.dtype, None)
    graph = Graph([values[x._id], *others], nodes, [result])
    return with_guesses(inlined(graph)), [x for x in others.values() if x is not None]


def pattern_behind(
    recorded: Pushforward, x: Tensor, y: Tensor, most: int | None, could_be_known: Callable[[Tensor], bool]
) -> Pattern | None:
    """Of the Jacobian of the vector `y` by the vector `x`, or None if it has more than `most` entries."""
    (graph, saved), analysis = _as_graph(recorded, x, y), _Analysis(x.size)
    (result,) = analysis.run(graph, [_Item(np.arange(1, x.size + 1)), *[_Item() for _ in graph.inputs[1:]]])
    for tensor in saved if analysis.met_unknown_index else ():
        if tensor.dtype.kind in "iu" and tensor.ndim and could_be_known(tensor):
            peek(tensor, "Finding which elements its indices pick")  # so the next trace knows them
    return analysis.unions.pattern(np.zeros(y.size, np.int64) if result.sets is None else result.sets, most)
