"""One trace of a compiled function, with its program, its guards and its effects."""

import copy
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.control.call import call_op
from autotape.control.callee import Callee
from autotape.control.resizable import resizable
from autotape.control.staging import Staged, Trace
from autotape.control.varying import Axes
from autotape.core.convert import operand, owned
from autotape.core.dispatch import EAGER, active, example_number
from autotape.core.interpreter import Interpreter
from autotape.core.layout import is_in_c_order
from autotape.core.locks import Lock, merged, to_completion
from autotape.core.origins import origin_of, set_origin
from autotape.core.placement import is_placed, placement_of
from autotape.core.tensor import Placeholder, Shape, Spec, Tensor, WeakTensor, is_concrete, wrap, wrap_all
from autotape.core.tree import Structure, flatten
from autotape.core.variable import Variable
from autotape.diagnosis.pictures import DrawableGraph
from autotape.errors import ArgumentTypeError, NotCompilableError, UnusualCall
from autotape.frontend.effects.deferred import run_all
from autotape.frontend.effects.templates import Results
from autotape.frontend.recording import Recording
from autotape.frontend.state.kinds import Failed, is_live
from autotape.frontend.state.session import Session
from autotape.graph.evaluate import replay
from autotape.graph.guesses import with_guesses
from autotape.graph.inline import inlined
from autotape.graph.ir import Graph, Value, specs_of
from autotape.graph.marks import varying
from autotape.graph.prune import prune
from autotape.graph.resizing import all_nodes
from autotape.graph.shape_rules import infer
from autotape.graph.tracer import has_backward_function
from autotape.introspection.libraries import is_users
from autotape.kernels.library.gathers import putting
from autotape.ops.numpy.elementwise import stop_gradient_op
from autotape.ops.numpy.indexing import scatter
from autotape.transforms import signatures
from autotape.transforms.boundary import fresh
from autotape.transforms.row_writes import with_row_writes

Fetched = tuple[list[Any], tuple[Any, ...]]  # by a check: further inputs, and the objects that effects need
_MOST_LISTED = 24


class OtherOrder(NotCompilableError):
    """Raised before anything has run."""


