"""`at.detect_nan`: a link of the chain that looks at every result, forward and backward."""

import bisect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from autotape.context import local
from autotape.core.dispatch import active, is_tracing, leave, push
from autotape.core.interpreter import Interpreter
from autotape.core.op import Attributes, Inputs, Op
from autotape.core.tensor import Tensor, arrays_in, next_id
from autotape.errors import Line, NaNError, NeedsValuesError, user_line
from autotape.ops.numpy.ufuncs import where_op
from autotape.tape.backward import Pass, SweepLink
from autotape.tape.record import Entry, Record, RulePlan, as_ids
from autotape.tape.rule_calls import IN_FORWARD_RULE
from autotape.tape.rules import Parts, Piece
from autotape.tape.zeros.doubt import IS_AUXILIARY

_MOST_ORIGINS = 1000
_SAFE_INPUT = (
    "Keep the op's input inside its domain, and away from where its slope is infinite, with a small "
    "epsilon, at.maximum, or at.where on the input and not only on the result."
)


class _ForwardOp(NamedTuple):
    """An op of the forward pass."""

    name: str
    line: Line | None

    def __str__(self) -> str:
        if self.line:
            return f"{self.name!r} at {self.line.quoted()}"
        return f"{self.name!r} (which ran outside detect_nan, so its line is unknown)"


class _PassState:
    """The state of one backward pass."""

    def __init__(self) -> None:
        self.place = _ForwardOp("the target", None)  # whose rule runs, or ran last
        self.in_rule, self.called_at = False, user_line()
        # By ID, the op whose rule first put an infinity in its gradient.
        self.senders: dict[int, _ForwardOp] = {}


_BACKWARD: ContextVar[_PassState | None] = local("autotape_checked_backward", None)


@contextmanager
def detect_nan(infinities: bool = False) -> Iterator[None]:
    """Raise FloatingPointError at the first op that makes a NaN, or with `infinities`, an infinity too.

    The block should hold the forward and the backward pass. Compiled functions run eagerly in it.
    """
    if is_tracing():
        raise NeedsValuesError(
            f"detect_nan at {user_line()} needs values, but this code is being traced. Put the block around "
            "the call of the traced function."
        )
    link = _NaNWatch(active(), infinities)
    push(link)
    try:
        yield
    finally:
        for record in active().records:
            record.lines.append((next_id(), None))
        leave(lambda other: other is link)


def check_tangents(tangents: Sequence[Tensor]) -> None:
    """Forward mode makes NaNs on the way that it later knows to be zeros, so only its results are checked."""
    link = active().find(_NaNWatch)
    if link and not IS_AUXILIARY.get() and (found := link._non_finite_kind(tangents)):
        raise NaNError(
            f"forward mode at {user_line()} made {found}. at.grad or at.vjp inside detect_nan names the op.\n"
            f"{_summaries([], tangents)}\n{_SAFE_INPUT}"
        )


