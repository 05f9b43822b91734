"""Forward mode as a link of the chain. It gives each result its tangent at once, and keeps nothing else."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from autotape.core.dispatch import EAGER, active, beneath, interpreting, is_tracing
from autotape.core.interpreter import Interpreter
from autotape.core.op import ZERO_SLOPE, Attributes, Inputs, Op, Result
from autotape.core.tensor import Spec, Tensor, wrap
from autotape.core.views import write
from autotape.forward.maps import linear_inputs
from autotape.forward.on_arrays import tangent_on_arrays
from autotape.forward.step import step
from autotape.forward.table import Table
from autotape.forward.tangents import Carried, Tangent, reach_of
from autotape.ops.custom import custom_rule
from autotape.tape.record import FLAT, Entry, as_entry, as_ids, why_not_recorded
from autotape.tape.recorder import Recorder
from autotape.tape.zeros.kinks import may_go_on
from autotape.tape.zeros.poles import Singularity, may_be_singular
from autotape.tape.zeros.squares import with_smooth_form


class ForwardLink(Recorder):
    __slots__ = ("_lets_go",)
    record: Table

    def __init__(self, below: Interpreter, table: Table) -> None:
        super().__init__(below, table)
        # A tape beneath keeps plain IDs, and may bring a value back after its lease has ended.
        self._lets_go = not is_tracing() and all(record.has_tangents for record in below.records)

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Result:
        table, ids = self.record, [x._id for x in inputs]
        if table.muted or not table.is_open or table.touched.isdisjoint(ids):
            return self.below.apply(op, inputs, attributes)
        is_moving = not table.tracked.isdisjoint(ids)
        if is_moving and op.forward_rule is not None:
            return self._as_one_op(op, inputs, attributes)
        result = self.below.apply(op, inputs, attributes)
        if is_moving and self.below is EAGER and self._push_on_arrays(op, inputs, attributes, result):
            return result
        reason, parts = why_not_recorded(op, result), (result,) if type(result) is Tensor else result
        if reason not in (None, FLAT):
            return result
        for part in parts:
            table.put(part._id, None)
            if self._lets_go:
                table.drop_with(part)
        if is_moving and reason is None:
            table.note(op, inputs, attributes, result)
            entry = as_entry(next(table.entries.drain()))
            with self.working():
                push(table, entry, [Spec(part.shape, part.dtype) for part in parts])
        return result

    def _push_on_arrays(self, op: Op, inputs: Inputs, attributes: Attributes, result: Result) -> bool:
        table, tangents = self.record, []
        if type(result) is not Tensor or not op.is_built_in or op.overridden or op.gradient is ZERO_SLOPE:
            return False
        if type(out := result._data) is not np.ndarray or out.dtype.char not in "fd":
            return False
        for x in inputs:
            found = table.carried.get(x._id)
            if found is not None and (
                type(found) is not Tangent
                or found.reach is not None
                or type(found.value._data) is not np.ndarray
                or x._id in table.roots_met
            ):
                return False
            tangents.append(found and found.value._data)
        with np.errstate(all="ignore"):
            tangent = tangent_on_arrays(op, [x._data for x in inputs], tangents, attributes, out)
        if tangent is not None:
            table.put(result._id, Tangent(wrap(tangent)))
            if self._lets_go:
                table.drop_with(result)
        return tangent is not None

    @contextmanager
    def working(self) -> Iterator[None]:
        with interpreting(beneath(self)), self.record.aside():
            yield

    def _as_one_op(self, op: Op, inputs: Inputs, attributes: Attributes) -> Result:
        """A loop computes its values and their tangents together."""
        table = self.record
        assert op.forward_rule is not None
        with self.working():
            given = [table.get(x._id) for x in inputs]
        table.muted += 1
        try:
            with interpreting(beneath(self)):
                results, tangents = op.forward_rule(inputs, given, False, **attributes)
                results = tuple([x.copy() if x._id in table.touched else x for x in results])
        finally:
            table.muted -= 1
        for result, tangent in zip(results, tangents, strict=True):
            table.put(result._id, tangent)
            if self._lets_go:
                table.drop_with(result)
        return results


@contextmanager
def following(
    table: Table, inputs: Sequence[Tensor] = (), tangents: Sequence[Carried] = ()
) -> Iterator[ForwardLink]:
    """What is computed in the block gets tangents in the table, which closes with the block."""
    table.is_open = True
    try:
        table.listen()
        for x, tangent in zip(inputs, tangents, strict=True):
            if tangent is not None:
                table.put(x._id, tangent)
        link = ForwardLink(active(), table)
        with interpreting(link):
            yield link
    finally:
        table.close()


def pushforward(
    f: Callable[[], Sequence[Tensor]],
    inputs: Sequence[Tensor],
    tangents: Sequence[Carried],
    follows_reach: bool = True,
) -> tuple[Sequence[Tensor], list[Carried]]:
    """The results of `f`, which uses the inputs, and their tangents."""
    with following(Table(follows_reach), inputs, tangents) as link:
        results = f()
        with link.working():
            return results, [link.record.get(y._id) for y in results]


def push(table: Table, entry: Entry, results: Sequence[Spec]) -> None:
    """Enters the tangents of the entry's results."""
    op: Any = entry.op
    outputs, given = as_ids(entry.output_ids), table.of_inputs(entry.input_ids, entry.plan.wanted)
    found: Sequence[Any]
    if all(tangent is None for tangent in given):
        found = [None] * len(outputs)
    elif (rule := custom_rule(op, entry.attributes)) and rule.rerun:
        found = _by_rerun(table, rule.rerun)
    elif rule:
        # Once the op has returned, the function's closure holds its results, and the rule may use those.
        once = functools.cache(functools.partial(step, _unleased(entry), given, results, table.follows_reach))
        found = [lambda i=i: once()[i] for i in range(len(outputs))]
    elif op.compute is op.in_place and not any(isinstance(tangent, Exception) for tangent in given):
        found = [functools.partial(_written, _unleased(entry), given, results)]
    elif table.follows_reach and len(outputs) == 1 and _push_smooth_square(table, entry, results[0]):
        return
    else:
        found = step(entry, given, results, table.follows_reach)
    for output, spec, tangent in zip(outputs, results, found, strict=True):
        table.put(output, tangent if spec.dtype.kind in "fc" else None)