class Call(NamedTuple):
    """The arguments of one call."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    structure: Structure
    leaves: list[Any]
    inputs: list[Tensor]  # the leaves that are arrays or floats
    devices: Sequence[Any] = ()
    shapes: Sequence[Shape] = ()  # to trace with, if not those of the inputs


class Compiled:
    axes: Axes | None = None  # if it was traced with Sizes. It then runs through `for_shapes`.

    def __init__(self, f: Callable[..., Any], call: Call, recording: Recording) -> None:
        tracer, reads, session = recording.tracer, recording.reads, recording.session
        with tracer.running():
            pairs = zip(call.inputs, call.shapes or [x.shape for x in call.inputs], strict=True)
            tensors = [
                set_origin(tracer.new_tensor(Spec(shape, x.dtype)), origin_of(x)) for x, shape in pairs
            ]
            arguments = [tensor._data for tensor in tensors]
            for value in arguments:
                value.in_c_order = True
            outputs = recording.run(
                f,
                call.structure,
                call.args,
                call.kwargs,
                signatures.filled(call.leaves, tensors),
                call.devices,
            )
            values = [tracer.value_of(operand(x)) for x in outputs]
        self.makes_state = bool(tracer.created) or session.makes_state
        self._staged = staged = Staged(Trace(tracer, [*arguments, *reads.inputs], values))
        (graph,), guards = staged.graphs, reads.guards
        self.check, self.guarded, self.makes_calls = guards.compiled(), guards.titles, guards.makes_calls
        self.serves_tapes, self.reruns = recording.serves_tapes, session.reruns
        self._input_names = {
            value: path for value, path in reads.paths.items() if path not in reads.arguments
        }
        self._tensor_places = [i for i, value in enumerate(reads.inputs) if value in reads.tensor_inputs]
        self._lock = merged(v._lock for v in staged.written) if staged.written else None
        # A Variable that is an argument must be free to go, and the trace goes with it.
        self._passed = {id(leaf): weakref.ref(leaf) for leaf in call.leaves if isinstance(leaf, Variable)}
        for variables in (staged.read, staged.written):
            variables[:] = [weakref.proxy(v) if id(v) in self._passed else v for v in variables]
        self._variables = [*staged.read, *staged.written]
        self.has_variables = bool(self._variables)
        self._needs_c_order = bool(tracer.order_matters)
        self._captured = [tensor._data for tensor in staged.captured]
        self.holds_traced_tensors = not all(map(is_concrete, self._captured))
        self._takes_inputs_alone = not (self._captured or self._variables or self._needs_c_order)
        first_state = len(self._captured) + len(staged.read)
        in_rows, self._row_writes = with_row_writes(
            graph, [] if call.devices else graph.inputs[first_state:][: len(staged.written)]
        )
        self._callee = Callee(tracer.title, lambda: in_rows, specs_of(in_rows.outputs))
        self._run: Any = None
        self._specs: Any = None
        self._placement = placement_of(*[value.shape for value in graph.inputs])
        self._gives_tensors = bool(self._variables) or any(map(is_placed, graph.outputs))
        self.ending = ending = recording.ending
        origins = [origin_of(x) if isinstance(x, Tensor) else None for x in outputs[: ending.arrays]]
        self._origins = [(i, origin) for i, origin in enumerate(origins) if origin]
        self._plain_results = [
            (i, type(x) is WeakTensor)
            for i, x in enumerate(outputs[: ending.arrays])
            if type(x) is WeakTensor or values[i] in session.as_arrays
        ]
        # Plain NumPy would give numbers there. Arrays could be changed by a later `+=`.
        self._scalars = [
            i
            for i, x in enumerate(outputs[: ending.arrays] if is_users(getattr(f, "__func__", f)) else ())
            if (isinstance(x, np.generic) or (type(x) is Tensor and session.is_scalar(x)))
            and values[i] not in session.as_tensors
        ]
        self._fixed, self._structure = (
            ending.fixed,
            flatten(None)[1] if ending.structure is None else ending.structure,
        )
        self.has_effects = bool(ending.effects or ending.result)
        self._is_simple = not (self.has_effects or self._plain_results)
        sources = [*graph.inputs[: len(self._captured) + len(self._variables)], *reads.tensor_inputs]
        self._are_tensors = (
            _reached(graph, sources, session)[len(staged.written) + ending.arrays :]
            if self.has_effects
            else []
        )
        tracer.wanted.clear()
        self._general: Compiled | None = None
        if call.shapes:
            self._resizable = resizable(self._callee)
            self.serves_tapes &= not any(map(has_backward_function, all_nodes(graph)))

    @property
    def graph(self) -> Graph:
        return self._callee.graph()

    @property
    def trace(self) -> "Compiled":
        """Itself, unless `for_shapes` has made it."""
        return self._general or self

    def for_shapes(self, shapes: Sequence[Shape]) -> "Compiled | None":
        symbols = self.axes and self.axes.symbols(shapes)
        if not (callee := symbols and self._resizable.at(symbols)):
            return None
        made = copy.copy(self)
        made._callee, made._run, made._general = callee, callee.run, self
        return made

    def run(self, inputs: list[Any], found: Fetched, as_arrays: bool, top: Interpreter) -> Any:
        """On the inputs' data, with no link in the way that records, batches or traces.

        A small step notices each Python call here, so the usual case makes few.
        """
        if self._run is None:
            self._run = self._on_placement if self._placement else self._callee.program().run
        if more := found[0]:
            for position in self._tensor_places:
                more[position] = more[position]._data
            inputs = inputs + more
        try:
            if self._takes_inputs_alone and top is EAGER:
                results = self._run(inputs)
            elif self._lock is None:
                results = self._launch(inputs, top)
            else:
                results = self._lock.holding(self._launch, inputs, top)
        except Exception as error:
            raise self._failure(error, inputs) from error.__cause__
        if self._gives_tensors or not as_arrays:
            results = wrap_all(results)
            if self._origins:
                self._with_origins(results)
        else:
            for position in self._scalars:
                results[position] = results[position][()]
        return self._tree(results) if self._is_simple else self._finish(results, found[1])

    def _failure(self, error: Exception, inputs: Sequence[Any] = ()) -> Exception:
        """Python finds the line that fails, and has the effects that come before it."""
        for data in [*self._captured, *inputs] if isinstance(error, AttributeError) else ():
            if isinstance(data, Placeholder) and not is_placed(data):
                return data.refusal("Passing it to a compiled function")
        return Rerun(error) if self.reruns or isinstance(error, Failed | OtherOrder | UnusualCall) else error

    def _with_origins(self, tensors: list[Tensor]) -> list[Tensor]:
        for position, origin in self._origins:
            set_origin(tensors[position], origin)
        return tensors

    def _check_order(self, arrays: Sequence[Any]) -> None:
        if not all(map(is_in_c_order, arrays)):
            raise OtherOrder(
                "it writes into a tensor that it has reshaped, which it traced for arrays in C order. "
                "Pass it np.ascontiguousarray of its arguments."
            )

    def _launch(self, inputs: list[Any], top: Interpreter) -> list[Any]:
        arrays = self._captured.copy()
        for tensor in self._variables:
            arrays.append(tensor._data)
        arrays += inputs
        if self._needs_c_order:
            self._check_order(arrays)
        results = self._run(arrays) if top is EAGER or self._placement else self._callee.launch(top, arrays)
        if written := self._staged.written:
            if self._row_writes:
                del arrays  # they hold the tables
                self._store_with_rows(written, results)
            else:
                EAGER.store_all(written, results)
            del results[: len(written)]
        return results

    def _store_with_rows(self, written: Sequence[Tensor], results: list[Any]) -> None:
        writes = {i: putting(results[i], results.pop()) for i in reversed(self._row_writes)}

        def store() -> None:
            for position, (variable, array) in enumerate(zip(written, results, strict=False)):
                EAGER.store_part(variable, writes[position]) if position in writes else EAGER.store(
                    variable, array
                )

        to_completion(store)

    def _on_placement(self, inputs: list[Any]) -> list[Any]:
        assert self._placement
        call = call_op.op, [*inputs], {"callee": self._callee}
        self._specs = self._specs or infer(*call)
        return list(self._placement.compute(*call, self._specs))

    def run_as_ops(self, inputs: list[Tensor], found: Fetched, as_arrays: bool, compiled: bool = True) -> Any:
        """Through the chain of interpreters: as one op, or op by op."""
        try:
            tensors = (self._lock or Lock()).holding(self._as_ops, [*inputs, *found[0]], compiled)
        except Exception as error:
            raise self._failure(error) from error.__cause__
        if as_arrays and not self._gives_tensors:
            arrays = [x.numpy()[()] if i in self._scalars else x.numpy() for i, x in enumerate(tensors)]
            return self._finish(arrays, found[1])
        return self._finish(self._with_origins(tensors), found[1])

    def _held(self, variables: list[Any]) -> list[Tensor]:
        """The Variables themselves, where the trace has proxies."""
        passed = {v._id: v for reference in self._passed.values() if (v := reference()) is not None}
        return [passed.get(variable._id, variable) for variable in variables]

    def _as_ops(self, inputs: list[Tensor], compiled: bool) -> list[Tensor]:
        staged = copy.copy(self._staged)
        staged.read, staged.written = self._held(staged.read), self._held(staged.written)
        operands = [*staged.shared(), *(state := staged.state()), *map(owned, inputs)]
        if self._needs_c_order:
            self._check_order([x._data for x in operands])
        used = self._callee.inputs_behind((True,) * len(self.graph.outputs))
        operands = [x if is_used else _unused(x) for x, is_used in zip(operands, used, strict=True)]
        results = list(
            call_op(*operands, callee=self._callee) if compiled else map(fresh, replay(self.graph, operands))
        )
        for position in reversed(self._row_writes):
            results[position] = scatter(state[position], results[position], results.pop())
        return staged.finish(operands, results, lambda marks: varying(self.graph, marks))

    def may_miss_a_source(self, inputs: list[Tensor]) -> bool:
        """Whether a library's closure may by now hold a tensor that a tape records, where the trace saw
        another.
        """
        given = {tensor._id for tensor in [*inputs, *self._staged.captured]}
        return bool(self._captured) and any(
            i > 0 and i not in given for record in active().records for i in record.tracked
        )

    def may_draw_alike(self) -> bool:
        """Whether it may draw random numbers, which under vmap must differ between examples."""
        return bool(self._staged.written) and example_number()[1] != 1

    def _finish(self, outputs: list[Any], objects: Sequence[Any]) -> Any:
        """Has the function's effects, and gives its result."""
        ending = self.ending
        results, rest = outputs[: ending.arrays], outputs[ending.arrays :]
        for position, is_number in self._plain_results:
            if not is_live(value := results[position]):
                array = value.numpy() if isinstance(value, Tensor) else value
                results[position] = (
                    array if not is_number else array[()] if array.dtype.kind in "fc" else array.item()
                )
        rest = list(map(_as_kind, rest, self._are_tensors))
        given = Results(objects, _as_python_has_it)
        run_all(ending.effects, rest, given)
        made = ending.result(rest[len(rest) - ending.size :], given) if ending.result else None
        return made if ending.structure is None else self._tree(results)

    def _tree(self, results: list[Any]) -> Any:
        for position, leaf in self._fixed:
            results.insert(position, leaf)
        return self._structure.unflatten(results)

    def named_graph(self, retraces: Sequence[str]) -> DrawableGraph:
        graph = with_guesses(prune(inlined(self.graph, composites=False), checks=True))
        variables = dict(zip(graph.inputs[len(self._captured) :], self._held(self._variables), strict=False))
        return DrawableGraph(
            graph.inputs, graph.nodes, graph.outputs, variables=variables, notes=self.notes(retraces)
        )

    def notes(self, retraces: Sequence[str]) -> list[str]:
        """What it takes for granted, what it reads on each call, and why earlier traces would not do."""
        inputs = dict.fromkeys(self._input_names.values())
        guarded = [path for path in dict.fromkeys(self.guarded) if path and path not in inputs]
        lines = [
            f"{label}: {_listed(list(paths))}"
            for label, paths in (("guarded", guarded), ("read on each call", inputs))
            if paths
        ]
        return lines + [f"traced again: {reason}" for reason in retraces]

    def result_specs(self) -> Any:
        if self.ending.structure is None:
            raise ArgumentTypeError("eval_shape needs a function that returns a tree of arrays")
        return self._tree(specs_of(self.graph.outputs[len(self._staged.written) :][: self.ending.arrays]))


