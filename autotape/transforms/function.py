"""`at.function`: finds the trace that serves a call, or makes one, or else runs the function uncompiled."""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any, Self

import numpy as np

from autotape.control.timing import note
from autotape.control.varying import History
from autotape.core.dispatch import EAGER, LISTENERS, active, example_number, is_tracing, untransformed
from autotape.core.interpreter import DeviceLink
from autotape.core.locks import Lock
from autotape.core.registry import OVERRIDES, changes
from autotape.core.tensor import Spec, Tensor
from autotape.core.tree import flatten
from autotape.core.variable import Stateful, Variable
from autotape.diagnosis.pictures import DrawableGraph
from autotape.errors import NeedsValuesError, TraceError, line_of, put_user_first, warn
from autotape.frontend.arguments import is_keyed_by_value
from autotape.frontend.effects.draws import Unrepeatable
from autotape.frontend.recording import parameter_names
from autotape.frontend.state.kinds import Failed, Misfit, is_record
from autotape.frontend.state.outside_calls import OutsideCalls
from autotape.frontend.state.reads import Memory
from autotape.frontend.state.session import current, invoke
from autotape.frontend.uncompiled import run_uncompiled
from autotape.introspection.libraries import is_users, title_of
from autotape.transforms import call_summary, signatures
from autotape.transforms.boundary import as_tensors, to_arrays, wants_arrays
from autotape.transforms.compiled import Call, Compiled, Fetched, OtherOrder, Rerun
from autotape.transforms.observers import all_or_nothing
from autotape.transforms.retracing import MakesState, Pace, know_more, traced, traced_for_all

_MOST_TRACES = 64
_MOST_SUMMARIES = 512
Key = tuple[Any, ...]


class _Uncompiled(Exception):
    """Its argument is the cause, or None if that deserves no warning."""


