"""`if`, conditional expressions, `and` and `or` on traced values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from autotape.control.cond import staged_cond, with_origins
from autotape.control.staging import Staged, Trace
from autotape.core.convert import operand
from autotape.core.dispatch import active
from autotape.core.op import Family
from autotape.core.tensor import Tensor, next_id
from autotape.errors import TraceError, user_line
from autotape.frontend.effects.deferred import when
from autotape.frontend.flow.aliases import originals, relate
from autotape.frontend.state.forms import Form, build, form_of, join, tensors_for
from autotape.frontend.state.kinds import UNSET, expect, load, refuse
from autotape.frontend.state.places import CellPlace, Place, TailPlace, cells_of
from autotape.frontend.state.session import Region, Session, current
from autotape.graph.evaluate import replay
from autotape.graph.ir import Value
from autotape.ops.numpy.checks import Again, require
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.logic import logical_not
from autotape.ops.numpy.ufuncs import where_op

# Branches of so few ops on numbers both run, and one result is selected. That costs less than a jump would.
_FEW_OPS = 12


class Outcome(NamedTuple):
    region: Region
    result: Form
    changed: dict[Hashable, tuple[Place, Any]]  # what the places that it assigned held at the end


@contextmanager
def tracing(region: Region, cells: Sequence[CellPlace]) -> Iterator[None]:
    """Afterwards, all older places hold again what they did."""
    session = region.session
    region.before |= {cell.key: (cell, cell.get()) for cell in cells}
    session.regions.append(region)
    session.reruns = True
    try:
        with region.running():
            yield
    finally:
        session.regions.pop()
        for tensor, *state in reversed(region.views):
            tensor._data, tensor._id, tensor._view = state
        for place, value in reversed(region.before.values()):
            place.set(value)


def changes_in(region: Region, also: Collection[Hashable] = ()) -> dict[Hashable, tuple[Place, Any]]:
    return {
        key: (place, now)
        for key, (place, old) in list(region.before.items())
        if (now := place.get()) is not old or key in also
    }


def _forms_at_end(outcome: Outcome, places: Iterable[Place]) -> list[Form]:
    """A place that this branch left alone may hold an array that it wrote into."""
    region = outcome.region
    with tracing(region, ()):
        for place, value in outcome.changed.values():
            place.set(value)
        return [outcome.result, *[form_of(region.session, place.get()) for place in places]]


def finished(region: Region, inputs: Sequence[Value], outputs: Callable[[], Iterable[Tensor]]) -> Trace:
    with region.running():
        return Trace.of(region, inputs, outputs())


def restore(session: Session, place: Place, value: Any, own_cells: Collection[Hashable]) -> None:
    """The cells of a block are also those of the blocks around it, or are younger than they are."""
    if place.key in own_cells:
        place.set(value)
    else:
        session.assign(place, value)


def branch(
    condition: Tensor | bool,
    if_true: Callable[[], Any],
    if_false: Callable[[], Any],
    cells: Sequence[CellPlace] = (),
) -> Any:
    """Runs one of the functions, or traces both. `cells` are further variables that they may assign."""
    if not isinstance(condition, Tensor):
        return if_true() if condition else if_false()
    session, arms, outcomes = current(), (if_true, if_false), []
    cells, since = [*cells, *cells_of(*arms)], next_id()
    for side, arm in enumerate(arms):
        region = Region(session, f"the branch at {user_line()}")
        wanted = len(region.wanted)
        try:
            with tracing(region, cells):
                outcomes.append(Outcome(region, form_of(session, arm()), changes_in(region)))
        except Exception as error:
            is_ours = len(region.wanted) > wanted and not any(error is each for each in session.raised)
            if is_ours or isinstance(error, TraceError | RecursionError):
                want(condition)
                raise
            _leave_to_python(session, condition if side else logical_not(condition), error)
            return arms[1 - side]()
        if region.draws:
            want(condition)
            refuse(
                "draws random numbers under a traced condition. Use an at.random.Generator, or draw before it"
            )

    places = {key: place for outcome in outcomes for key, (place, _) in outcome.changed.items()}
    given = [_forms_at_end(outcome, places.values()) for outcome in outcomes]
    for position, place in enumerate(places.values(), 1):
        if type(place) is TailPlace:  # the further items of the longer one may be missing
            count = max(len(own[position].children) for own in given)
            for own in given:
                children = [*own[position].children, *[form_of(session, UNSET)] * count][:count]
                own[position] = replace(own[position], children=children, layout=(tuple, count))
    forms = [join(a, b, name) for a, b, name in zip(*given, ["a value", *places.values()], strict=True)]
    if any(form.kind == "unknown" for form in forms):
        want(condition)
    logged = [[x for effect in outcome.region.effects for x in effect.tensors] for outcome in outcomes]

    def outputs(side: int) -> list[Tensor]:
        tensors = [x for form, own in zip(forms, given[side], strict=True) for x in tensors_for(form, own)]
        return tensors + [x if i == side else zeros(x.shape, x.dtype) for i in (0, 1) for x in logged[i]]

    traces = [
        finished(outcome.region, (), functools.partial(outputs, side))
        for side, outcome in enumerate(outcomes)
    ]
    results, made = iter(_chosen(operand(condition), *traces)), list[Any]()
    result, *values = [build(session, form, results, made) for form in forms]
    relate(session, made, [originals(forms, own) for own in given], since)
    for place, value in zip(places.values(), values, strict=True):
        restore(session, place, value, {cell.key for cell in cells})
    for side, outcome in enumerate(outcomes):
        if outcome.region.effects:
            tensors = [next(results) for _ in logged[side]]
            session.log.append(when(operand(condition), not side, outcome.region.effects, tensors))
    return load(result)


def want(value: object) -> None:
    """If the trace fails, knowing this value may help the next attempt."""
    if isinstance(value, Tensor) and type(value._data) is Value:
        value._data.trace.wanted.append(value._data)


def _leave_to_python(session: Session, is_avoided: Tensor, error: Exception) -> None:
    """A branch that raises is not compiled.

    A call that takes it runs uncompiled, and so raises as Python does.
    """
    if session.reads:
        expect(
            is_avoided,
            f"takes a branch that raised {type(error).__name__} when it was traced: {error}".rstrip(".: "),
        )
    else:
        require(is_avoided, message=f"{type(error).__qualname__}: {error}", error=Again(error))


def _chosen(condition: Tensor, if_true: Trace, if_false: Trace) -> Sequence[Tensor]:
    nodes = [*if_true.tracer.nodes, *if_false.tracer.nodes]
    values = [*if_true.outputs, *[value for node in nodes for value in node.outputs]]
    is_cheap = all(
        x.op.family is Family.ELEMENTWISE and x.op.is_built_in and not x.op.may_raise for x in nodes
    )
    # To a tape, `where` uses both sides, and an optimiser would then step the Variables of the untaken one.
    is_trained = not current().is_nested() and any(record.watches_variables for record in active().records)
    if len(nodes) > _FEW_OPS or not is_cheap or is_trained or any(value.shape for value in values):
        return staged_cond(condition, if_true, if_false)
    staged = Staged(if_true, if_false)
    shared = staged.shared()
    pairs = zip(*[replay(graph, shared) for graph in staged.graphs], strict=True)
    return with_origins([where_op(condition, *pair) for pair in pairs], if_true, if_false)
