"""Averages over steps: of gradients, for a batch that is too large for one pass, and of weights."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.locks import to_completion
from autotape.core.origins import Origin, origin_of, set_origin
from autotape.core.tensor import Tensor, TensorLike, wrap
from autotape.core.variable import Variable
from autotape.errors import ArgumentError
from autotape.nn.building import bounded
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.elementwise import stop_gradient_op, where
from autotape.optim.rates import Assignment
from autotape.optim.settings import Setting
from autotape.optim.slots import Slots, Work

_DOUBLE = np.dtype(np.float64)


def _assign_all(assignments: list[Assignment]) -> None:
    def assign() -> None:
        for variable, value in assignments:
            variable._assign(value)

    to_completion(assign)


def _plain(x: Tensor) -> Tensor:
    """Off any tape, and with no origin."""
    x = stop_gradient_op(x)
    return wrap(x._data, int(x._id))


class Accumulator(Slots):
    """The weighted mean of the gradients of several batches. `variables` is as for an optimiser."""

    def __init__(self, variables: Any) -> None:
        self._weight = Variable(0.0, trainable=False, name="weight")
        self._sometimes_unused = frozenset[int]()  # the IDs of those that a loss has left out, or may have
        super().__init__(variables)

    def _initial_state(self, zeros: Any) -> dict[str, Any]:
        return {"total": zeros}

    def _own_state(self) -> list[tuple[str, Variable]]:
        return [("weight", self._weight)]

    def _locked(self) -> list[Variable]:
        return [self._weight, *[slot.state["total"] for slot in self._slots]]

    def add(self, gradients: Any, weight: TensorLike = 1) -> None:
        """Add one batch's gradients. For a loss that is a mean, the weight is the size of the batch."""
        share, work = _plain(bounded(weight, "weight", _DOUBLE, math.inf)), self._checked(gradients)
        used = {
            slot.variable._id
            for slot, g, _ in work
            if not ((origin := origin_of(g)) and origin.may_be_unused)
        }
        if unused := {slot.variable._id for slot in self._slots} - used - self._sometimes_unused:
            self._sometimes_unused = self._sometimes_unused | unused
        self._lock.holding(self._add, work, share)

    def _add(self, work: list[Work], weight: Tensor) -> None:
        sums = []
        for slot, gradient, _ in work:
            # An empty batch has a mean loss of NaN, and must still count for nothing.
            part = where(weight == 0, 0, cast(weight, slot.real_dtype) * cast(_plain(gradient), slot.dtype))
            sums.append((slot.state["total"], slot.state["total"] + part))
        _assign_all([*sums, (self._weight, self._weight + weight)])

    def take(self) -> Any:
        """The mean of what has been added since the last `take`, for `step` or for clipping."""
        slots, structure = self._present()
        self._adopt(slots)

        def means() -> list[Tensor]:
            weight = checked(
                self._weight.copy(), self._weight > 0, "nothing has been added since the last take()"
            )
            found = [slot.state["total"] / cast(weight, slot.real_dtype) for slot in slots]
            _assign_all([(v, cast(0, v.dtype)) for v in self._locked()])
            return found

        found = self._lock.holding(means)
        for (v, *_), mean in zip(slots, found, strict=True):
            set_origin(mean, Origin(frozenset([(v._id, v.name)]), v.shape, v._id in self._sometimes_unused))
        return structure.unflatten(found)


class Average(Slots):
    """A running average of trainable Variables: exponential with `decay`, and with None of equal weights."""

    def __init__(self, variables: Any, decay: float | None = 0.999) -> None:
        self._decay, self._is_applied = Setting("decay", 0, 1, as_share=True), False
        self.decay = decay
        super().__init__(variables)

    @property
    def decay(self) -> TensorLike:
        """A 0-d tensor, or None. It can be assigned between updates."""
        return None if self._is_even else self._decay.value.copy()

    @decay.setter
    def decay(self, value: float | None) -> None:
        if value is not None:
            self._decay.assign(value)
        self._is_even = value is None

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_is_applied": False}

    def _initial_state(self, zeros: Any) -> dict[str, Any]:
        return {"count": np.int64(0), "average": zeros}

    def update(self) -> None:
        """Move each average towards its Variable. The first update copies it."""
        self._require_own_values()
        self._adopt(self._present()[0])
        self._lock.holding(self._update)

    def _update(self) -> None:
        assignments: list[Assignment] = []
        for variable, dtype, real_dtype, state in self._slots:
            (count, average), value = state.values(), cast(_plain(variable), dtype)
            share = (
                1 / (count + 1) if self._is_even else where(count == 0, 1, self._decay.scalars[real_dtype])
            )
            assignments += [
                (count, count + 1),
                (average, average + cast(share, real_dtype) * (value - average)),
            ]
        _assign_all(assignments)

    def assign(self) -> None:
        """Give each Variable its average, if it has one yet."""
        self._lock.holding(
            lambda: _assign_all(
                [(v, where(s["count"] == 0, _plain(v), s["average"])) for v, *_, s in self._slots]
            )
        )

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Inside the block the Variables hold their averages, and afterwards their own values again."""
        self._require_own_values()
        before = [(slot.variable, _plain(slot.variable)) for slot in self._slots]
        try:
            self._is_applied = True
            self.assign()
            lent = [operand(variable)._data for variable, _ in before]
            yield
            if any(operand(v)._data is not data for (v, _), data in zip(before, lent, strict=True)):
                raise ArgumentError(
                    "a Variable was assigned inside applied(), which undoes that. Do it outside."
                )
        finally:
            _assign_all(before)
            self._is_applied = False

    def _require_own_values(self) -> None:
        if self._is_applied:
            raise ArgumentError("the Variables hold their averages. Leave the block of applied() first.")
