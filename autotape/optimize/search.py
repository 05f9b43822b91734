"""Runs one of SciPy's solvers on functions of tensors: at once, or when traced or batched code runs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.control.callee import Callee
from autotape.control.closed import Closed, closed
from autotape.core.convert import operand, peek
from autotape.core.dispatch import EAGER, active, interpreting, run, untransformed
from autotape.core.interpreter import ExampleLink
from autotape.core.op import ZERO_SLOPE, Family, Op
from autotape.core.tensor import Array, Spec, Tensor, wrap
from autotape.core.tree import Structure, flatten, tree_map
from autotape.frontend.state.session import current, invoke
from autotape.graph.ir import Graph, specs_of
from autotape.graph.tracer import trace_closed
from autotape.ops.numpy.elementwise import stop_gradient_op
from autotape.tape.record import muted
from autotape.transforms.function import function

OfTensors = Callable[..., Any]
# Makes a function of arrays, which gives arrays of its own, from one of tensors.
Lowering = Callable[[OfTensors], Callable[..., Any]]
# From a lowering, the problem's functions and the arrays of further tensors, to arrays.
Solver = Callable[..., Sequence[Any]]


def has_values() -> bool:
    """Whether nothing traces or batches."""
    return active().nearest(ExampleLink) is EAGER


class Problem:
    """Functions of one argument like `model`. Unless values are known, they are traced here, once."""

    def __init__(self, title: str, model: Tensor, *functions: OfTensors, compiles: bool = False) -> None:
        self.title, self._compiles, self.is_direct = title, compiles, has_values()
        specs = specs_of([model])
        self.functions: list[Any] = [f if self.is_direct else closed(f, specs, title) for f in functions]

    def solved(self, solver: Solver, tensors: Sequence[Tensor], specs: Sequence[Spec]) -> list[Tensor]:
        """Its results, which have no derivatives."""
        given = list(map(stop_gradient_op, tensors))
        if not self.is_direct:
            shared = [stop_gradient_op(x) for f in self.functions for x in f.shared]
            task = _Task(self.title, solver, [(f.graph, len(f.shared)) for f in self.functions], specs)
            return list(run(_SEARCH, (*shared, *given), {"task": task}))
        arrays = [peek(x, f"Solving {self.title}").copy() for x in given]
        with muted(active().records), interpreting(active() if untransformed() else EAGER):
            return list(map(wrap, _fitted(solver(self._lowered, self.functions, *arrays), specs)))

    def _lowered(self, f: OfTensors) -> Callable[..., Any]:
        if not self._compiles:
            return lambda *args: _arrays(f(*args))

        def named(*args: Any) -> Any:
            return f(*args)

        named.__name__ = self.title
        compiled = function(named)
        call = functools.partial(invoke, compiled) if current().buffers else compiled
        return lambda *args: _arrays(call(*args))


def _arrays(tree: Any) -> Any:
    """SciPy may keep and change them."""
    return tree_map(lambda x: x if hasattr(x, "tocsr") else np.array(stop_gradient_op(x)._data), tree)


def _fitted(results: Sequence[Any], specs: Sequence[Spec]) -> tuple[Array, ...]:
    return tuple(
        [np.array(x, spec.dtype).reshape(spec.shape) for x, spec in zip(results, specs, strict=True)]
    )


class _Task:
    """A search in a graph. Each function that the solver asks for is compiled when it is first called."""

    def __init__(
        self, title: str, solver: Solver, graphs: list[tuple[Graph, int]], specs: Sequence[Spec]
    ) -> None:
        self.__name__, self.specs, self._solver, self._graphs = title, list(specs), solver, graphs
        self._compiled: dict[Any, tuple[Callee, Structure]] = {}

    def __call__(self, inputs: Sequence[Array]) -> tuple[Array, ...]:
        count, numbers = sum(size for _, size in self._graphs), itertools.count()
        shared, traced = [x.copy() for x in inputs[:count]], list[Tensor]()
        edges = itertools.pairwise(itertools.accumulate([size for _, size in self._graphs], initial=0))
        functions = [
            lambda x, graph=graph, part=slice(*edge): Closed(graph, traced[part])(x)
            for (graph, _), edge in zip(self._graphs, edges, strict=True)
        ]

        def call(f: OfTensors, number: int, *args: Any) -> Any:
            arrays, structures = list(map(np.asarray, args)), []

            def leaves_of(*tensors: Tensor) -> list[Tensor]:
                traced[:] = tensors[:count]
                leaves, structure = flatten(f(*tensors[count:]))
                structures.append(structure)
                return list(map(operand, leaves))

            if (key := (number, *specs_of(arrays))) not in self._compiled:
                graph = trace_closed(leaves_of, specs_of([*shared, *arrays]), self.__name__)
                self._compiled[key] = (
                    Callee(self.__name__, lambda: graph, specs_of(graph.outputs)),
                    structures[0],
                )
            callee, structure = self._compiled[key]
            return structure.unflatten(callee.program().run([*shared, *arrays]))

        def lowered(f: OfTensors) -> Callable[..., Any]:
            return functools.partial(call, f, next(numbers))

        with interpreting(EAGER):
            return _fitted(self._solver(lowered, functions, *[x.copy() for x in inputs[count:]]), self.specs)


_SEARCH = Op(
    "search",
    lambda *inputs, task: task(inputs),
    Family.OPAQUE,
    ("inputs",),
    variadic=True,
    attributes=("task",),
    shape_rule=lambda *inputs, task: task.specs,
    gradient=ZERO_SLOPE,
)
