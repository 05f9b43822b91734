"""The passes in order, and the compiled program that comes out of them."""

import copy
import time
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.compiler.emit_driver import HEADER_BYTES, Driver, plan_cycles
from autotape.compiler.emit_kernel import BAD_INDEX
from autotape.compiler.expressions import Expressions
from autotape.compiler.group import group
from autotape.compiler.loops import schedule
from autotape.compiler.lower import lower
from autotape.compiler.memory import ALIGNMENT, plan_memory
from autotape.compiler.simplify import simplify
from autotape.compiler.steps import Control, Kernel, Plan
from autotape.core.graph import Graph
from autotape.core.prune import prune
from autotape.core.tensor import Array
from autotape.kernels import objects, runtime, small_linalg
from autotape.kernels.gathers import index_error
from autotape.kernels.rows import label_error
from autotape.kernels.strided import Strided, contiguous

__all__ = ["Program", "optimise", "plan_for"]

_BRIEF_CYCLES = 4_000  # a program this short keeps the GIL
# The arenas that no run is using. All programs share them, so memory follows the largest and not their sum.
_arenas: list[Array] = []
_NO_ARENA = np.empty(0, np.uint8)


def _drop_arenas(nbytes: int) -> None:
    """When a program goes, so does the memory that may have been kept for its sake."""
    if any(arena.size <= nbytes + ALIGNMENT for arena in _arenas.copy()):
        _arenas.clear()


def optimise(graph: Graph) -> Graph:
    return prune(simplify(prune(graph)))


def plan_for(graph: Graph, strided: Strided = ()) -> Plan:
    """The steps of an optimised graph. Their memory is still to be planned."""
    expressions = Expressions()
    inputs, items, outputs = lower(graph, expressions, plan_for, strided)
    plan = Plan(inputs, [], outputs, graph)
    for step in group(items, outputs, expressions):
        for part in schedule(step, expressions) if isinstance(step, Kernel) else [step]:
            part.origins = step.origins
            plan.steps.append(part)
        if isinstance(step, Control):
            for name, inner in zip(
                [k for k, v in step.node.attributes.items() if isinstance(v, Graph)], step.plans, strict=True
            ):
                count = step.node.attributes.get("carries", len(inner.outputs)) if name == "body" else 0
                first = step.node.attributes.get("shared", len(inner.inputs) - count)
                plan_memory(inner, range(first, first + count))
    return plan


class Program:
    """A compiled graph. Any number of threads may run it at once: each takes an arena of its own.

    The `strided` inputs must come with exactly those strides. Others are copied if they are not contiguous.
    """

    def __init__(self, graph: Graph, strided: Strided = ()) -> None:
        start, plan = time.perf_counter(), plan_for(optimise(graph), strided)
        plan_memory(plan)
        driver, pool = Driver(plan), runtime.start()
        self._library = objects.load(driver.source, lambda: [driver.source], ["entry"])
        self._strided = dict(strided)
        self._kept = driver.kept
        self._table = np.array(driver.table, np.int64)
        self._launch, self._entry = pool.launch, self._library.address("entry")
        self._chunks = int(plan_cycles(plan) > _BRIEF_CYCLES)
        self._outputs = [(value.shape, value.dtype) for value in graph.outputs]
        self._nbytes = HEADER_BYTES + plan.nbytes
        self.groups = driver.groups
        self.seconds = time.perf_counter() - start
        weakref.finalize(self, _drop_arenas, self._nbytes)

    def run_timed(self, inputs: Sequence[Array]) -> tuple[list[Array], Array]:
        """The same code, with its clock on. Also gives the runs and the nanoseconds of each of `groups`."""
        timed, counters = copy.copy(self), np.zeros((1 + len(self.groups), 2), np.int64)
        timed._table = self._table.copy()
        timed._table[0] = counters.ctypes.data
        return timed.run(inputs), counters[1:]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs are new arrays."""
        arrays: list[Any] = []
        for array in inputs:
            is_ready = array.flags.c_contiguous or len(arrays) in self._strided
            arrays.append(array if is_ready else contiguous(array))
        outputs = []
        for shape, dtype in self._outputs:
            outputs.append(np.empty(shape, dtype))
        try:
            arena = _arenas.pop()
        except IndexError:
            arena = _NO_ARENA
        if arena.size < self._nbytes:
            del arena  # first, so that both never exist at once
            arena = np.empty(self._nbytes + ALIGNMENT, np.uint8)
            arena = arena[-arena.ctypes.data % ALIGNMENT :]
        try:
            if self._launch(self._entry, self._chunks, arena, self._table, *arrays, *outputs):
                kind, value, limit = arena[:24].view(np.int64).tolist()
                if kind in small_linalg.MESSAGES:
                    raise np.linalg.LinAlgError(small_linalg.MESSAGES[kind])
                raise (index_error if kind == BAD_INDEX else label_error)(value, limit)
        finally:
            _arenas.append(arena)
        return outputs
