"""What a solver reports: SciPy's own result where values are known, and otherwise a stand-in for it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from autotape.core.dispatch import active
from autotape.core.interpreter import ExampleLink, Interpreter
from autotape.core.tensor import Spec, Tensor, wrap
from autotape.core.tree import tree_map
from autotape.frontend.effects.templates import Later
from autotape.frontend.state.kinds import refuse
from autotape.ops.numpy.elementwise import copy
from autotape.ops.slopes import with_slopes_of
from autotape.optimize.search import Problem

Field = Callable[[], Any]
_FLAGS, _TEXTS = ("success", "converged"), ("message", "flag")


def _innermost() -> Interpreter:
    return active().nearest(ExampleLink)


class TracedResult:
    """Each field is made when it is read. Any other use makes a compiled function run uncompiled."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._fields, self._scope = dict(fields), _innermost()

    def __getitem__(self, name: str) -> Any:
        if name not in self._fields:
            refuse(f"uses {name!r} of a solver's result, which traced and batched code does not have")
        value = self._fields[name]()
        if _innermost() is self._scope:  # so that a write into it lasts. What a branch makes stays there.
            self._fields[name] = lambda: value
        return value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("shape", "dtype", "py_func"):
            raise AttributeError(name)
        return self[name]

    def __repr__(self) -> str:
        refuse("shows a solver's whole result")


class Outcome:
    """Of a search. `solver` gives SciPy's result, of which traced code gets `x` and the `reported` fields."""

    def __init__(
        self,
        problem: Problem,
        solver: Callable[..., Any],
        tensors: Sequence[Tensor],
        reported: Sequence[str],
        further: Mapping[str, Spec] | None = None,
    ) -> None:
        self._result: Any = None
        self._texts: dict[str, int] = {}
        texts, names, further = self._texts, ["success", *reported], further or {}
        kept: list[Any] | None = [] if problem.is_direct else None

        def numbered(*args: Any) -> list[Any]:
            result = solver(*args)
            if kept is not None:
                kept.append(result)
            known = {"x": result.get("root"), "success": result.get("converged", True), **result}
            numbers = [
                texts.setdefault(known.get(name, ""), len(texts)) if name in _TEXTS else known.get(name) or 0
                for name in names
            ]
            return [known["x"], numbers, *[known[name] for name in further]]

        specs = [Spec(tensors[0].shape, tensors[0].dtype), Spec((len(names),), np.dtype(np.int64))]
        self.x, numbers, *rest = problem.solved(numbered, tensors, [*specs, *further.values()])
        self.success, self._result = numbers[0] != 0, kept and kept[0]
        self._numbers = {name: numbers[i] for i, name in enumerate(names)}
        self.further = dict(zip(further, rest, strict=True))

    def _field(self, name: str) -> Any:
        number, texts = self._numbers[name], self._texts
        if name in _TEXTS:
            return Later(lambda code: list(texts)[int(code)], number)
        return number != 0 if name in _FLAGS else number

    def result(self, x: Tensor | None, given: Mapping[str, Any]) -> Any:
        """With these values or fields for SciPy's. Its other arrays move with `x`, in an unknown way."""
        copies = {name: tree_map(copy, value) for name, value in given.items() if not callable(value)}
        fields = {**given, **{name: partial(copies.get, name) for name in copies}}
        if self._result is None:
            return TracedResult({**{name: partial(self._field, name) for name in self._numbers}, **fields})
        for name, value in self._result.items():
            if name in fields:
                self._result[name] = fields[name]()
            elif (
                x is not None and isinstance(value, np.ndarray | float) and np.result_type(value).kind == "f"
            ):
                self._result[name] = moving_with(x, wrap(np.array(value)))
        return self._result


def moving_with(x: Tensor, value: Tensor) -> Tensor:
    """`value`, with NaN for its derivatives by whatever `x` depends on."""
    return with_slopes_of(value, x.real.sum() * np.nan)
