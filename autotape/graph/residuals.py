"""Chooses which values of a forward pass are kept for its reverse pass, and which are computed again.

Cheap ops may run again. The values that are kept must cut every path of such ops from the rest of the
forward pass to what the rules name, and the choice is the cut with the fewest bytes.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from autotape.core.op import Family
from autotape.graph.ir import Node, Value
from autotape.introspection.libraries import words
from autotape.ops.numpy.windows import CHECKED_INDEX, WINDOW
from autotape.sizes.shapes import upper_bound

# These take less time than storing and loading their result.
_CHEAP = words(
    "add subtract multiply negative square absolute sign copysign signbit maximum minimum where relu "
    "zero_rule "
    "floor ceil trunc rint astype copy positive stop_gradient isnan isinf isfinite equal not_equal less "
    "less_equal greater greater_equal logical_and logical_or logical_xor logical_not bitwise_and bitwise_or "
    "bitwise_xor invert left_shift right_shift"
)
_End = tuple[Value, bool]  # a value's side towards its uses, or if true, towards its inputs


def nbytes(value: Value) -> int:
    return upper_bound(value.size) * value.dtype.itemsize


def is_cheap(node: Node) -> bool:
    op = node.op
    if op.family is Family.VIEW or op.is_(WINDOW, CHECKED_INDEX):
        return True
    return op.is_built_in and op.family is Family.ELEMENTWISE and op.formula in _CHEAP


class Residuals:
    """`prices` has the bytes that it costs to have an input again, where that is below its size."""

    def __init__(self, nodes: Sequence[Node], prices: Mapping[Value, float]) -> None:
        self._prices, self._least = dict(prices), dict(prices)
        self.recipes = {node.outputs[0]: node for node in nodes if is_cheap(node)}
        for value, node in self.recipes.items():
            self._least[value] = min(nbytes(value), sum(map(self.price, node.inputs)))
        self.kept: dict[Value, None] = {}
        self.recomputed: set[Value] = set()

    def price(self, value: Value) -> float:
        """Of having this value alone."""
        return 0 if value.constant is not None else self._least.get(value, nbytes(value))

    def provide(self, needed: Collection[Value]) -> None:
        """Adds to `kept` and `recomputed`. What earlier calls chose stays, and is free."""
        flow: dict[Value, float] = defaultdict(float)
        senders: dict[Value, dict[Value, float]] = defaultdict(dict)  # the flow into a value, by its use
        blocked: dict[_End, None] = {}
        for value in self._missing(needed):
            while self._augment(value, flow, senders, blocked):
                pass
        pending = self._missing(needed)
        while pending:
            value = pending.pop()
            if value in self.kept or value in self.recomputed:
                continue
            if (value, True) in blocked:
                self.recomputed.add(value)
                pending += self._missing(self.recipes[value].inputs)
            else:
                self.kept[value] = None

    def _missing(self, values: Iterable[Value]) -> list[Value]:
        return [x for x in values if x.constant is None and x not in self.kept and x not in self.recomputed]

    def _augment(
        self,
        start: Value,
        flow: dict[Value, float],
        senders: dict[Value, dict[Value, float]],
        blocked: dict[_End, None],
    ) -> bool:
        """Sends flow to a value that has no recipe. If there is no way, all that it met is `blocked`."""
        before: dict[_End, tuple[_End, float] | None] = {(start, False): None}
        stack = [] if (start, False) in blocked else [(start, False)]
        while stack:
            value, is_past = end = stack.pop()
            if is_past and value not in self.recipes:
                _send(end, before, flow, senders)
                return True
            if is_past:
                steps = [((value, False), flow[value])]
                steps += [((x, False), math.inf) for x in self._missing(self.recipes[value].inputs)]
            else:
                steps = [((use, True), amount) for use, amount in senders[value].items()]
                steps.append(((value, True), self._prices.get(value, nbytes(value)) - flow[value]))
            for other, room in steps:
                if room > 1e-9 and other not in before and other not in blocked:
                    before[other] = end, room
                    stack.append(other)
        blocked.update(dict.fromkeys(before))
        return False


def _send(
    end: _End,
    before: Mapping[_End, tuple[_End, float] | None],
    flow: dict[Value, float],
    senders: dict[Value, dict[Value, float]],
) -> None:
    path = []
    while step := before[end]:
        path.append((step[0], end, step[1]))
        end = step[0]
    amount = min(room for _, _, room in path)
    for (source, is_past), (target, _), _ in path:
        if source is target:
            flow[source] += -amount if is_past else amount
        elif is_past:
            senders[target][source] = senders[target].get(source, 0) + amount
        else:
            senders[source][target] -= amount
