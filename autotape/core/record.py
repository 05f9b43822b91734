"""What a tape keeps: the IDs that it watches, and an entry for each op."""

import functools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from autotape.core.dispatch import LISTENERS, Inputs
from autotape.core.registry import ZERO_SLOPE, Attributes, Family, Gradient, Op, Rule, Shape, domain_of
from autotape.core.tensor import Tensor
from autotape.errors import GradientError, Line, user_line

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
        "may_be_singular",
        "on_arrays",
        "poles",
        "positions",
        "saved",
        "saves_out",
        "specs",
        "steps",
        "variants",
        "visits",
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
        self.visits: dict[Any, int] = {}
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
        self.poles = tuple(self._poles(op))
        stands_for_others = op.runs_graphs or "backward" in op.attributes
        self.may_be_singular = bool(self.poles or op.square or op.resolves_doubt or stands_for_others)
        self.may_be_singular |= has_unknown_poles(op)

    def _poles(self, op: Op) -> Iterator[tuple[int | None, float]]:
        """The place of a saved input, or None for the saved result, and a value that it has at a pole."""
        for position in self.positions:
            for value in pole_values(op, position):
                if position in self.saved:
                    yield self.saved.index(position), value
                elif self.saves_out and op.body:
                    yield from [(None, value), (None, math.inf), (None, -math.inf)]
                elif self.saves_out and len(self.wanted) == 1:
                    with np.errstate(all="ignore"):
                        result = float(op.compute(np.array(value)))
                    yield from [(None, result), (None, -result)][: 1 + math.isinf(result)]


def has_unknown_poles(op: Op) -> bool:
    """A user's rule may divide by anything, so its op counts as at a pole wherever the rule is not finite."""
    return op.body is not None and op.family is Family.ELEMENTWISE


def pole_values(op: Op, position: int) -> tuple[float, ...]:
    """Where the slope in one input may be infinite. A user's op with no domain gets the usual places."""
    if op.family is not Family.ELEMENTWISE:
        return ()
    domain = domain_of(op.domain, position)
    if domain is None:
        return (0.0, 1.0, -1.0) if op.body else ()
    return () if isinstance(domain, range) else tuple([float(end) for end in domain if math.isfinite(end)])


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


_WIDTH, _PLAN = len(Entry._fields), Entry._fields.index("plan")


class Entries:
    """A list of entries, kept as one run of their fields.

    With an object for each entry, the garbage collector would take a sixth of the time of a long tape.
    """

    __slots__ = ("_fields", "append")

    def __init__(self, original: "Entries | None" = None) -> None:
        self._fields: list[Any] = [] if original is None else original._fields.copy()
        self.append: Callable[[tuple[Any, ...]], None] = self._fields.extend  # any tuple of an entry's fields

    def __len__(self) -> int:
        return len(self._fields) // _WIDTH

    def __iter__(self) -> Iterator[Entry]:
        return map(as_entry, zip(*[iter(self._fields)] * _WIDTH, strict=False))

    def __reversed__(self) -> Iterator[Entry]:
        return reversed(list(self))

    def drain(self) -> Iterator[list[Any]]:
        """Takes out each entry's fields, last to first."""
        fields = self._fields
        while fields:
            last = fields[-_WIDTH:]
            del fields[-_WIDTH:]
            yield last

    def clear(self) -> None:
        self._fields.clear()

    def replace(self, entries: Iterable[Entry]) -> None:
        self._fields[:] = [field for entry in entries for field in entry]

    def possibly_singular(self) -> Iterator[Entry]:
        """Those whose plans say so. It is quick where there are none."""
        fields = self._fields
        plans = fields[_PLAN::_WIDTH]
        chosen = {plan for plan in set(plans) if type(plan) is Plan and plan.may_be_singular}
        for position, plan in enumerate(plans) if chosen else ():
            if plan in chosen:
                yield as_entry(fields[position * _WIDTH : (position + 1) * _WIDTH])

    def outline(self) -> "Entries":
        """Without the arrays, and without the attributes, which may hold closures."""
        copied, count = Entries(self), len(self._fields) // _WIDTH
        for position, blank in _NOT_IN_OUTLINE:
            copied._fields[position::_WIDTH] = blank * count
        return copied


_NOT_IN_OUTLINE = [
    (Entry._fields.index(name), [Entry._field_defaults[name]])
    for name in ("gradient", "attributes", "saved", "out")
]
as_entry: Callable[[Iterable[Any]], Entry] = functools.partial(tuple.__new__, Entry)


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
        self.entries = Entries()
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
            "paused" if self.paused else "integer" if dtype.kind not in "fc" else why_not_recorded(op, result)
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
        if related and why_not_recorded(op, result) is None:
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


def why_not_recorded(op: Op, result: Any) -> str | None:
    parts = (result,) if type(result) is Tensor else result
    if not any(part._data.dtype.kind in "fc" for part in parts):
        return CUT
    if op.gradient is ZERO_SLOPE:
        return CUT if op.name == "stop_gradient" else FLAT
    return None
