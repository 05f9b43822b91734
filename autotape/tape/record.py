"""What a tape keeps: the IDs that it watches, and an entry for each op."""

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from autotape.context import local
from autotape.core.dispatch import LISTENERS, NO_ATTRIBUTES
from autotape.core.op import ZERO_SLOPE, Attributes, Family, Gradient, Inputs, Op, Result, Rule, domain_of
from autotape.core.placement import is_placed
from autotape.core.primitives import STOP_GRADIENT
from autotape.core.sharing import SHARED, is_shared
from autotape.core.tensor import BORROWED, Shape, Tensor
from autotape.errors import GradientError, Line, user_line
from autotape.graph.ir import has_branches
from autotape.ops.custom import custom_op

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
PAUSED: ContextVar[tuple["Record", ...]] = local("autotape_paused", ())


class RulePlan:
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
        self.positions = tuple([position for position, is_wanted in enumerate(wanted) if is_wanted])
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
        names = {name for rule in (*steps, gradient.forward) if rule for name in rule.arguments}
        self.saved = tuple(i for i in range(len(wanted)) if op.inputs[min(i, last)] in names)
        self.saves_out = "out" in names
        self.poles = tuple(self._poles(op))
        stands_for_others = op.holds_graphs or op.is_(custom_op)
        self.may_be_singular = bool(self.poles or op.square or op.resolves_doubt or stands_for_others)
        self.may_be_singular |= has_unknown_poles(op)

    def _poles(self, op: Op) -> Iterator[tuple[int | None, float]]:
        """The place of a saved input, or None for the saved result, and a value that it has at a pole."""
        for position in self.positions:
            for value in pole_values(op, position):
                if position in self.saved:
                    yield self.saved.index(position), value
                elif self.saves_out and not op.is_built_in:
                    yield from [(None, value), (None, math.inf), (None, -math.inf)]
                elif self.saves_out and len(self.wanted) == 1:
                    with np.errstate(all="ignore"):
                        result = float(op.compute(np.array(value)))
                    yield from [(None, result), (None, -result)][: 1 + math.isinf(result)]


def has_unknown_poles(op: Op) -> bool:
    """A user's rule may divide by anything, so its op counts as at a pole wherever the rule is not finite."""
    return not op.is_built_in and op.family is Family.ELEMENTWISE


def pole_values(op: Op, position: int) -> tuple[float, ...]:
    """Where the slope in one input may be infinite. A user's op with no domain gets the usual places."""
    if op.family is not Family.ELEMENTWISE:
        return ()
    domain = domain_of(op.domain, position)
    if domain is None:
        return () if op.is_built_in else (0.0, 1.0, -1.0)
    return () if isinstance(domain, range) else tuple([float(end) for end in domain if math.isfinite(end)])


def plan_for(op: Op, gradient: Gradient, wanted: Wanted) -> RulePlan:
    plan: RulePlan | None = gradient.plans.get(wanted)
    if plan is None:
        plan = RulePlan(op, gradient, wanted)
        if len(wanted) <= 8 and any(wanted):
            gradient.plans[wanted] = plan
    return plan


