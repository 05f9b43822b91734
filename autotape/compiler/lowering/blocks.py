"""Orders the body of a loop or a branch, and divides it into scalar code and plans of kernels.

Scalars and tiny arrays live in registers. An array is updated in place by the last item that needs it.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence

from autotape.compiler.lowering.memory import plan_memory
from autotape.compiler.lowering.steps import Block, Item, Nest, Plan, Segment
from autotape.compiler.lowering.storing import kind_of
from autotape.compiler.passes.checkpoints import LoopParts, with_checkpoints
from autotape.core.op import ControlFlow
from autotape.graph.ir import Graph, Node, Value
from autotape.graph.stack import POP, PUSH, uses_stack
from autotape.kernels.codegen.formulas import FORMULAS, is_native
from autotape.sizes.symbolic import estimate, is_within

TINY = 16  # elements
_TINY_TERMS = 64  # of a sum, as in the product of two tiny matrices
_FRACTION = 4  # a write into at most this part of an array never needs a copy of the rest
_IN_REGISTERS = ("map", "view", "fold", "reduction", "check", "padding", "pieces")
Planner = Callable[[Graph], Plan]


def is_tiny(value: Value) -> bool:
    return is_within(value.size, TINY) and is_native(value.dtype)


def nest_for(node: Node, plan_for: Planner, owned: Collection[int] = ()) -> Nest:
    """A branch may overwrite the inputs at the positions that are `owned`."""
    if node.op.control_flow is ControlFlow.COND:
        positions, rows = [i - 1 for i in owned if i], 0
    else:
        shared, carries, _ = LoopParts.of(node)
        positions = list(range(shared, shared + carries))
        rows = len(node.attributes["body"].outputs) - carries
    blocks = {
        name: _Scheduler(graph, plan_for).block(() if name == "test" else positions, rows)
        for name, graph in node.attributes.items()
        if isinstance(graph, Graph)
    }
    return Nest(node, blocks)


def _is_control(node: Node) -> bool:
    return kind_of(node) == "control"


def _consumed(node: Node) -> Sequence[Value]:
    """The arrays that the node would like to overwrite."""
    if not _is_control(node):
        found = node.inputs[:1] if kind_of(node) == "update" else ()
    elif node.op.control_flow is ControlFlow.COND:
        shapes = {x.shape for x in node.outputs}
        found = tuple([x for x in node.inputs if x.shape in shapes])
    else:
        shared, carries, _ = LoopParts.of(node)
        found = node.inputs[shared : shared + carries]
    return [x for x in found if x.size > 1 and x.constant is None]


def _readers_first(nodes: Sequence[Node]) -> Iterator[Node]:
    """Whatever else reads an array goes before the node that would overwrite it, where it can."""
    producers = {value: node for node in nodes for value in node.outputs}
    places = {node: place for place, node in enumerate(nodes)}
    readers = defaultdict(list)
    for node in nodes:
        for value in node.inputs:
            readers[value].append(node)
    queue, done, waiting = deque(nodes), set[Node](), set[Node]()

    def ahead(reader: Node) -> set[Node]:
        """The reader and what it still waits for, if none of that has to stay in its place."""
        found, stack = set[Node](), [reader]
        while stack:
            if (node := stack.pop()) in done or node in found:
                continue
            if node in waiting or node.op.must_run or (node.op.holds_graphs and uses_stack(node)):
                return set()
            found.add(node)
            stack += [producers[x] for x in node.inputs if x in producers]
        return found

    while queue:
        if (node := queue.popleft()) in done:
            continue
        if node not in waiting:
            waiting.add(node)
            early = set[Node]().union(*[ahead(other) for x in _consumed(node) for other in readers[x]])
            if early:
                queue.extendleft([node, *sorted(early, key=places.__getitem__, reverse=True)])
                continue
        done.add(node)
        yield node


class _Scheduler:
    def __init__(self, graph: Graph, plan_for: Planner) -> None:
        self.graph, self.plan_for = with_checkpoints(graph), plan_for
        self.uses: dict[Value, list[Node | None]] = defaultdict(list)  # None for the graph's result
        for node in self.graph.nodes:
            for value in node.inputs:
                self.uses[value].append(node)
        for value in graph.outputs:
            self.uses[value].append(None)
        self.terms: set[Value] = set()  # in registers, though not tiny

    def block(self, owned_inputs: Collection[int], rows: int) -> Block:
        graph, groups = self.graph, self.grouped()
        last = {
            x: i
            for i, nodes in enumerate(groups)
            for node in _listed(nodes)
            for x in (*node.inputs, *node.outputs)
        }
        last |= dict.fromkeys(graph.outputs, len(groups))
        dying = defaultdict(list)
        for value in (*[x for x in graph.inputs if x not in last], *last):
            dying[last.get(value, -1)].append(value)
        owned = {graph.inputs[i] for i in owned_inputs}
        items: list[Item] = []
        placed: set[Value] = set()
        for position, group in enumerate(groups):
            spare = [x for x in dying[position] if x in owned]
            if isinstance(group, list):
                made = [x for node in group for x in node.outputs if last[x] > position]
                placed |= {x for x in made if self.has_a_place(x, graph.outputs[len(graph.outputs) - rows :])}
                items.append(self.segment(group, made, spare, placed))
            elif _is_control(group):
                donated = [i for i, x in enumerate(group.inputs) if x in spare and group.inputs.count(x) == 1]
                items.append(nest_for(group, self.plan_for, donated))
            else:
                items.append(group)
            owned |= {x for node in _listed(group) if not node.op.is_(POP) for x in node.outputs} - placed
        return Block(graph, items, [dying[i] for i in range(-1, len(groups))], placed)

    def has_a_place(self, value: Value, rows: Sequence[Value]) -> bool:
        """Whether it is best computed where it has to end up: on a stack, or in a row of a scan's result."""
        uses = self.uses[value]
        is_kept = value in rows or any(node and node.op.is_(PUSH) for node in uses)
        is_overwritten = any(node and value in _consumed(node) for node in uses)
        return is_kept and not (is_tiny(value) or is_overwritten) and uses.count(None) <= (value in rows)

    def grouped(self) -> list[Node | list[Node]]:
        """Each list of nodes becomes a plan. Scalar code moves ahead of it, so as not to break up fusion."""
        groups: list[Node | list[Node]] = []
        plan, pushes, pending = list[Node](), list[Node](), set[Value]()
        for node in [*_readers_first(self.graph.nodes), None]:
            waits = node is not None and not pending.isdisjoint(node.inputs)
            if node and node.op.uses_stack:
                (pushes if waits else groups).append(node)
            elif node is None or _is_control(node) or self.writes_little(node):
                groups += [*([plan] if plan else []), *pushes, *([node] if node else [])]
                plan, pushes, pending = [], [], set()
            elif not waits and self.is_scalar(node):
                groups.append(node)
            else:
                plan.append(node)
                pending.update(node.outputs)
        return groups

    def writes_little(self, node: Node) -> bool:
        if kind_of(node) != "update":
            return False
        target, values, _ = node.inputs
        return is_tiny(values) or estimate(_FRACTION * values.size - target.size) <= 0

    def is_scalar(self, node: Node) -> bool:
        kind = kind_of(node)
        if kind == "window":
            return is_tiny(node.outputs[0])
        if kind not in _IN_REGISTERS or not all(is_tiny(x) or x in self.terms for x in node.inputs):
            return False
        if all(map(is_tiny, node.outputs)):
            return True
        (result, *_), formula = node.outputs, FORMULAS.get(node.op.formula or "")
        is_summed = all(x and kind_of(x) in ("fold", "reduction") for x in self.uses[result])
        if (
            is_summed
            and is_within(result.size, _TINY_TERMS)
            and node.op.is_built_in
            and (not formula or formula.cost == 1)
        ):
            self.terms.add(result)
        return result in self.terms

    def segment(
        self, nodes: list[Node], outputs: list[Value], spare: list[Value], placed: set[Value]
    ) -> Segment:
        producers = {value: node for node in nodes for value in node.outputs}
        taken = [x for node in nodes for x in node.inputs if x.constant is None and x not in producers]
        inputs = list(dict.fromkeys(taken))
        plan = self.plan_for(Graph(inputs, nodes, outputs))

        def base_of(value: Value) -> Value:
            while value in producers and kind_of(producers[value]) == "update":
                value = producers[value].inputs[0]
            return value

        pairs = [
            (new, old)
            for new in outputs
            for old in spare
            if (new.size, new.dtype) == (old.size, old.dtype) and not is_tiny(new) and new not in placed
        ]
        pairs.sort(key=lambda pair: base_of(pair[0]) is not pair[1])
        plan_memory(plan, [(plan.outputs[outputs.index(a)], plan.inputs[inputs.index(b)]) for a, b in pairs])
        return Segment(plan)


def _listed(group: Node | list[Node]) -> list[Node]:
    return group if isinstance(group, list) else [group]
