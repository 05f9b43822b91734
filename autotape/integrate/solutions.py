"""The parts of an ODE's solution whose size depends on the steps that were taken."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.core.tree import Record
from autotape.errors import ArgumentError
from autotape.frontend.state.kinds import expect, refuse
from autotape.integrate.methods import interpolated
from autotape.integrate.stepping import History
from autotape.ops.numpy.elementwise import maximum, minimum, where
from autotape.ops.numpy.shapes import moveaxis


@dataclass(eq=False)
class OdeSolution(Record):
    """The state at any time, from the polynomial of the step in which that lies."""

    _history: History
    _steps: Tensor
    _end: Tensor

    @property
    def t_min(self) -> Tensor:
        return minimum(self._history.t[0], self._end)

    @property
    def t_max(self) -> Tensor:
        return maximum(self._history.t[0], self._end)

    def __call__(self, t: TensorLike) -> Tensor:
        """For a vector of times, a column for each."""
        if (times := cast(t, np.dtype(float))).ndim > 1:
            raise ArgumentError(f"t must be a number or a vector, but has shape {times.shape}")
        starts, states, lengths, coefficients = map(operand, self._history)
        sign = where(lengths[0] < 0, -1.0, 1.0)
        rising = where(np.arange(len(starts)) < self._steps, sign * starts, np.inf)
        step = np.maximum(np.searchsorted(rising, sign * times) - 1, 0)
        offset, rows = (times - starts[step])[..., None], moveaxis(coefficients[step], -2, 0)
        return interpolated(states[step], rows, lengths[step][..., None], offset).T


class Ends(np.lib.mixins.NDArrayOperatorsMixin):
    """In traced code, an array with one axis of unknown length, along which only 0 and -1 can be taken."""

    def __init__(self, ends: Tensor, axis: int, is_filled: Tensor | bool) -> None:
        self._ends, self._axis, self._is_filled = ends, axis, is_filled

    def __getitem__(self, index: Any) -> Tensor | Ends:
        items = list(index) if type(index) is tuple else [index]
        if not all(item is ... or isinstance(item, int | np.integer | slice) for item in items):
            self._refuse()
        at = items.index(...) if ... in items else len(items)
        items[at : at + 1] = [slice(None)] * (self._ends.ndim - len(items) + (... in items))
        if items[self._axis] == slice(None):
            axis = sum(isinstance(item, slice) for item in items[: self._axis])
            return Ends(self._ends[tuple(items)], axis, self._is_filled)
        if items[self._axis] not in (0, -1):
            self._refuse()
        expect(self._is_filled, "takes the time or the state of an event that has not occurred")
        return self._ends[tuple(items)]

    @property
    def T(self) -> Ends:
        return Ends(self._ends.T, self._ends.ndim - 1 - self._axis, self._is_filled)

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self._ends))) if self._axis else self._refuse()

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        refuse(
            "uses more than the first or the last of an ODE's own steps or events, whose number depends on "
            "values. Give t_eval, or make the event terminal"
        )

    __array__ = __array_ufunc__ = __len__ = __bool__ = __repr__ = _refuse
    shape = size = property(_refuse)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        self._refuse()
