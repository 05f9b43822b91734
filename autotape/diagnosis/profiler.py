"""`at.profile`: a link of the chain that times ops, on the kernels that they otherwise run on."""

import math
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np

from autotape.control.timing import TimingLink
from autotape.core.dispatch import ACTIVE, EAGER, active, interpreting, is_tracing, leave, push
from autotape.core.interpreter import Interpreter
from autotape.core.op import Attributes, ControlFlow, Family, Inputs, Op
from autotape.core.tensor import Array, Tensor, arrays_in
from autotape.diagnosis.history import kept_bytes
from autotape.diagnosis.report import Event, Profile, counted, duration
from autotape.errors import TraceError, user_line
from autotape.graph.ir import Node
from autotape.sizes.shapes import upper_bound
from autotape.tape.backward import Pass, SweepLink
from autotape.tape.paths import leading_to
from autotape.tape.record import Entries, Entry, Record, as_entry, as_ids


@contextmanager
def profile() -> Iterator[Profile]:
    """Measure the calls, time and bytes of each op in the block, and of each group of compiled code."""
    if is_tracing():
        raise TraceError(
            f"profile at {user_line()} is in code that is being traced, where nothing runs. Put the block "
            "around the call of the compiled function."
        )
    link = _Profiler(active())
    push(link)
    try:
        yield link.report
    finally:
        link.close()
        leave(lambda other: other is link)


def _title(op: Op, attributes: Attributes) -> str:
    return f"call of {attributes['callee'].__name__}" if op.control_flow is ControlFlow.CALL else op.name


def _main_ops(nodes: Sequence[Node]) -> str:
    return counted(node.op.name for node in [n for n in nodes if n.op.family is not Family.VIEW] or nodes)


class _Span:
    """An event as it is measured. Making an Event of it waits for the block's end, to keep the clock true."""

    seconds = inner_seconds = 0.0
    nbytes = 0
    groups: Any = None  # a program, and its counters

    def __init__(self, name: str, phase: str) -> None:
        self.name, self.phase, self.thread = name, phase, threading.get_ident()
        self.start = perf_counter()


class _Stack(threading.local):
    def __init__(self) -> None:
        self.open: list[_Span] = []


