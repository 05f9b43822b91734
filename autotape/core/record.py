"""What a tape keeps: the IDs that it watches, and an entry for each op."""

import weakref
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from autotape.core.dispatch import EAGER, LISTENERS, Inputs, Interpreter
from autotape.core.graph import has_branches
from autotape.core.registry import ZERO_SLOPE, Attributes, Gradient, Op, Rule, Shape
from autotape.core.sizes import is_parallel
from autotape.core.tensor import BORROWED, Tensor, next_id
from autotape.core.variable import ASSIGNING
from autotape.errors import GradientError, Line, scipy_counterpart, user_line

Wanted = tuple[bool, ...]

# Why an entry passes no gradient. The first two are meant; the others would make a gradient wrong.
CUT = "cut"
FLAT = "flat"
UNWATCHED = (
    "it was used before tape.watch was called on it, so those ops were not recorded. "
    "Watch it before its first use."
)
OTHER_THREAD = (
    "part of the target was computed from it in another thread or task, which this tape does not record. "
    "Do that work in the tape's own thread, or pass the result through at.stop_gradient."
)
WHILE_CLOSED = (
    "part of the target was computed from it while the tape was not open. "
    "Do that work inside the `with` block, or pass the result through at.stop_gradient."
)
OWN_GRADIENT = (
    "the target depends on a gradient from this same tape, which does not record its own backward pass. "
    "Nest two tapes for a second derivative, or pass the gradient through at.stop_gradient."
)
MISSED_FORWARD = (
    "the target depends on the gradient from another tape, whose forward pass this tape did not see. "
    "For a second derivative, open this tape around the other one."
)
# A closed persistent tape follows this many outside ops, in case it is entered again.
_PATIENCE = 10_000
# The records that stop_recording has paused. Tasks that were started earlier go on recording.
PAUSED: ContextVar[tuple["Record", ...]] = ContextVar("autotape_paused", default=())


class Plan:
    """Which of an op's rules run for a given choice of wanted inputs, and what they need saved."""

    __slots__ = (
        "is_built_in",
        "on_arrays",
        "positions",
        "saved",
        "saves_out",
        "specs",
        "steps",
        "variants",
        "wanted",
    )

    def __init__(self, op: Op, gradient: Gradient, wanted: Wanted) -> None:
        last = len(op.inputs) - 1
        self.wanted = wanted
        self.positions = [position for position, is_wanted in enumerate(wanted) if is_wanted]
        self.specs: Any = None  # those of the last entry
        # The sweep's cache of `rules_on_arrays`: for all entries, or else by shapes and attributes.
        self.on_arrays: Any = None
        self.variants: dict[Any, Any] = {}
        by_input = {rule.wrt: rule for rule in gradient.rules}
        steps: dict[Rule | None, list[int]] = {}  # None stands for a missing rule
        for position, is_wanted in enumerate(wanted):
            if is_wanted:
                steps.setdefault(by_input.get(min(position, last)) or by_input.get(None), []).append(position)
        self.steps = tuple(steps.items())
        self.is_built_in = bool(steps) and all(rule and rule.built_in for rule in steps)
        names = {name for rule in steps if rule for name in rule.arguments}
        self.saved = tuple(i for i in range(len(wanted)) if op.inputs[min(i, last)] in names)
        self.saves_out = "out" in names


def plan_for(op: Op, gradient: Gradient, wanted: Wanted) -> Plan:
    plan: Plan | None = gradient.plans.get(wanted)
    if plan is None:
        plan = Plan(op, gradient, wanted)
        if len(wanted) <= 8 and any(wanted):
            gradient.plans[wanted] = plan
    return plan


class Entry(NamedTuple):
    """One op. Entries through which no gradient flows have a reason in place of a plan, and save nothing."""

    op: Op | None
    input_ids: Sequence[int]
    output_ids: Any  # an ID, or a tuple of them
    plan: Any  # a Plan, or the reason why there is none
    gradient: Gradient = ZERO_SLOPE
    attributes: Attributes = {}  # noqa: RUF012
    specs: Sequence[tuple[Shape, Any]] = ()  # of the inputs
    saved: Sequence[Any] = ()  # the arrays of plan.saved
    out: Any = None  # the output's array, if saved; with several outputs, each one's array or spec