def _unleased(entry: Entry) -> Entry:
    """An entry that is kept must not keep tangents alive: it has those that it needs."""
    ids = entry.output_ids
    plain = tuple(map(int, ids)) if type(ids) is tuple else int(ids)
    return entry._replace(input_ids=tuple(map(int, entry.input_ids)), output_ids=plain)


def _by_rerun(table: Table, rerun: Callable[[], Sequence[Tensor]]) -> list[Carried]:
    was_open, muted = table.is_open, table.muted
    table.is_open, table.muted = True, 0
    try:
        with interpreting(ForwardLink(active(), table)):
            results = rerun()
    finally:
        table.is_open, table.muted = was_open, muted
    return [table.get(y._id) for y in results]


def _written(entry: Entry, given: list[Any], results: Sequence[Spec]) -> Carried:
    """The tangent after a write in place. The old one has usually been dropped by now, and can be reused."""
    op: Any = entry.op
    if given[0] is None or given[0].value.dtype != results[0].dtype:
        return step(entry, given, results, True)[0]

    def updated(parts: dict[int, Tensor]) -> Tensor:
        target = parts[0]
        write(target, lambda last: last(op.op, linear_inputs(entry, parts), entry.attributes))
        return target

    present = {i: tangent for i, tangent in enumerate(given) if tangent is not None}
    has_reach = any(tangent.reach is not None for tangent in present.values())
    values, reaches = {i: t.value for i, t in present.items()}, {}
    if has_reach:
        reaches = {i: reach_of(tangent) for i, tangent in present.items()}
    # Tensors of their own, and no other reference to the arrays, unless the old value is still in use.
    values, reaches = ({i: wrap(x._data, x._id) for i, x in parts.items()} for parts in (values, reaches))
    given.clear()
    present.clear()
    return Tangent(updated(values), updated(reaches) if has_reach else None)


def _push_smooth_square(table: Table, entry: Entry, result: Spec) -> bool:
    """If the entry squares a root that may be zero, its tangent there comes from a smooth form."""
    op: Any = entry.op
    roots = table.roots_met
    if not entry.plan.is_built_in or not (op.square or roots):
        return False
    least = Singularity.KINK if may_go_on() else Singularity.POLE
    found = roots.square_in(entry)
    roots.note(
        entry._replace(output_ids=int(entry.output_ids)), bool(op.square) and may_be_singular(entry, least)
    )
    if found is None:
        return False
    *inner, choice = with_smooth_form(entry, *found)
    specs = {
        i: Spec(*spec)
        for each in (*inner, choice)
        for i, spec in zip(each.input_ids, each.specs, strict=True)
    }
    inner = [each for each in inner if type(each.plan) is not str and each.output_ids in specs]
    for each in (*inner, choice):
        spec, given = specs.get(each.output_ids, result), table.of_inputs(each.input_ids, each.plan.wanted)
        is_moving = any(tangent is not None for tangent in given)
        table.put(each.output_ids, step(each, given, [spec], True)[0] if is_moving else None)
    for each in inner:
        table.drop(each.output_ids)
    return True