class _NaNWatch(SweepLink):
    is_passive = inspects = True

    def __init__(self, below: Interpreter, infinities: bool) -> None:
        super().__init__(below)
        self._infinities = infinities
        self._origins: dict[int, _ForwardOp] = {}  # by ID, the op that made the infinity in a recent tensor

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        backward = _BACKWARD.get()
        line: Line | None = user_line()
        if backward and line == backward.called_at:  # no code of the user's is in between
            line = backward.place.line
        for record in active().records:
            record.lines.append((next_id(), line))
        with np.errstate(all="ignore"):
            result = self.below.apply(op, inputs, attributes)
        results = result if type(result) is tuple else (result,)
        if (
            (backward and backward.in_rule)
            or IS_AUXILIARY.get()
            or IN_FORWARD_RULE.get()
            or _are_finite(results)
        ):
            return result
        if not backward:
            self._check_forward(op, inputs, results, _ForwardOp(op.name, line))
        elif op.resolves_doubt and self._non_finite_kind(results):
            raise NaNError(
                "the gradient is unknown: a slope of zero met an infinite one, as in cos(sqrt(x)) at 0.\n"
                f"{_summaries([], results)}\n{_SAFE_INPUT}"
            )
        elif found := self._non_finite_kind(results):
            raise NaNError(
                f"adding up the gradient that {backward.place} sent made {found}.\n"
                f"{_summaries(_named(op, inputs), results)}\nScale the loss down. {_SAFE_INPUT}"
            )
        return result

    def _non_finite_kind(self, tensors: Sequence[Any]) -> str | None:
        if _holds(np.isnan, tensors):
            return "a NaN"
        return "an infinity" if self._infinities and _holds(np.isinf, tensors) else None

    def _check_forward(self, op: Op, inputs: Inputs, results: Sequence[Tensor], place: _ForwardOp) -> None:
        origin = next(filter(None, [self._origins.get(x._id) for x in inputs]), None)
        found, given = self._non_finite_kind(results), self._non_finite_kind(inputs)
        if not found:
            if origin or not _holds(np.isinf, inputs):
                self._origins.update({x._id: origin or place for x in results})
            while len(self._origins) > _MOST_ORIGINS:
                del self._origins[next(iter(self._origins))]
            return
        summaries = _summaries(_named(op, inputs), results)
        if op.is_(where_op) and found == "a NaN" and not _holds(np.isnan, [x for x in inputs if x.ndim]):
            raise NaNError(
                f"{place} made a NaN, as functions do for arguments outside their domain, such as a negative "
                f"scale.\n{summaries}\nKeep such a parameter valid, as with at.exp or at.nn.softplus."
            )
        if found != given:
            cause = f"The infinity came from {origin}. " if origin else ""
            raise NaNError(f"{place} made {found}.\n{summaries}\n{cause}{_SAFE_INPUT}")
        if not op.moves_values:
            raise NaNError(
                f"{place} was given {found}, which no op made inside detect_nan.\n{summaries}\nCheck the "
                "data and the Variables. Replace missing values first, with at.where or at.nan_to_num."
            )

    def sweep(self, backward: Pass) -> dict[int, Tensor]:
        state, outer, unchecked = _PassState(), _BACKWARD.get(), backward.sweep.rules

        def rules(entry: Entry, plan: RulePlan, g: Any) -> Parts:
            assert entry.op is not None
            line = _line_of(entry, backward.record) or (outer.place.line if outer else None)
            state.place = _ForwardOp(entry.op.name, line)
            state.in_rule = True  # what counts is the result, after the zero rule
            try:
                parts = unchecked(entry, plan, g)
            except Exception as error:
                if state.place.line and not isinstance(error, NaNError):
                    error.add_note(f"The forward op is {state.place}.")
                raise
            state.in_rule = False
            if not IN_FORWARD_RULE.get():
                self._check_backward(state, entry, g, parts)
            return parts

        backward.sweep.rules, token = rules, _BACKWARD.set(state)
        try:
            return super().sweep(backward)
        finally:
            _BACKWARD.reset(token)

    def _check_backward(self, state: _PassState, entry: Entry, g: Any, parts: Parts) -> None:
        sender = next(filter(None, map(state.senders.get, as_ids(entry.output_ids))), None)
        for position, part in parts:
            values = [part.values if type(part) is Piece else part]
            if _are_finite(values):
                continue
            state.senders.setdefault(entry.input_ids[position], sender or state.place)
            if not (found := self._non_finite_kind(values)):
                continue
            upstreams = [("upstream gradient", x) for x in (g if type(g) is tuple else [g]) if x is not None]
            names = _names(entry.op, len(entry.plan.wanted))
            saved = [(names[i], array) for i, array in zip(entry.plan.saved, entry.saved, strict=True)]
            saved += [("output", entry.out)] * bool(arrays_in(entry.out))
            cause = f"The infinity in its upstream came from the gradient of {sender}. " if sender else ""
            which = (
                "" if entry.op and entry.op.variadic else f", for its input {names[position % len(names)]}"
            )
            raise NaNError(
                f"the gradient of {state.place} made {found}{which}.\n"
                f"{_summaries(upstreams + saved, values)}\n{cause}"
                + (_SAFE_INPUT.replace("the op's", "that op's") if sender else _SAFE_INPUT)
            )


def _line_of(entry: Entry, record: Record) -> Line | None:
    position = bisect.bisect(record.lines, as_ids(entry.output_ids)[0], key=lambda pair: pair[0])
    return record.lines[position - 1][1] if position else None


def _arrays(items: Sequence[Any]) -> list[Any]:
    return [array for x in items for array in arrays_in(x._data if isinstance(x, Tensor) else x)]


def _holds(test: Any, items: Sequence[Any]) -> bool:
    return any(test(array).any() for array in _arrays(items) if array.dtype.kind in "fc")


def _are_finite(items: Sequence[Any]) -> bool:
    return not _holds(lambda array: ~np.isfinite(array), items)


def _names(op: Any, count: int) -> list[str]:
    last = len(op.inputs) - 1
    return [
        f"{op.inputs[last]}[{i - last}]" if op.variadic and i >= last else op.inputs[i] for i in range(count)
    ]


def _named(op: Op, inputs: Inputs) -> list[tuple[str, Any]]:
    return list(zip(_names(op, len(inputs)), inputs, strict=True))


def _summaries(named: Sequence[tuple[str, Any]], results: Sequence[Any]) -> str:
    """A line for each input, with its value at the result's first bad element where the shapes allow."""
    bad = next(array for array in _arrays(results) if not _are_finite([array]))
    marks = np.isnan(bad) if np.isnan(bad).any() else np.isinf(bad)
    index = tuple(map(int, np.unravel_index(marks.argmax(), bad.shape)))
    lines = []
    for name, item in [*named[:8], ("result", bad)]:
        if arrays := _arrays([item]):
            is_aligned = index and [x.shape for x in arrays] == [bad.shape]
            at_index = f"; {arrays[0][index]:.4g} at {list(index)}" if is_aligned else ""
            lines.append(f"  {name}: {_summary(arrays)}{at_index}")
    return "\n".join(lines)


def _summary(arrays: list[Any]) -> str:
    values = np.concatenate([array.ravel() for array in arrays])
    title = f"{values.dtype}[{','.join(map(str, arrays[0].shape))}]"
    if values.size == 1:
        return f"{title}, {values[0]:.4g}"
    finite = values[np.isfinite(values)]
    facts = [f"from {finite.min():.4g} to {finite.max():.4g}"] if finite.size else []
    counts = {"zero": values == 0, "NaN": np.isnan(values), "infinite": np.isinf(values)}
    facts += [f"{marks.sum()} {name}" for name, marks in counts.items() if marks.any()]
    return ", ".join([title, *facts])
