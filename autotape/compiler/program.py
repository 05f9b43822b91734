"""The passes in order, and the compiled program that comes out of them."""

import copy
import math
import time
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from autotape.compiler.cpu.driver import Driver
from autotape.compiler.cpu.loops import schedule
from autotape.compiler.lowering.cycles import plan_cycles
from autotape.compiler.lowering.expressions import Expressions
from autotape.compiler.lowering.failures import error_for
from autotape.compiler.lowering.fusion import group
from autotape.compiler.lowering.lower import lower
from autotape.compiler.lowering.memory import plan_memory
from autotape.compiler.lowering.python_calls import warn_of_python_calls
from autotape.compiler.lowering.steps import Kernel, Plan
from autotape.compiler.passes.checkpoints import with_checkpoints
from autotape.compiler.passes.links import without_links
from autotape.compiler.passes.simplify import simplify
from autotape.compiler.workspace import IDLE, Workspace, drop_workspaces
from autotape.core.tensor import Array
from autotape.graph.guesses import WrongGuess
from autotape.graph.inline import inlined
from autotape.graph.ir import Graph
from autotape.graph.prune import prune
from autotape.graph.stack import BUDGET
from autotape.kernels.library.strided import Strided, contiguous
from autotape.kernels.runtime import loader, pool
from autotape.kernels.runtime.launchers import Function, Output, launcher
from autotape.sizes.symbolic import Values, assumed

__all__ = ["Program", "optimise", "plan_for"]

_BRIEF_CYCLES = 4_000  # a program this short keeps the GIL


def optimise(graph: Graph) -> Graph:
    simple = prune(simplify(prune(inlined(graph), checks=True)), checks=True)
    return with_checkpoints(prune(without_links(simple), checks=True))


def plan_for(graph: Graph, strided: Strided = ()) -> Plan:
    """The steps of an optimised graph. Their memory is still to be planned."""
    expressions = Expressions()
    inputs, items, outputs = lower(graph, expressions, plan_for, strided)
    plan = Plan(inputs, [], outputs, graph)
    for step in group(items, outputs, expressions):
        for part in schedule(step, expressions) if isinstance(step, Kernel) else [step]:
            part.origins = step.origins
            plan.steps.append(part)
    return plan


class Program:
    """A compiled graph. Any number of threads may run it at once: each takes an arena of its own.

    The `strided` inputs must come with exactly those strides. Others are copied if they are not contiguous.
    If the graph has taken guesses, `exact` gives the program that runs when one of them is wrong.
    One whose graph has Sizes runs only through `for_sizes`.
    """

    def __init__(
        self, graph: Graph, strided: Strided = (), exact: Callable[[], "Program"] | None = None
    ) -> None:
        self._exact = exact
        start, plan = time.perf_counter(), plan_for(optimise(graph), strided)
        warn_of_python_calls(plan)
        plan_memory(plan)
        driver = Driver(plan)
        pool.start()  # the code refers to the pool
        self._library = loader.load(driver.source, lambda: [driver.source], ["entry"])
        self._strided = dict(strided)
        self._kept, self._table = driver.function.kept, driver.function.table
        self._chunks = int(assumed() is not None or plan_cycles(plan) > _BRIEF_CYCLES)
        self._inputs = len(graph.inputs)
        self._outputs = [Output(value.shape, value.dtype) for value in graph.outputs]
        self._nbytes = driver.nbytes
        self._stacks = driver.stacks.count
        self.groups = driver.function.groups
        self.seconds = time.perf_counter() - start
        if assumed() is None:
            self._launch = self._launcher(self._table)
        weakref.finalize(self, drop_workspaces, math.inf if assumed() else self._nbytes, self._stacks > 0)

    def for_sizes(self, values: Values, exact: Callable[[], "Program"]) -> "Program":
        """The same code, with the tables for these sizes."""
        made = copy.copy(self)
        made._table, made._outputs, made._nbytes = values((self._table, self._outputs, self._nbytes))
        made.groups = [group._replace(nbytes=values(group.nbytes)) for group in self.groups]
        made._kept, made._exact = [self, values], exact
        made._launch = made._launcher(made._table)
        return made

    def _launcher(self, table: list[int]) -> Function:
        """It takes the inputs and then the arena."""
        entry, leading = self._library.address("entry"), [np.array(table, np.int64)]
        checked = [i for i in range(self._inputs) if i not in self._strided]
        return launcher(entry, self._chunks, leading, self._outputs, range(self._inputs + 1), checked)

    def run_timed(self, inputs: Sequence[Array]) -> tuple[list[Array], Array]:
        """The same code, with its clock on. Also gives the runs and the nanoseconds of each of `groups`."""
        timed, counters = copy.copy(self), np.zeros((1 + len(self.groups), 2), np.int64)
        timed._launch = self._launcher([counters.ctypes.data, *self._table[1:]])
        return timed.run(inputs), counters[1:]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs are new arrays."""
        try:
            space: Workspace | None = IDLE.pop()
        except IndexError:
            space = None
        if space is None or space.nbytes < self._nbytes or space.count < self._stacks:
            sizes = (space.nbytes, space.count) if space else (0, 0)
            space = None  # first, so that both never exist at once
            space = Workspace(max(self._nbytes, sizes[0]), max(self._stacks, sizes[1]))
        arena = space.arena
        try:
            outputs = self._launch(*inputs, arena)
            if outputs is None:  # an input is strided, or is no array, which `contiguous` refuses
                ready = [x if i in self._strided else np.asarray(contiguous(x)) for i, x in enumerate(inputs)]
                outputs = self._launch(*ready, arena)
            if type(outputs) is not tuple:  # a failure's status
                raise error_for(*arena[:24].view(np.int64).tolist())
            return list(outputs)
        except WrongGuess:
            assert self._exact is not None
        except MemoryError:
            space.stacks.release()
            raise
        finally:
            if self._stacks and space.stacks.table[0] > 2 * BUDGET:
                space.stacks.release()
            IDLE.append(space)
        return self._exact().run(inputs)
