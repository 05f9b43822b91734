"""An open tape's link in the chain, which writes its record."""

from collections.abc import Callable, Sequence
from typing import Any

from autotape.core.dispatch import EAGER, LISTENERS, NO_ATTRIBUTES
from autotape.core.interpreter import GuardLink, Interpreter, VariableLink
from autotape.core.op import ZERO_SLOPE, Attributes, Inputs, Op, Result
from autotape.core.sharing import SHARED
from autotape.core.tensor import BORROWED, Array, Tensor, next_id, wrap
from autotape.core.variable import ASSIGNING, Variable
from autotape.errors import GradientError, scipy_counterpart, user_line
from autotape.kernels.runtime import tape_loops
from autotape.kernels.runtime.cores import FREE_THREADED
from autotape.tape.record import UNWATCHED, Cut, Entries, Record, RulePlan, kept


class Recorder(VariableLink, GuardLink):
    """An open tape's link in the chain. It passes each op on, and then records it."""

    __slots__ = ("is_over_tangents", "plain_keys", "record")

    def __init__(self, below: Interpreter, record: Record) -> None:
        self.below = below
        self.records = (*below.records, record)
        self.record_keys = below.record_keys | {id(record)}
        # Those keys in order, if the chain has nothing but tapes.
        has_only_tapes = type(self) is Recorder and (
            below is EAGER or (type(below) is Recorder and below.plain_keys)
        )
        self.plain_keys: tuple[int, ...] = tuple(map(id, self.records)) if has_only_tapes else ()
        self.record = record
        self.is_over_tangents = not self.plain_keys and any(other.has_tangents for other in below.records)

    @property
    def is_closed(self) -> bool:
        return not self.record.is_open

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Result:
        result = self.below.apply(op, inputs, attributes)
        record = self.record
        if record.is_open and not record.muted:
            record.note(op, inputs, attributes, result)
            if self.is_over_tangents:
                record.let_tangents_go()
        elif not record.is_open and record.is_listening:
            record.overhear(op, inputs, result)
        return result

    def shortcut(self, op: Op, attributes: Attributes, *operands: Any) -> Tensor | None:
        """Native code, which sets the pace of eager ops, replaces this method once it is of use."""
        if self.plain_keys and op.gradient.plans and not FREE_THREADED:
            Recorder.shortcut = _native_shortcut()  # type: ignore[method-assign]
        return None

    def read(self, variable: Any) -> Tensor:
        self.record.notice(variable)
        return self.below.nearest(VariableLink).read(variable)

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
        self.below.nearest(GuardLink).check_write(tensor)

    def release(self, tensor: Tensor, action: str, on_purpose: bool) -> None:
        if not on_purpose and self.record.is_recording(tensor):
            remedy = (
                "Assign at.stop_gradient(value) if no gradient should flow through it."
                if action == ASSIGNING
                else "If you have not, call the function through at.function. Or keep it a tensor: use "
                "at.array([...]) in place of np.array, NumPy's functions in place of math's, and write into "
                "at.zeros(...) in place of an ndarray. "
                "To leave the tape on purpose, call .numpy(), .item() or at.stop_gradient."
            )
            raise GradientError(
                f"a tape is recording this tensor. {action} would lose the gradient.{scipy_counterpart()} "
                f"{remedy}"
            )
        if tensor._id in self.record.tracked and self.record.is_open and not self.record.muted:
            self.record.cuts[next_id()] = Cut(action, user_line(), tensor._id)
        self.below.nearest(GuardLink).release(tensor, action, on_purpose)


def _note(
    record: Record,
    op: Op,
    arrays: Sequence[Array],
    ids: Sequence[int],
    attributes: Attributes,
    result: Tensor,
) -> None:
    record.note(op, tuple(map(wrap, arrays, ids)), attributes, result)


def _native_shortcut() -> Callable[..., Tensor | None]:
    known = {"Tensor": Tensor, "Variable": Variable, "BORROWED": BORROWED, "next_id": next_id}
    known |= {"LISTENERS": LISTENERS, "SHARED": SHARED, "notice": Record.notice, "kept": kept}
    known |= {"ZERO_SLOPE": ZERO_SLOPE, "UNWATCHED": UNWATCHED, "NO_ATTRIBUTES": NO_ATTRIBUTES, "note": _note}
    slots = {
        Tensor: ["_data", "_id", "_view"],
        Op: ["compute", "gradient", "overridden"],
        Recorder: ["plain_keys", "records"],
        Record: ["entries", "is_open", "muted", "pauses", "tracked"],
        Entries: ["_fields"],
        RulePlan: ["saved", "saves_out", "specs"],
    }
    return tape_loops.method(Recorder, known, slots)