class Cut(NamedTuple):
    """Where the gradient of a recorded tensor ends, or inside a graph, may end."""

    how: str  # CUT, FLAT, "integer", "paused", "inside" (a graph), or the way out of the tape
    line: Line | None
    detail: Any = None  # the result's dtype; an Inside; or for a way out, the tensor's ID


class Inside(NamedTuple):
    """The detail of a note on a result of an op that runs graphs."""

    input_ids: list[int]
    varies: Any  # from marks on those inputs to marks on the results
    graphs: list[Any]
    position: int  # among the results


_make_entry, _new, _ndarray = tuple.__new__, object.__new__, np.ndarray
_NO_ATTRIBUTES: Attributes = {}


def ids_of(result: Any) -> Any:
    return result._id if type(result) is Tensor else tuple([part._id for part in result])


def as_ids(output_ids: Any) -> tuple[int, ...]:
    return output_ids if type(output_ids) is tuple else (output_ids,)


class Record:
    """The state of one tape."""

    def __init__(self, watches_variables: bool) -> None:
        self.watches_variables = watches_variables
        self.is_open = False
        self.pauses = 0  # open stop_recording blocks, in any thread or task
        self.muted = 0  # by the tape's own backward pass, or for good once it is spent
        self.clear()

    def clear(self) -> None:
        self.entries: list[Entry] = []
        self.watched: set[int] = set()
        self.variables: dict[int, Tensor] = {}
        self.tracked: set[int] = set()  # the watched IDs, and those of all that was recorded from them
        self.strays: set[int] = set()  # computed from tracked IDs where the tape could not record
        self.roots: set[int] = set()  # of the watched views
        self.passed_over: set[int] = set()  # Variables that were read while they were not trainable
        self.cuts: dict[int, Cut] = {}  # by the ID of what was made there
        self.lines: list[tuple[int, Line | None]] = []  # under detect_nan, where the IDs after each were made
        self.may_have_gaps = False
        self.has_branches = self.is_parallel = False
        self.lost_count = False

    def watch(self, tensor: Tensor) -> None:
        if tensor._id not in self.tracked and self.entries:
            self.may_have_gaps = True
        self.watched.add(tensor._id)
        self.tracked.add(tensor._id)
        if tensor._view is not None:
            self.roots.add(tensor._view.root._id)

    @property
    def paused(self) -> bool:
        return bool(self.pauses) and self in PAUSED.get()

    def is_recording(self, tensor: Tensor) -> bool:
        return self.is_open and not self.paused and not self.muted and tensor._id in self.tracked

    def note_gap(self, op: Op | None, input_ids: Iterable[int], output_ids: Any, reason: str) -> None:
        self.entries.append(Entry(op, tuple(input_ids), output_ids, reason))
        self.strays.update(as_ids(output_ids))
        self.may_have_gaps = True

    def note_cut(self, op: Op, result: Tensor) -> None:
        dtype = result._data.dtype
        how = (
            "paused"
            if self.paused
            else "integer"
            if dtype.kind not in "fc"
            else _why_not_recorded(op, result)
        )
        self.cuts[result._id] = Cut(how or CUT, user_line(), dtype)

    def listen(self) -> None:
        key = id(self)
        LISTENERS[key] = weakref.ref(self, lambda _: LISTENERS.pop(key, None))

    @property
    def is_listening(self) -> bool:
        return id(self) in LISTENERS

    def stop_listening(self) -> None:
        LISTENERS.pop(id(self), None)

    def overhear(self, op: Op, inputs: Inputs, result: Any) -> None:
        if self.muted:
            return
        if self.is_open:
            for tensor in inputs:
                self.refuse_if_result(tensor)
        ids = [tensor._id for tensor in inputs]
        related = any(
            i in self.tracked or i in self.strays or (i < 0 and self.watches_variables) for i in ids
        )
        if related and _why_not_recorded(op, result) is None:
            self.note_gap(op, ids, ids_of(result), OTHER_THREAD if self.is_open else WHILE_CLOSED)
            if not self.is_open and len(self.strays) > _PATIENCE:
                self.lost_count = True
                self.stop_listening()

    def refuse_if_result(self, tensor: Tensor) -> None:
        if self.is_recording(tensor) and tensor._id not in self.watched:
            raise GradientError(
                "this tensor is a result of a tape that is open in another thread or task, and a tape "
                "records only where it was entered. Do the work there, give this thread a tape of its own, "
                "or hand over at.stop_gradient(t)."
            )


