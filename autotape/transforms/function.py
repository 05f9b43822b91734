"""`at.function`: trace once per signature, compile, and run."""

import contextlib
import copy
import functools
import inspect
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.control.call import NO_BOUND, call_op
from autotape.control.callee import Callee
from autotape.control.staging import Staged, trace
from autotape.control.timing import preparing
from autotape.core.convert import has_own_rules, is_array_like, owned
from autotape.core.dispatch import (
    EAGER,
    LISTENERS,
    active,
    example_number,
    interpreting,
    is_tracing,
    untransformed,
)
from autotape.core.interpreter import DeviceLink, Interpreter
from autotape.core.layout import is_in_c_order
from autotape.core.locks import Lock, merged
from autotape.core.origins import origin_of, set_origin
from autotape.core.placement import is_placed, placement_of
from autotape.core.registry import OVERRIDES, changes
from autotape.core.tensor import Placeholder, Spec, Tensor, is_concrete, wrap
from autotape.core.tree import Structure, flatten
from autotape.core.variable import Variable
from autotape.diagnosis.pictures import DrawableGraph
from autotape.errors import NeedsValuesError, NotCompilableError, TraceError, put_user_first, user_line
from autotape.graph.evaluate import replay
from autotape.graph.guards import noting_guards
from autotape.graph.guesses import with_guesses
from autotape.graph.ir import specs_of
from autotape.graph.marks import varying
from autotape.graph.prune import prune
from autotape.graph.shape_rules import infer
from autotape.graph.tracer import Tracer
from autotape.ops.numpy.elementwise import stop_gradient_op
from autotape.transforms import call_summary, closures, signatures
from autotape.transforms.boundary import as_tensors, fresh, title_of, to_arrays, wants_arrays
from autotape.transforms.observers import all_or_nothing

_MOST_TRACES = 64
# A warning comes when this many traces were needed within twice as many calls.
_FREQUENT = 6


class _OwnTracer(Tracer):
    """Its graph is kept for other calls, and so must not depend on an enclosing vmap."""

    def example_number(self) -> tuple[Any, int]:
        return 0, 1


class _OtherOrder(NotCompilableError):
    """Raised before anything has run."""