class _Profiler(TimingLink, SweepLink):
    is_passive = True

    def __init__(self, below: Interpreter) -> None:
        super().__init__(below)
        self.report, self._stack = Profile(), _Stack()
        self._records: dict[int, weakref.ref[Record]] = {}  # whose backward pass has not come yet
        self._programs: dict[Any, tuple[str, list[str]]] = {}  # the titles of each, and of its groups
        self._spans: list[_Span] = []
        self._versions = Counter[str]()
        self._start = perf_counter()

    def close(self) -> None:
        self.report.seconds = perf_counter() - self._start
        for record in filter(None, [reference() for reference in self._records.values()]):
            self._note_tape_bytes(record)
        self._spans.sort(key=lambda span: span.start)
        self.report.events += [event for span in self._spans for event in self._events(span)]

    def begin(self, name: str, phase: str) -> None:
        self._stack.open.append(_Span(name, phase))

    def end(self, nbytes: int = 0) -> None:
        stack = self._stack.open
        span = stack.pop()
        span.seconds, span.nbytes = perf_counter() - span.start, nbytes
        if stack:
            stack[-1].inner_seconds += span.seconds
        self._spans.append(span)

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        if self._stack.open:  # it is part of a rule
            return self.below.apply(op, inputs, attributes)
        self.begin(_title(op, attributes), "forward")
        nbytes = 0
        try:
            for record in active().records:
                self._records[id(record)] = weakref.ref(record)
            result = self.below.apply(op, inputs, attributes)
            for part in result if type(result) is tuple else (result,):
                nbytes += sum([array.nbytes for array in arrays_in(part._data)])
            return result
        finally:
            self.end(nbytes)

    def run_kernel(self, name: str, kernel: Callable[[], Sequence[Array] | None]) -> Sequence[Array] | None:
        if self.below is not EAGER:
            return self.below.run_kernel(name, kernel) if isinstance(self.below, TimingLink) else None
        if self._stack.open:
            return kernel()
        self.begin(name, "forward")
        results = None
        try:
            results = kernel()
            return results
        finally:
            self.end(sum([array.nbytes for array in results or ()]))

    @contextmanager
    def preparing(self, name: str, phase: str) -> Iterator[None]:
        self.begin(name, phase)
        try:
            yield
        finally:
            self.end()

    def note(self, name: str, lines: Sequence[str]) -> None:
        self.report._notes[name] = list(lines)

    def launch(self, name: str, program: Any, arrays: Sequence[Array]) -> list[Array]:
        self.begin(name, "compiled")
        try:
            results, counters = program.run_timed(arrays)
            self._stack.open[-1].groups = program, counters
            return results
        finally:
            self.end()

    def _events(self, span: _Span) -> Iterator[Event]:
        start, own = span.start - self._start, span.seconds - span.inner_seconds
        whole = Event(span.name, span.phase, start, own, span.nbytes, 1, "", span.thread, span.seconds)
        if not span.groups:
            yield whole
            return
        program, counters = span.groups
        function, names = self._programs.get(program) or self._describe(program, span.name)
        times = counters[:, 1] / 1e9
        # Compiled functions that Python ran in the middle have rows of their own.
        excess, in_python = (
            times.sum() - own,
            np.array([bool(group.fallbacks) for group in program.groups], bool),
        )
        if excess > 0 and (total := times[in_python].sum()):
            times[in_python] *= max(1 - excess / total, 0)
        yield whole._replace(
            name="the call itself", function=function, seconds=max(own - times.sum().item(), 0)
        )
        # Only totals are known, so the groups are laid end to end.
        for name, group, calls, seconds in zip(
            names, program.groups, counters[:, 0].tolist(), times.tolist(), strict=True
        ):
            if calls:
                nbytes = calls * group.nbytes
                yield Event(name, "compiled", start, seconds, nbytes, calls, function, span.thread, seconds)
                start += seconds

    def _describe(self, program: Any, function: str) -> tuple[str, list[str]]:
        self._versions[function] += 1
        function += f", version {self._versions[function]}" * (self._versions[function] > 1)
        fallbacks = dict.fromkeys(name for group in program.groups for name in group.fallbacks)
        self.report._functions[function] = (
            f"Compiled: {function} (compile time {duration(program.seconds)}; fell back to eager execution: "
            f"{', '.join(fallbacks) or 'no op'})"
        )
        names = [
            f"{number}. {group.kind}: {_main_ops(group.nodes) or 'a result'}"
            for number, group in enumerate(program.groups, 1)
        ]
        self._programs[program] = function, names
        return function, names

    def sweep(self, backward: Pass) -> dict[int, Tensor]:
        if self._stack.open:
            return super().sweep(backward)
        self.begin("reading the tape", "profile")
        self._records.pop(id(backward.record), None)
        self._note_tape_bytes(backward.record)
        # With the chain out of its sight, the sweep takes its kernels.
        hides = active() is self and self.below is EAGER
        entries = _TimedEntries(backward, self, hides)
        backward.entries.clear()
        self.end()
        try:
            with interpreting(EAGER if hides else active()):
                return super().sweep(backward._replace(entries=entries))
        finally:
            entries.end_last()

    def _note_tape_bytes(self, record: Record) -> None:
        kept = kept_bytes(record)
        if kept.total() > sum(self.report.tape_bytes.values()):
            self.report.tape_bytes = dict(kept)


class _TimedEntries(Entries):
    """An entry's time runs until the sweep takes the next, and so includes adding up its gradients."""

    def __init__(self, backward: Pass, profiler: _Profiler, hides: bool) -> None:
        super().__init__(backward.entries)
        self._profiler, self._hides = profiler, hides
        self._nbytes: int | None = None
        self._needed = leading_to(self, [target for target, _ in backward.seeds])
        if backward.sweep.relevant is not None:
            self._needed &= backward.sweep.relevant

    def drain(self, first: object = None) -> Iterator[list[Any]]:
        for fields in super().drain():
            self._begin(as_entry(fields))
            yield fields
            self.end_last()

    def _begin(self, entry: Entry) -> None:
        if entry.op and type(entry.plan) is not str and not self._needed.isdisjoint(as_ids(entry.output_ids)):
            self._profiler.begin(_title(entry.op, entry.attributes), "backward")
            specs = [entry.specs[i] for i in entry.plan.positions]
            self._nbytes = sum([upper_bound(math.prod(shape)) * dtype.itemsize for shape, dtype in specs])
            if self._hides:
                ACTIVE.set(self._profiler if entry.op.holds_graphs else EAGER)

    def end_last(self) -> None:
        if self._nbytes is not None:
            self._profiler.end(self._nbytes)
            self._nbytes = None