def _why_not_recorded(op: Op, result: Any) -> str | None:
    parts = (result,) if type(result) is Tensor else result
    if not any(part._data.dtype.kind in "fc" for part in parts):
        return CUT
    if op.gradient is ZERO_SLOPE:
        return CUT if op.name == "stop_gradient" else FLAT
    return None


class Recorder(Interpreter):
    """An open tape's link in the chain. It passes each op on, and then records it."""

    __slots__ = ("is_plain", "record")

    def __init__(self, below: Interpreter, record: Record) -> None:
        self.below = below
        self.records = (*below.records, record)
        self.record_keys = below.record_keys | {id(record)}
        self.record, self.is_plain = record, below is EAGER

    @property
    def is_closed(self) -> bool:
        return not self.record.is_open

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        result = self.below.apply(op, inputs, attributes)
        record = self.record
        if record.muted or not record.is_open:
            if not record.is_open and record.is_listening:
                record.overhear(op, inputs, result)
            return result
        tracked = record.tracked
        ids, flags, specs = [], [], []
        for tensor in inputs:
            data = tensor._data
            ids.append(tensor._id)
            flags.append(tensor._id in tracked)
            specs.append((data.shape, data.dtype))
        gradient = op.gradient
        single = type(result) is Tensor
        usual = single and gradient is not ZERO_SLOPE and result._data.dtype.kind == "f"
        reason = None if usual else _why_not_recorded(op, result)
        if record.pauses and record.paused:
            reason = CUT
        if reason or True not in flags:
            fields: Any = (
                op,
                ids,
                ids_of(result),
                reason or UNWATCHED,
                ZERO_SLOPE,
                _NO_ATTRIBUTES,
                specs,
                (),
                None,
            )
            record.entries.append(_make_entry(Entry, fields))
            if True in flags:
                record.note_cut(op, result if single else result[0])
            return result

        wanted = tuple(flags)
        plan = gradient.plans.get(wanted) or plan_for(op, gradient, wanted)
        saved = []
        for position in plan.saved:
            data = inputs[position]._data
            saved.append(data.copy() if ids[position] == BORROWED and data.ndim else data)
        if single:
            output_ids = result._id
            out = result._data if plan.saves_out else None
            tracked.add(output_ids)
            if type(result._data) is not _ndarray:
                record.is_parallel |= is_parallel(result._data)
        else:
            output_ids = ids_of(result)
            out = [(part._data if plan.saves_out else None, part.shape, part.dtype) for part in result]
            tracked.update(part._id for part in result if part.dtype.kind in "fc")
            record.is_parallel |= any(map(is_parallel, inputs))
            record.has_branches |= has_branches(op, attributes)
        fields = (op, ids, output_ids, plan, gradient, attributes, specs, saved, out)
        record.entries.append(_make_entry(Entry, fields))
        return result

    def apply_pair(self, op: Op, x: Tensor, y: Tensor) -> Any:
        """`apply`, unrolled for the usual case, which sets the pace of eager code."""
        record, a, b, i, j = self.record, x._data, y._data, x._id, y._id
        tracked = record.tracked
        plan = op.gradient.plans.get((i in tracked, j in tracked))
        if (
            plan is None
            or not self.is_plain
            or record.muted
            or record.pauses
            or not record.is_open
            or type(a) is not _ndarray
            or type(b) is not _ndarray
        ):
            return self.apply(op, (x, y), _NO_ATTRIBUTES)
        out = op.compute(a, b)
        result = _new(Tensor)
        result._data = out = out if type(out) is _ndarray else np.asarray(out)
        result._id = made = next_id()
        result._view = None
        saved: Any = plan.saved
        if saved:
            if i == BORROWED and a.ndim and 0 in saved:
                a = a.copy()
            if j == BORROWED and b.ndim and 1 in saved:
                b = b.copy()
            saved = (a, b) if len(saved) == 2 else (b,) if saved[0] else (a,)
        specs = (a.shape, a.dtype), (b.shape, b.dtype)
        # Entries share their specs where they can, which halves the garbage collector's work.
        last = plan.specs
        plan.specs = specs = last if last == specs else specs
        fields = (
            op,
            (i, j),
            made,
            plan,
            op.gradient,
            _NO_ATTRIBUTES,
            specs,
            saved,
            out if plan.saves_out else None,
        )
        record.entries.append(_make_entry(Entry, fields))
        tracked.add(made)
        return result

    def apply_one(self, op: Op, x: Tensor, attributes: Attributes) -> Any:
        record, a = self.record, x._data
        plan = op.gradient.plans.get((x._id in record.tracked,))
        if (
            plan is None
            or not self.is_plain
            or record.muted
            or record.pauses
            or not record.is_open
            or type(a) is not _ndarray
        ):
            return self.apply(op, (x,), attributes)
        out = op.compute(a, **attributes) if attributes else op.compute(a)
        result = _new(Tensor)
        result._data = out = out if type(out) is _ndarray else np.asarray(out)
        result._id = made = next_id()
        result._view = None
        last, specs = plan.specs, ((a.shape, a.dtype),)
        plan.specs = specs = last if last == specs else specs
        saved, out = (a,) if plan.saved else (), out if plan.saves_out else None
        record.entries.append(
            _make_entry(Entry, (op, (x._id,), made, plan, op.gradient, attributes, specs, saved, out))
        )
        record.tracked.add(made)
        return result

    def read(self, variable: Any) -> Tensor:
        record = self.record
        if (
            variable._id not in record.tracked
            and record.watches_variables
            and not record.muted
            and variable._data.dtype.kind in "fc"
        ):
            if variable.trainable:
                record.watched.add(variable._id)
                record.tracked.add(variable._id)
                record.variables[variable._id] = variable
                record.may_have_gaps |= variable._id in record.passed_over
            else:
                record.passed_over.add(variable._id)
        return self.below.read(variable)

    def check_write(self, tensor: Tensor) -> None:
        record = self.record
        if (
            record.is_open
            and not record.muted
            and (tensor._id in record.watched or tensor._id in record.roots)
        ):
            raise GradientError(
                "this tensor is watched, so it cannot be written into: the gradient would have no source. "
                "Write into a copy (y = x.copy()), or use an at.Variable."
            )
        self.below.check_write(tensor)

    def release(self, tensor: Tensor, action: str, on_purpose: bool) -> None:
        if not on_purpose and self.record.is_recording(tensor):
            remedy = (
                "Assign at.stop_gradient(value) if no gradient should flow through it."
                if action == ASSIGNING
                else "Keep it a tensor: use at.array([...]) in place of np.array, NumPy's functions in place "
                "of math's, and write into at.zeros(...) in place of an ndarray. "
                "To leave the tape on purpose, call .numpy(), .item() or at.stop_gradient."
            )
            raise GradientError(
                f"a tape is recording this tensor. {action} would lose the gradient.{scipy_counterpart()} "
                f"{remedy}"
            )
        if tensor._id in self.record.tracked and self.record.is_open and not self.record.muted:
            self.record.cuts[next_id()] = Cut(action, user_line(), tensor._id)
        self.below.release(tensor, action, on_purpose)