class Function:
    """A compiled function. See `at.function`."""

    def __init__(self, f: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f, updated=())
        if isinstance(f, FunctionType) and is_users(f):
            vars(self).update({name: x for name, x in vars(f).items() if not hasattr(self, name)})
        self.py_func = f  # numba's name for the same
        self._traces: dict[Compiled, Key] = {}  # the oldest first
        self._by_key: dict[Key, list[Compiled]] = {}
        self._histories: dict[Key, History] = {}  # by signatures without sizes, as traces with Sizes are kept
        self._keepers: dict[Compiled, list[Any]] = {}
        # By the native summary of a call's arguments: its last trace, and whether it gives arrays.
        self._repeats: dict[Key, tuple[Compiled, bool]] = {}
        self._untraceable: dict[
            Key, str | None
        ] = {}  # with the cause; None where a block needs to run eagerly
        self._memory, self._pace, self._lock = Memory(), Pace(), Lock()
        self._last_key: Key | None = None
        self._builds = 0  # how many calls in a row have made Variables
        self._has_warned = self._has_warned_of_retracing = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            top, calls, summary = active(), None, None
            devices: Sequence[Any] = ()
            self._pace.calls += 1
            if top is EAGER:
                if not LISTENERS and not OVERRIDES.get():
                    summary = call_summary.summarise(args, kwargs, changes["registry"])
                if summary and (known := self._repeats.get(summary[0])):
                    compiled = known[0]
                    calls = OutsideCalls() if compiled.makes_calls else None
                    if type(found := compiled.check(args, kwargs, calls)) is tuple:
                        try:
                            return compiled.run(summary[1], found, known[1], top)
                        except Rerun as rerun:
                            failure = rerun.args[0]
                        return self._run_again(compiled, failure, args, kwargs, calls)
            elif is_tracing():
                return (
                    invoke(self.py_func, *args, **kwargs)
                    if current().hooks
                    else run_uncompiled(self.py_func, as_tensors(args), as_tensors(kwargs))
                )
            else:
                # Devices are traced along with the function. Mixed with other links, they need its single
                # ops.
                devices = [link for link in top.chain() if link.inspects][::-1]
                if devices and (
                    LISTENERS or not untransformed() or not all(isinstance(x, DeviceLink) for x in devices)
                ):
                    return self._uncompiled(args, kwargs, None, None, as_tensors=True)
            return self._call(args, kwargs, devices, summary, calls or OutsideCalls())
        except Exception as error:
            put_user_first(error)
            raise

    def _call(self, args: Any, kwargs: Any, devices: Sequence[Any], summary: Any, calls: OutsideCalls) -> Any:
        call, key = self._describe(args, kwargs, devices)
        as_arrays = not any(isinstance(leaf, Tensor) for leaf in call.leaves)
        try:
            compiled, found = self._find(call, key, calls)
            if summary and call_summary.tells_all(summary, call.structure, call.leaves, call.inputs):
                self._remember(summary[0], compiled, as_arrays)
            return self._run(compiled, found, call, as_arrays, calls)
        except _Uncompiled as outcome:
            cause, failure = outcome.args[0], None
        except Rerun as rerun:
            failure = rerun.args[0]
        if failure:
            return self._run_again(compiled, failure, args, kwargs, calls)
        return self._uncompiled(args, kwargs, calls, cause or None, as_tensors=cause is None)

    def _run(
        self, compiled: Compiled, found: Fetched, call: Call, as_arrays: bool, calls: OutsideCalls
    ) -> Any:
        top = active()
        if not LISTENERS and (top is EAGER or untransformed()):
            return compiled.run([tensor._data for tensor in call.inputs], found, as_arrays, top)
        if (compiled.has_effects or compiled.makes_calls) and example_number()[1] != 1:
            raise _Uncompiled("")
        if (
            compiled.may_miss_a_source([*call.inputs, *filter(lambda x: isinstance(x, Tensor), found[0])])
            or compiled.may_draw_alike()
        ):
            compiled, found = self._checked(self._traced(call, calls, is_for_one_call=True)[0], call, calls)
            return compiled.run_as_ops(call.inputs, found, False, compiled=False)
        return compiled.run_as_ops(call.inputs, found, as_arrays and untransformed())

    # Finding a trace

    def _describe(self, args: Any, kwargs: Any, devices: Sequence[Any] = ()) -> tuple[Call, Key]:
        leaves, structure = signatures.flatten_call(args, kwargs)
        keys, inputs = signatures.split(leaves)
        key = (structure, *keys, changes["registry"], signatures.key_types(structure))
        if overrides := OVERRIDES.get():
            key += tuple((name, op.gradient.rules[0].function) for name, op in overrides.items())
        if devices:
            key += tuple(id(link.device) for link in devices)
        return Call(args, kwargs, structure, leaves, inputs, devices), key

    def _look_up(self, call: Call, key: Key, calls: OutsideCalls) -> tuple[Compiled, Fetched] | str | None:
        """Or else why the latest trace for this signature will not do."""
        reason, is_taped = None, bool(active().records)
        for compiled in self._fitting(call, key):
            calls.rewind()
            if not isinstance(found := compiled.check(call.args, call.kwargs, calls), tuple):
                reason = (
                    reason
                    or f"{(found and compiled.guarded[found - 1]) or 'something that it reads'} changed"
                )
            elif is_taped and not compiled.serves_tapes:
                reason = reason or "a tape outside needs its derivatives"
            else:
                return compiled, found
        return reason

    def _fitting(self, call: Call, key: Key) -> Iterator[Compiled]:
        yield from (fixed := self._by_key.get(key, ()))
        general = self._by_key.get(signatures.without_sizes(key) or key, ())
        for compiled in general if general is not fixed else ():
            if found := compiled.for_shapes([x.shape for x in call.inputs]):
                yield found

    def _find(self, call: Call, key: Key, calls: OutsideCalls) -> tuple[Compiled, Fetched]:
        found = self._look_up(call, key, calls)
        return found if isinstance(found, tuple) else self._lock.holding(self._trace, call, key, calls)

    def _trace(self, call: Call, key: Key, calls: OutsideCalls) -> tuple[Compiled, Fetched]:
        reason = self._look_up(call, key, calls)
        if isinstance(reason, tuple):  # another thread was first
            return reason
        if key in self._untraceable:
            raise _Uncompiled(self._untraceable[key])
        self._keep_pace(key, reason)
        compiled, owners = self._traced_for_all(call, calls, key) or self._traced(call, calls, key)
        if compiled.makes_state:
            raise _Uncompiled(self._note_building())
        self._builds = 0
        if not compiled.holds_traced_tensors:  # of a transform that is under way
            self._keep(compiled, (compiled.axes and signatures.without_sizes(key)) or key, call, owners)
        note(title_of(self.py_func), compiled.notes(self._pace.reasons))
        return self._checked(compiled.for_shapes([x.shape for x in call.inputs]) or compiled, call, calls)

    def _traced_for_all(
        self, call: Call, calls: OutsideCalls, key: Key
    ) -> tuple[Compiled, list[object]] | None:
        if call.devices or (general := signatures.without_sizes(key)) is None:
            return None
        if general not in self._histories and len(self._histories) >= _MOST_TRACES:
            self._histories.clear()
        axes = self._histories.setdefault(general, History()).noted([x.shape for x in call.inputs])
        found = traced_for_all(self.py_func, call, self._memory, calls, axes)
        return found if found and (found[0].serves_tapes or not active().records) else None

    def _checked(self, compiled: Compiled, call: Call, calls: OutsideCalls) -> tuple[Compiled, Fetched]:
        calls.rewind()
        if not isinstance(found := compiled.check(call.args, call.kwargs, calls), tuple):
            raise _Uncompiled("")  # what it reads is new each time, which further traces will show
        return compiled, found

    def _traced(
        self, call: Call, calls: OutsideCalls, key: Key | None = None, is_for_one_call: bool = False
    ) -> tuple[Compiled, list[object]]:
        try:
            return traced(self.py_func, call, self._memory, calls, is_for_one_call)
        except Unrepeatable:
            raise
        except MakesState:
            cause: str | None = self._note_building()
        except Exception as error:
            cause = None if type(error) is NeedsValuesError else _Cause(error, key)
            if cause is None and key:
                self._untraceable[key] = None
        raise _Uncompiled(cause)

    def _note_building(self) -> str:
        self._builds += 1
        return "it makes a Variable, a layer or a generator on every call. Make those outside." * (
            self._builds >= _MOST_BUILDS
        )

    def _keep_pace(self, key: Key, reason: str | None) -> None:
        """Arguments that need ever new traces are compiled, with a warning.

        Guards that keep failing end the tracing.
        """
        pace, last, self._last_key = self._pace, self._last_key, key
        if last is None or (reason is None and last == key):
            return
        if reason and pace.is_paused:
            raise _Uncompiled("")
        if not pace.is_frequent(
            reason or signatures.difference(last, key, parameter_names(self.py_func)), bool(reason)
        ):
            return
        if reason:
            pace.pause()
            raise _Uncompiled(f"{reason} on most calls, and each change needs another trace.")
        if not self._has_warned_of_retracing:
            self._has_warned_of_retracing = True
            warn(
                f"{title_of(self.py_func)} is being retraced on most calls, which is slow: "
                f"{pace.reasons[-1]}. Keep fixed what Python needs, and reuse modules."
            )

    # Keeping traces

    def _keep(self, compiled: Compiled, key: Key, call: Call, owners: list[object]) -> None:
        """A trace goes when an object does whose id() is in its signature, or whose Variables it holds."""
        if len(self._traces) >= _MOST_TRACES:
            self._forget(next(iter(self._traces)))
        forget, trace = (
            weakref.WeakMethod(self._forget),
            weakref.ref(compiled),
        )  # so that a dropped function goes at once
        holders = [
            x
            for x in call.leaves
            if isinstance(x, Stateful | Variable) or (compiled.has_variables and is_record(x))
        ]
        keepers = [leaf for leaf in call.leaves if is_keyed_by_value(leaf)]
        for owner in [*owners, *holders, *[link.device for link in call.devices]]:
            with contextlib.suppress(TypeError):
                owner = weakref.ref(owner, lambda _: (method := forget()) and method(trace()))
            keepers.append(owner)
        self._traces[compiled], self._keepers[compiled] = key, keepers
        self._by_key[key] = [compiled, *self._by_key.get(key, ())]

    def _remember(self, summary: Key, compiled: Compiled, as_arrays: bool) -> None:
        if len(self._repeats) >= _MOST_SUMMARIES:
            self._repeats.clear()
        self._repeats[summary] = compiled, as_arrays
        if compiled.trace not in self._traces:  # it was never kept, or another thread has forgotten it
            self._repeats.clear()

    def _forget(self, compiled: Compiled | None) -> None:
        key = self._traces.pop(compiled, None)  # type: ignore[arg-type]
        self._keepers.pop(compiled, None)  # type: ignore[arg-type]
        if key is not None:
            self._by_key[key] = [each for each in self._by_key.get(key, ()) if each is not compiled]
            if not self._by_key[key]:
                del self._by_key[key]
        self._repeats.clear()  # they hold id()s too

    # Running uncompiled

    def _run_again(
        self, compiled: Compiled, failure: Exception, args: Any, kwargs: Any, calls: OutsideCalls | None
    ) -> Any:
        """Most often Python then raises too.

        If not, the user's code has caught the error, or had no need of it.
        """
        if isinstance(failure, Misfit) and know_more(self._memory):
            self._forget(compiled.trace)
            return self._uncompiled(args, kwargs, calls, None)
        return self._uncompiled(
            args, kwargs, calls, str(failure) if isinstance(failure, Failed | OtherOrder) else None
        )

    def _uncompiled(
        self, args: Any, kwargs: Any, calls: OutsideCalls | None, cause: str | None, as_tensors: bool = False
    ) -> Any:
        as_arrays = wants_arrays(flatten((args, kwargs))[0])
        with all_or_nothing() as link:
            result = run_uncompiled(self.py_func, args, kwargs, calls, as_tensors)
            if cause and not self._has_warned:  # only now, since an error of the user's own needs no warning
                self._has_warned = True
                warn(f"{title_of(self.py_func)} runs uncompiled: {cause}")
        if isinstance(cause, _Cause) and cause.key:
            if len(self._untraceable) >= _MOST_TRACES:
                self._untraceable.clear()
            self._untraceable[cause.key] = str(cause)
        is_mixed = (
            as_arrays
            and not link.met_variables
            and any(isinstance(leaf, Tensor) for leaf in flatten(result)[0])
        )
        return to_arrays(result) if is_mixed else result

    def trace(self, *args: Any, **kwargs: Any) -> DrawableGraph:
        """The graph for these arguments, without the ops that no result needs. Nothing is run or assigned."""
        (call, key), calls = self._describe(args, kwargs), OutsideCalls()
        self._pace.calls += 1
        try:
            return self._find(call, key, calls)[0].named_graph(self._pace.reasons)
        except _Uncompiled:
            pass
        return _traced_once(self.py_func, call, self._memory, calls).named_graph(self._pace.reasons)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> Any:
        if getattr(inspect.getmodule(self.py_func), title_of(self.py_func), None) is self:
            return title_of(self.py_func)
        return type(self), (self.py_func,)

    def __repr__(self) -> str:
        return f"<compiled function {title_of(self.py_func)}: {len(self._traces)} trace(s)>"


