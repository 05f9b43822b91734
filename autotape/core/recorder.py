"""An open tape's link in the chain, which writes the tape's record."""

from typing import Any

import numpy as np

from autotape.core.dispatch import EAGER, Inputs, Interpreter
from autotape.core.graph import has_branches
from autotape.core.record import CUT, UNWATCHED, Cut, Record, ids_of, plan_for, why_not_recorded
from autotape.core.registry import ZERO_SLOPE, Attributes, Op
from autotape.core.sharing import SHARED, is_shared, private
from autotape.core.sizes import is_parallel
from autotape.core.tensor import BORROWED, Tensor, next_id
from autotape.core.variable import ASSIGNING
from autotape.errors import GradientError, scipy_counterpart, user_line

_new, _ndarray = object.__new__, np.ndarray
_NO_ATTRIBUTES: Attributes = {}


class Recorder(Interpreter):
    """It passes each op on, and then records it."""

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
        if record.pauses and record.paused:
            reason = CUT
        if reason or True not in flags:
            record.entries.append(
                (op, ids, ids_of(result), reason or UNWATCHED, ZERO_SLOPE, _NO_ATTRIBUTES, specs, (), None)
            )
            if True in flags:
                record.note_cut(op, result if single else result[0])
            return result

        wanted = tuple(flags)
        plan = gradient.plans.get(wanted) or plan_for(op, gradient, wanted)
        saved = []
        for position in plan.saved:
            data = inputs[position]._data
            is_lent = (ids[position] == BORROWED and data.ndim) or (SHARED and is_shared(data))
            saved.append(data.copy() if is_lent else data)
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
        record.entries.append((op, ids, output_ids, plan, gradient, attributes, specs, tuple(saved), out))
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
            if SHARED:
                a, b = private(a) if 0 in saved else a, private(b) if 1 in saved else b
            saved = (a, b) if len(saved) == 2 else (b,) if saved[0] else (a,)
        specs, out = ((a.shape, a.dtype), (b.shape, b.dtype)), out if plan.saves_out else None
        # Entries share their specs where they can, which spares memory and the garbage collector.
        last = plan.specs
        plan.specs = specs = last if last == specs else specs
        record.entries.append((op, (i, j), made, plan, op.gradient, _NO_ATTRIBUTES, specs, saved, out))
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
        saved, out = (private(a) if SHARED else a,) if plan.saved else (), out if plan.saves_out else None
        record.entries.append((op, (x._id,), made, plan, op.gradient, attributes, specs, saved, out))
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