class Rerun(Exception):
    """The compiled code has failed, and has changed nothing. Its argument is the error."""


def _listed(paths: list[str]) -> str:
    return ", ".join(paths[:_MOST_LISTED]) + f" and {len(paths) - _MOST_LISTED} more" * (
        len(paths) > _MOST_LISTED
    )


def _reached(graph: Graph, sources: Iterable[Value], session: Session) -> list[bool]:
    """Which outputs would be tensors in uncompiled code."""
    reached = {*sources, *session.as_tensors}
    for node in graph.nodes:
        # Constants, and what is made inside a loop or a branch, leave no mark on the graph.
        if not reached.isdisjoint(node.inputs) or (session.as_tensors and node.op.holds_graphs):
            reached.update(value for value in node.outputs if value not in session.as_arrays)
    return [
        (None in reached or value in reached) and value not in session.as_arrays for value in graph.outputs
    ]


def _as_kind(value: Any, is_tensor: bool) -> Any:
    if isinstance(value, Tensor):
        return value if is_tensor or is_live(value) else value.numpy()
    return wrap(value) if is_tensor else value


def _as_python_has_it(value: Any, is_number: bool) -> Any:
    if is_number and not is_live(value):
        return value.item()
    return value[()] if type(value) is np.ndarray and not value.ndim else value


def _unused(operand: Tensor) -> Tensor:
    """It gets no gradient, though no path from it is cut."""
    result = stop_gradient_op(operand)
    for record in active().records:
        record.cuts.pop(result._id, None)
    return result