class _CompiledModule(Function):
    """It keeps the module's methods and attributes."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "py_func":
            raise AttributeError(name)
        return getattr(self.py_func, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_") or name == "py_func":
            super().__setattr__(name, value)
        else:
            setattr(self.py_func, name, value)


_MOST_BUILDS = 3  # a model may build its layers in its first call, and an optimiser in its second


class _Cause(str):
    """Why a signature has no trace. That holds for later calls only if the function itself does not fail."""

    key: Key | None

    def __new__(cls, error: Exception, key: Key | None) -> Self:
        cause = error.__cause__ if isinstance(error.__cause__, TraceError) else error  # NumPy wraps some
        text = (
            str(cause)
            if isinstance(cause, TraceError)
            else f"the code at {line_of(error)} raised {type(error).__name__} when it was traced: {error}"
        )
        made = super().__new__(cls, text)
        made.key = key
        return made


def _traced_once(f: Callable[..., Any], call: Call, memory: Memory, calls: OutsideCalls) -> Compiled:
    try:
        return traced(f, call, memory, calls)[0]
    except Exception as error:
        put_user_first(error)
        raise


class _Method(functools.partial[Any]):
    __doc__ = property(lambda self: self.func.__doc__)
    __name__ = property(lambda self: title_of(self.func))

    def trace(self, *args: Any, **kwargs: Any) -> DrawableGraph:
        return self.func.trace(*self.args, *args, **kwargs)  # type: ignore[attr-defined]


def function(f: Callable[..., Any]) -> Function:
    """`f`, compiled to native code. It does what `f` does on every call, or else warns once and runs `f`.

    It is traced for each signature of its arguments, and again when something that it relies on has changed.
    Variables are read when the function is called, and assigned when it returns.
    """
    return f if isinstance(f, Function) else _CompiledModule(f) if isinstance(f, Stateful) else Function(f)


def eval_shape(f: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The result of `f`, with `(shape, dtype)` in place of each tensor. Nothing is computed or assigned.

    Such pairs, whose fields also have those names, may stand for arguments too.
    """

    def stand_in(leaf: Any) -> Any:
        return np.broadcast_to(np.zeros((), leaf.dtype), leaf.shape) if type(leaf) is Spec else leaf

    leaves, structure = flatten((args, kwargs))
    leaves = list(map(stand_in, leaves))
    given: Any = structure.unflatten(leaves)
    call = Call(given[0], given[1], structure, leaves, signatures.split(leaves)[1])
    return _traced_once(f, call, Memory(), OutsideCalls()).result_specs()
