"""The tangents of one run of forward mode, by the ID of their value."""

import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from autotape.core.dispatch import IN_BACKWARD
from autotape.core.op import Op
from autotape.core.origins import lease_of
from autotape.core.registry import overriding
from autotape.core.tensor import Tensor, wrap
from autotape.errors import GradientError
from autotape.forward.tangents import Carried, Tangent
from autotape.tape.record import Record, as_ids
from autotape.tape.rule_calls import IN_FORWARD_RULE
from autotape.tape.zeros.doubt import IS_AUXILIARY
from autotape.tape.zeros.squares import Roots


class Table(Record):
    """To the chain it is a tape's record, so that whatever would lose a gradient raises here too."""

    has_tangents = True

    def __init__(self, follows_reach: bool = True) -> None:
        super().__init__(watches_variables=False)
        self.follows_reach = follows_reach
        self.roots_met = Roots()
        self.touched: set[int] = set()  # computed from the sources, if only by ops of zero slope
        self.carried: dict[int, Carried | Callable[[], Carried]] = {}
        self._leases: dict[int, object] = {}

    def get(self, tensor_id: int) -> Carried:
        found = self.carried.get(tensor_id)
        if callable(found):
            found = self.carried[tensor_id] = found()
        return found

    def put(self, tensor_id: int, carried: Carried | Callable[[], Carried]) -> None:
        """A function is called when its tangent is first needed."""
        key = int(tensor_id)  # which holds no lease
        self.tracked.discard(key)
        self.touched.add(key)
        if isinstance(carried, Tangent):  # a tensor object of its own, which a write may change
            carried = Tangent(wrap(carried.value._data, carried.value._id or None), carried.reach)
        if carried is not None:
            self.carried[key] = carried
            self.tracked.add(key)

    def drop(self, tensor_id: int, _: object = None) -> None:
        self.tracked.discard(tensor_id)
        self.touched.discard(tensor_id)
        self.carried.pop(tensor_id, None)
        self._leases.pop(tensor_id, None)
        self.roots_met.forget(tensor_id)

    def drop_with(self, tensor: Tensor) -> None:
        """Lets the tangent go as soon as nothing refers to the tensor's ID."""
        key = int(tensor._id)
        self._leases[key] = weakref.ref(lease_of(tensor), functools.partial(self.drop, key))

    def close(self) -> None:
        self.is_open = False
        self.stop_listening()
        self._leases.clear()
        self.carried.clear()
        self.roots_met = Roots()

    def note_gap(self, op: Op | None, input_ids: Iterable[int], output_ids: Any, reason: str) -> None:
        if any(i in self.tracked for i in input_ids):
            error = GradientError(f"forward mode would give a wrong derivative by an argument: {reason}")
            for tensor_id in as_ids(output_ids):
                self.put(tensor_id, error)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For ops that compute tangents. They repeat no checks, and have their registered rules."""
        self.muted += 1
        tokens = IN_BACKWARD.set(True), IS_AUXILIARY.set(False), IN_FORWARD_RULE.set(True)
        try:
            with overriding({}), np.errstate(all="ignore"):
                yield
        finally:
            IN_FORWARD_RULE.reset(tokens[2])
            IS_AUXILIARY.reset(tokens[1])
            IN_BACKWARD.reset(tokens[0])
            self.muted -= 1

    def of_inputs(self, ids: Sequence[int], wanted: Sequence[bool]) -> list[Carried]:
        return [self.get(i) if is_wanted else None for i, is_wanted in zip(ids, wanted, strict=True)]