class _Traced:
    """One trace of a function, and the program made from it."""

    def __init__(
        self,
        f: Callable[..., Any],
        structure: Structure,
        leaves: list[Any],
        inputs: list[Tensor],
        kind: type[Tracer] = _OwnTracer,
    ):
        tracer = kind(title_of(f))

        def call(*tensors: Tensor) -> list[Tensor]:
            tracer.arguments = {tensor._id for tensor in tensors}
            for given, tensor in zip(inputs, tensors, strict=True):
                set_origin(tensor, origin_of(given))._data.in_c_order = True
            arguments: Any = structure.unflatten(signatures.filled(leaves, tensors))
            results, self._structure = flatten(f(*arguments[0], **arguments[1]))
            self._fixed = [(i, result) for i, result in enumerate(results) if not is_array_like(result)]
            arrays = list(filter(is_array_like, results))
            origins = [origin_of(x) if isinstance(x, Tensor) else None for x in arrays]
            self._origins = [(i, origin) for i, origin in enumerate(origins) if origin]
            return arrays

        with noting_guards() as guards:
            self._staged = staged = Staged(trace(call, specs_of(inputs), tracer))
        (self.graph,) = staged.graphs
        graph = self.graph
        self._guards = [*guards.values(), *[(weakref.ref(v), "trainable", v.trainable) for v in staged.read]]
        self._lock = merged(v._lock for v in staged.written) if staged.written else None
        # A Variable that is an argument must be free to go, and the trace goes with it.
        self._passed = {id(leaf): weakref.ref(leaf) for leaf in leaves if isinstance(leaf, Variable)}
        for variables in (staged.read, staged.written):
            variables[:] = [weakref.proxy(v) if id(v) in self._passed else v for v in variables]
        self._variables = [*staged.read, *staged.written]
        self._needs_c_order = bool(tracer.order_matters)
        self._captured = [tensor._data for tensor in staged.captured]
        self._callee = Callee(tracer.title, lambda _: graph, specs_of(graph.outputs))
        self._run: Any = None
        self._specs: Any = None
        self._placement = placement_of(*[value.shape for value in graph.inputs])
        self._gives_tensors = bool(self._variables) or any(map(is_placed, graph.outputs))
        self.new_variables: list[Any] = list(tracer.created.values())
        self._settings = [
            (owner, name, now)
            for owner, name, old in guards.values()
            if (now := getattr(owner(), name, old)) != old
        ]

    def is_current(self) -> bool:
        for reference, name, value in self._guards:  # noqa: SIM110
            if getattr(reference(), name, value) != value:
                return False
        return True

    def run(self, inputs: list[Any], as_arrays: bool, top: Interpreter) -> Any:
        """On the inputs' data, with no link in the way that records, batches or traces."""
        if self._run is None:
            self._run = self._on_placement if self._placement else self._callee.program(0).run
        lock = self._lock
        results = self._launch(inputs, top) if lock is None else lock.holding(self._launch, inputs, top)
        if as_arrays and not self._gives_tensors:
            return self.finish(results)
        return self.finish(self._with_origins(list(map(wrap, results))))

    def _with_origins(self, tensors: list[Tensor]) -> list[Tensor]:
        for position, origin in self._origins:
            set_origin(tensors[position], origin)
        return tensors

    def _check_order(self, arrays: Sequence[Any]) -> None:
        if not all(map(is_in_c_order, arrays)):
            raise _OtherOrder(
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
        try:
            results = (
                self._run(arrays) if top is EAGER or self._placement else self._callee.launch(top, 0, arrays)
            )
        except AttributeError:
            for array in arrays:
                if isinstance(array, Placeholder) and not is_placed(array):
                    raise array.refusal("Passing it to a compiled function") from None
            raise
        if written := self._staged.written:
            EAGER.store_all(written, results)
            del results[: len(written)]
        return results

    def _on_placement(self, inputs: list[Any]) -> list[Any]:
        assert self._placement
        call = call_op.op, [NO_BOUND._data, *inputs], {"callee": self._callee}
        self._specs = self._specs or infer(*call)
        return list(self._placement.compute(*call, self._specs))

    def run_as_ops(self, inputs: list[Tensor], as_arrays: bool, compiled: bool = True) -> Any:
        """Through the chain of interpreters: as one op, or op by op."""
        tensors = (self._lock or Lock()).holding(self._as_ops, inputs, compiled)
        if as_arrays and not self._gives_tensors:
            return self.finish([tensor.numpy() for tensor in tensors])
        return self.finish(self._with_origins(tensors))

    def _held(self, variables: list[Any]) -> list[Tensor]:
        """The Variables themselves, where the trace has proxies."""
        passed = {v._id: v for reference in self._passed.values() if (v := reference()) is not None}
        return [passed.get(variable._id, variable) for variable in variables]

    def _as_ops(self, inputs: list[Tensor], compiled: bool) -> list[Tensor]:
        staged = copy.copy(self._staged)
        staged.read, staged.written = self._held(staged.read), self._held(staged.written)
        operands = [*staged.shared(), *staged.state(), *map(owned, inputs)]
        if self._needs_c_order:
            self._check_order([x._data for x in operands])
        used = self._callee.inputs_behind((True,) * len(self.graph.outputs))
        operands = [x if is_used else _unused(x) for x, is_used in zip(operands, used, strict=True)]
        results = (
            call_op(NO_BOUND, *operands, callee=self._callee)
            if compiled
            else map(fresh, replay(self.graph, operands))
        )
        return staged.finish(operands, list(results), lambda marks: varying(self.graph, marks))

    def may_miss_a_source(self, f: Callable[..., Any], inputs: list[Tensor]) -> bool:
        """Whether a closure may by now hold a tensor that a tape records, where the trace saw another."""
        records = active().records
        if any(record.is_recording(tensor) for tensor in closures.tensors_in(f) for record in records):
            return True
        given = {tensor._id for tensor in inputs}
        return bool(self._captured) and any(
            i > 0 and i not in given for record in records for i in record.tracked
        )

    def may_draw_alike(self) -> bool:
        """Whether it may draw random numbers, which under vmap must differ between examples."""
        return bool(self._staged.written) and example_number()[1] != 1

    def finish(self, results: list[Any]) -> Any:
        """Repeats what the function did to modes, and gives its result."""
        for reference, name, value in self._settings:
            if (owner := reference()) is not None:
                object.__setattr__(owner, name, value)
        return self._tree(results)

    def _tree(self, results: list[Any]) -> Any:
        for position, leaf in self._fixed:
            results.insert(position, leaf)
        return self._structure.unflatten(results)

    def named_graph(self) -> DrawableGraph:
        graph = with_guesses(prune(self.graph, checks=True))
        variables = dict(zip(graph.inputs[len(self._captured) :], self._held(self._variables), strict=False))
        return DrawableGraph(graph.inputs, graph.nodes, graph.outputs, variables=variables)

    def result_specs(self) -> Any:
        return self._tree(specs_of(self.graph.outputs[len(self._staged.written) :]))


def _unused(operand: Tensor) -> Tensor:
    """It gets no gradient, though no path from it is cut."""
    result = stop_gradient_op(operand)
    for record in active().records:
        record.cuts.pop(result._id, None)
    return result


class Function:
    """A compiled function. See `at.function`."""

    def __init__(self, f: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f = f
        self._traces: dict[tuple[Any, ...], list[_Traced]] = {}
        self._keepers: dict[tuple[Any, ...], list[Any]] = {}
        # By the native summary of a call's arguments: its trace, and whether it gives arrays.
        self._repeats: dict[tuple[Any, ...], tuple[_Traced, bool]] = {}
        self._eager: dict[tuple[Any, ...], type[NeedsValuesError]] = {}  # signatures that have no trace
        self._lock = Lock()
        self._has_warned = False
        self._calls = 0
        self._traced_at: list[int] | None = []  # None once the warning is out

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        top = active()
        devices: Sequence[Any] = ()
        summary = None
        if top is EAGER:
            if not LISTENERS and not OVERRIDES.get():
                summary = call_summary.summarise(args, kwargs, changes["registry"])
            if summary and (known := self._repeats.get(summary[0])) and known[0].is_current():
                self._calls += 1
                try:
                    return known[0].run(summary[1], known[1], top)
                except _OtherOrder as error:
                    return self._as_written(args, kwargs, str(error))
        else:
            if is_tracing():
                return self._f(*as_tensors(args), **as_tensors(kwargs))
            # Devices are traced along with the function. Mixed with other links, they need its single ops.
            devices = [link for link in top.chain() if link.inspects][::-1]
            if devices and (
                LISTENERS or not untransformed() or not all(isinstance(x, DeviceLink) for x in devices)
            ):
                return self._eagerly(args, kwargs)
        try:
            traced, inputs, as_arrays = self._find(args, kwargs, devices, summary)
        except NeedsValuesError as error:
            traced, cause = None, str(error) if isinstance(error, NotCompilableError) else None
        except Exception as error:
            put_user_first(error)
            raise
        if traced is None:
            return self._eagerly(args, kwargs) if cause is None else self._as_written(args, kwargs, cause)
        try:
            return self._run(traced, inputs, as_arrays, args, kwargs)
        except _OtherOrder as error:
            return self._as_written(args, kwargs, str(error))

    def _run(self, traced: _Traced, inputs: list[Tensor], as_arrays: bool, args: Any, kwargs: Any) -> Any:
        top = active()
        if not LISTENERS and (top is EAGER or untransformed()):
            return traced.run([tensor._data for tensor in inputs], as_arrays, top)
        if traced.may_miss_a_source(self._f, inputs) or traced.may_draw_alike():
            leaves, structure = flatten((args, kwargs))
            return _Traced(self._f, structure, leaves, inputs, Tracer).run_as_ops(
                inputs, False, compiled=False
            )
        return traced.run_as_ops(inputs, as_arrays and untransformed())

    def _eagerly(self, args: Any, kwargs: Any) -> Any:
        """Uncompiled, on tensors as a trace would see them."""
        leaves, structure = flatten((args, kwargs))
        filled = signatures.filled(leaves, list(map(owned, signatures.split(leaves)[1])))
        given = [old if has_own_rules(old) else new for old, new in zip(leaves, filled, strict=True)]
        call: Any = structure.unflatten(given)
        return self._uncompiled(call[0], call[1], wants_arrays(leaves))

    def _as_written(self, args: Any, kwargs: Any, cause: str) -> Any:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"{title_of(self._f)} runs uncompiled: {cause}", RuntimeWarning, stacklevel=3)
        return self._uncompiled(args, kwargs, wants_arrays(flatten((args, kwargs))[0]))

    def _uncompiled(self, args: Any, kwargs: Any, as_arrays: bool) -> Any:
        with all_or_nothing() as link:
            result = self._f(*args, **kwargs)
        return to_arrays(result) if as_arrays and not link.met_variables else result

    def trace(self, *args: Any, **kwargs: Any) -> DrawableGraph:
        """The graph for these arguments, without the ops that no result needs. Nothing is run."""
        return self._find(args, kwargs)[0].named_graph()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> Any:
        if getattr(inspect.getmodule(self._f), title_of(self._f), None) is self:
            return title_of(self._f)
        return Function, (self._f,)

    def __repr__(self) -> str:
        return f"<compiled function {title_of(self._f)}: {sum(map(len, self._traces.values()))} trace(s)>"

    def _find(
        self, args: Any, kwargs: Any, devices: Sequence[Any] = (), summary: Any = None
    ) -> tuple[_Traced, list[Tensor], bool]:
        leaves, structure = signatures.flatten_call(args, kwargs)
        keys, inputs = signatures.split(leaves)
        key = (structure, *keys, changes["registry"], signatures.key_types(structure))
        if overrides := OVERRIDES.get():
            key += tuple((name, op.gradient.rules[0].function) for name, op in overrides.items())
        if devices:
            key += tuple(id(link.device) for link in devices)
        self._calls += 1
        as_arrays = True
        for leaf in leaves:
            if isinstance(leaf, Tensor):
                as_arrays = False
                break
        for traced in self._traces.get(key, ()):
            if traced.is_current():
                if summary and call_summary.tells_all(summary, structure, leaves, inputs):
                    self._repeats[summary[0]] = traced, as_arrays
                    if key not in self._keepers:  # another thread forgot it meanwhile
                        self._repeats.clear()
                return traced, inputs, as_arrays
        return self._lock.holding(self._trace, key, structure, leaves, inputs, devices), inputs, as_arrays

    def _trace(
        self, key: Any, structure: Structure, leaves: list[Any], inputs: list[Tensor], devices: Sequence[Any]
    ) -> _Traced:
        f = _on_devices(self._f, devices) if devices else self._f
        for traced in self._traces.get(key, ()):  # another thread may have been first
            if traced.is_current():
                return traced
        if key in self._eager:
            raise self._eager[key](
                f"{title_of(self._f)} runs uncompiled for these arguments, and so has no graph"
            )
        try:
            with preparing(title_of(f), "trace"):
                first = kept = _Traced(f, structure, leaves, inputs)
        except NeedsValuesError as error:
            self._eager[key] = type(error)
            raise
        if first.new_variables:
            kept = _Traced(f, structure, leaves, inputs)
            if kept.new_variables:
                raise TraceError(
                    f"{title_of(self._f)}, called at {user_line()}, creates "
                    f"{kept.new_variables[0]._title()} on every call. Create Variables, layers and "
                    "generators outside, or on the first call only."
                )
        self._warn_if_frequent(key)
        if not all(map(is_concrete, kept._captured)):
            return first  # it holds tensors of a transform that is under way
        if len(self._traces) >= _MOST_TRACES:
            self._forget(next(iter(self._traces)))
        self._traces[key] = [kept, *self._traces.get(key, ())][:8]
        self._keepers[key] = self._keep_alive_or_watch(key, [*leaves, *[link.device for link in devices]])
        return first

    def _keep_alive_or_watch(self, key: Any, leaves: Sequence[Any]) -> list[Any]:
        """A signature holds the id() of objects. It must go when they do, or they must stay."""
        keepers, forget = [], weakref.WeakMethod(self._forget)  # so that a dropped function goes at once
        for leaf in leaves:
            if not signatures.is_input(leaf):
                if signatures.is_known_by_identity(leaf):
                    with contextlib.suppress(TypeError):
                        leaf = weakref.ref(leaf, lambda _: (method := forget()) and method(key))
                keepers.append(leaf)
        return keepers

    def _forget(self, key: Any) -> None:
        self._traces.pop(key, None)
        self._keepers.pop(key, None)
        self._repeats.clear()  # they hold id()s too

    def _warn_if_frequent(self, key: Any) -> None:
        if self._traced_at is not None:
            self._traced_at = [*self._traced_at, self._calls][-_FREQUENT:]
            if len(self._traced_at) == _FREQUENT and self._calls - self._traced_at[0] < 2 * _FREQUENT:
                self._traced_at = None
                names = []
                with contextlib.suppress(ValueError):  # no signature
                    kinds = inspect.signature(self._f).parameters.items()
                    names = [name for name, p in kinds if p.kind <= p.POSITIONAL_OR_KEYWORD]
                warnings.warn(
                    f"{title_of(self._f)} is being retraced on most calls, which is slow: "
                    f"{signatures.difference(self._last_key, key, names)}. Pass numbers that change as "
                    "floats or arrays, keep shapes fixed, and reuse objects.",
                    RuntimeWarning,
                    stacklevel=6,
                )
        self._last_key: tuple[Any, ...] = key


def _on_devices(f: Callable[..., Any], links: Sequence[Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        with interpreting(functools.reduce(lambda below, link: link.over(below), links, active())):
            return f(*args, **kwargs)

    call.__name__ = title_of(f)
    return call


class _Method(functools.partial[Any]):
    __doc__ = property(lambda self: self.func.__doc__)
    __name__ = property(lambda self: title_of(self.func))

    def trace(self, *args: Any, **kwargs: Any) -> DrawableGraph:
        return self.func.trace(*self.args, *args, **kwargs)  # type: ignore[attr-defined]


def function(f: Callable[..., Any]) -> Function:
    """`f`, traced once for each signature of its arguments and compiled to native code.

    Arrays, tensors and Python floats are inputs. All other arguments are part of the signature.
    Variables are read when the function is called, and assigned when it returns.
    """
    return f if isinstance(f, Function) else Function(f)


def eval_shape(f: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The result of `f`, with `(shape, dtype)` in place of each tensor. Nothing is computed or assigned.

    Such pairs, whose fields also have those names, may stand for arguments too.
    """

    def stand_in(leaf: Any) -> Any:
        return np.broadcast_to(np.zeros((), leaf.dtype), leaf.shape) if type(leaf) is Spec else leaf

    leaves, structure = flatten((args, kwargs))
    leaves = list(map(stand_in, leaves))
    return _Traced(f, structure, leaves, signatures.split(leaves)[1]).result_specs()