class Entry(NamedTuple):
    """One op. Entries through which no gradient flows have a reason in place of a plan, and save nothing."""

    op: Op | None
    input_ids: Sequence[int]
    output_ids: Any  # an ID, or a tuple of them
    plan: Any  # a RulePlan, or the reason why there is none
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

    def drain(self, first: Callable[[list[Any]], object] = len) -> Iterator[list[Any]]:
        """Takes out each entry's fields, last to first. Before each, `first` may take some by itself."""
        fields = self._fields
        while True:
            first(fields)
            if not fields:
                return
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
        marks = map(getattr, plans, itertools.repeat("may_be_singular"), itertools.repeat(False))
        for start in itertools.compress(range(0, len(fields), _WIDTH), marks):
            yield as_entry(fields[start : start + _WIDTH])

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

    # Native code reads these.
    __slots__ = ("__dict__", "__weakref__", "entries", "is_open", "muted", "pauses", "tracked")
    has_tangents = False  # it is forward mode's, which keeps a tangent for as long as anything has its ID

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
        self.has_branches = self.is_placed = False
        self.lost_count = False

    def watch(self, tensor: Tensor) -> None:
        if tensor._id not in self.tracked and self.entries._fields:
            self.may_have_gaps = True
        self.watched.add(tensor._id)
        self.tracked.add(tensor._id)
        if tensor._view is not None:
            self.roots.add(tensor._view.root._id)

    def notice(self, variable: Any) -> None:
        """A Variable is being read."""
        key = variable._id
        if key in self.tracked or self.muted or not self.watches_variables:
            return
        if variable._data.dtype.kind not in "fc":
            return
        if variable._trainable:
            self.watched.add(key)
            self.tracked.add(key)
            self.variables[key] = variable
            self.may_have_gaps |= key in self.passed_over
        else:
            self.passed_over.add(key)

    @property
    def paused(self) -> bool:
        return bool(self.pauses) and self in PAUSED.get()

    def is_recording(self, tensor: Tensor) -> bool:
        return self.is_open and not self.paused and not self.muted and tensor._id in self.tracked

    def note(self, op: Op, inputs: Inputs, attributes: Attributes, result: Result) -> None:
        """Adds the entry of an op that has run."""
        tracked = self.tracked
        listed_ids, flags, listed_specs = [], [], []
        for tensor in inputs:
            data = tensor._data
            listed_ids.append(tensor._id)
            flags.append(tensor._id in tracked)
            listed_specs.append((data.shape, data.dtype))
        ids, specs = tuple(listed_ids), tuple(listed_specs)  # the garbage collector learns to skip tuples
        gradient = op.gradient
        single = type(result) is Tensor
        usual = single and gradient is not ZERO_SLOPE and result._data.dtype.kind == "f"
        reason = None if usual else why_not_recorded(op, result)
        if self.pauses and self.paused:
            reason = CUT
        if reason or True not in flags:
            self.entries.append(
                (op, ids, ids_of(result), reason or UNWATCHED, ZERO_SLOPE, NO_ATTRIBUTES, specs, (), None)
            )
            if True in flags:
                self.note_cut(op, result if single else result[0])
            return

        wanted = tuple(flags)
        plan = gradient.plans.get(wanted) or plan_for(op, gradient, wanted)
        saved = [kept(inputs[position]._data, ids[position]) for position in plan.saved]
        if single:
            output_ids = result._id
            out = result._data if plan.saves_out else None
            tracked.add(output_ids)
            if type(result._data) is not np.ndarray:
                self.is_placed |= is_placed(result._data)
        else:
            output_ids = ids_of(result)
            out = [(part._data if plan.saves_out else None, part.shape, part.dtype) for part in result]
            tracked.update(part._id for part in result if part.dtype.kind in "fc")
            self.is_placed |= any(map(is_placed, inputs))
            self.has_branches |= has_branches(op, attributes)
        self.entries.append((op, ids, output_ids, plan, gradient, attributes, specs, tuple(saved), out))

    def let_tangents_go(self) -> None:
        """The last entry keeps the leases of only those IDs whose values a rule may bring back."""
        entry = as_entry(next(self.entries.drain()))
        is_recorded, ids, made = type(entry.plan) is RulePlan, entry.input_ids, entry.output_ids
        if not (is_recorded and entry.op and entry.op.square):
            saved = entry.plan.saved if is_recorded else ()
            ids = tuple([i if position in saved else int(i) for position, i in enumerate(ids)])
        if type(made) is not tuple and entry.out is None:
            made = int(made)
            if made in self.tracked:
                self.tracked.remove(made)
                self.tracked.add(made)
        self.entries.append((entry.op, ids, made, *entry[3:]))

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

    def refuse_exits(self) -> None:
        """For a result that stems from no source: raise if it may stem from values that left the tape."""
        if exits := [cut for cut in self.cuts.values() if cut.how.startswith(".")]:
            raise GradientError(
                "the result does not depend on the arguments through any op, but their values left the tape "
                f"through {exits[0].how} at {exits[0].line}, so a derivative of zero may be wrong. Compute "
                "with the tensors themselves, or wrap that code in at.define_op. If the values are only "
                "looked at, take them from at.stop_gradient(t)."
            )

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
        if self._concerns(ids) and why_not_recorded(op, result) is None:
            self.note_gap(op, ids, ids_of(result), OTHER_THREAD if self.is_open else WHILE_CLOSED)
            if not self.is_open and len(self.strays) > _PATIENCE:
                self.lost_count = True
                self.stop_listening()

    def overhear_derivatives(self, origins: Inputs, derivatives: Inputs) -> None:
        if self.is_open and not self.muted and self._concerns(ids := [x._id for x in origins]):
            self.note_gap(None, ids, tuple([x._id for x in derivatives]), OTHER_THREAD)

    def _concerns(self, ids: Iterable[int]) -> bool:
        return any(i in self.tracked or i in self.strays or (i < 0 and self.watches_variables) for i in ids)

    def has_missed(self, tensor: Tensor) -> bool:
        """Whether it is open, and another thread has computed the tensor from what it watches."""
        return self.is_open and tensor._id in self.strays

    def refuse_if_result(self, tensor: Tensor) -> None:
        if self.is_recording(tensor) and tensor._id not in self.watched:
            raise GradientError(
                "this tensor is a result of a tape that is open in another thread or task, and a tape "
                "records only where it was entered. Do the work there, give this thread a tape of its own, "
                "or hand over at.stop_gradient(t)."
            )


def kept(data: Any, tensor_id: int) -> Any:
    """What a tape saves of an input. Its owner may change an array that is only lent."""
    return data.copy() if (tensor_id == BORROWED and data.ndim) or (SHARED and is_shared(data)) else data


def why_not_recorded(op: Op, result: Any) -> str | None:
    parts = (result,) if type(result) is Tensor else result
    if not any(part._data.dtype.kind in "fc" for part in parts):
        return CUT
    if op.gradient is ZERO_SLOPE:
        return CUT if op.is_(STOP_GRADIENT) else FLAT
    return None


@contextmanager
def muted(records: Sequence[Record]) -> Iterator[None]:
    for record in records:
        record.muted += 1
    try:
        yield
    finally:
        for record in records:
            record.muted -= 1
