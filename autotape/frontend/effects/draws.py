"""Calls whose results come from outside, such as NumPy's random draws.

Each is made before the compiled code runs.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import GeneratorType
from typing import Any

import numpy as np

from autotape.core.convert import PYTHON_NUMBERS
from autotape.core.dispatch import example_number, interpreting
from autotape.core.tensor import Array, Spec, Tensor, WeakTensor
from autotape.errors import NotCompilableError, user_line
from autotape.frontend.effects.templates import Results, Template
from autotape.frontend.state.guards import Source
from autotape.frontend.state.kinds import is_number, is_numeric_array, refuse, same_atoms
from autotape.frontend.state.outside_calls import OutsideCalls
from autotape.frontend.state.session import Region, Session
from autotape.frontend.state.stores import admit, needs_values
from autotape.introspection.purity import is_draw


class Unrepeatable(NotCompilableError):
    """The call can be neither compiled nor run again."""


def call_outside(session: Session, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The arguments must be known without running the compiled code."""
    reads, name = session.reads, getattr(function, "__name__", type(function).__name__)
    assert reads
    session.refuse_foreign_region(f"calls {name}")
    if example_number()[1] != 1:
        refuse(f"calls {name} under vmap")
    template = Template(session, "shown")
    make = template.making(template.of((function, tuple(args), tuple(kwargs.items()))))
    if template.tensors:
        raise needs_values(template.tensors[0], f"Calling {name}")
    if session.regions and not is_draw(function):
        refuse(f"calls {name}, which may have effects, in a loop or a branch that is being traced")
    kept = reads.guards.kept()

    def call(calls: OutsideCalls, objects: Sequence[Any]) -> Any:
        callee, given, options = make((), Results(objects, lambda value, _: value))
        return calls.call(callee, *given, **dict(options))

    reads.guards.makes_calls = session.reruns = True
    path = f"the result of {name} at {user_line()}"
    if session.regions:
        return _in_loop(session, function, args, kwargs, call, path)
    with interpreting(reads.tracer.outer):
        result = session.calls.call(function, *args, **kwargs)
    source = reads.guards.fetched(Source(f"{reads.guards.constant(call)}(calls, {kept})", path))
    if is_number(result):
        return reads.number_input(result, source, may_be_guarded=False)
    reads.expect_change(source)
    return admit(session, result, source)


def next_outside(session: Session, iterator: Iterator[Any]) -> Any:
    """The next item of an iterator from outside, or UNSET."""
    reads = session.reads
    assert reads
    if session.is_nested():
        refuse("advances an iterator in a loop or a branch that is being traced")
    if type(iterator).__module__ != "builtins" or isinstance(
        iterator, GeneratorType | map | filter | zip | enumerate
    ):
        if session.stores or session.written or session.appended or reads.tracer.writes:
            refuse("advances an iterator that might read what the function has changed. Advance it first")
        reads.start_afresh()
    seen = [pair for pair in session.looked_at if pair[0].get() is pair[1]], reads.checksums()
    source = reads.objects[id(iterator)].source
    reads.guards.makes_calls = session.reruns = True
    with interpreting(reads.tracer.outer):
        item = session.calls.next(iterator)
    if (
        any(place.get() is not old and not same_atoms(place.get(), old) for place, old in seen[0])
        or seen[1] != reads.checksums()
    ):
        raise Unrepeatable(
            f"the iterator at {user_line()} changes something that the function has used before, which "
            "compiled code cannot see twice. Advance it first, or let it yield copies."
        )
    source = reads.guards.fetched(Source(f"calls.next({source.code})", f"next({source.path})"))
    reads.expect_change(source)
    return admit(session, item, source)


class _Draws:
    """The draws of one place in a loop's body, for all steps of the loops around it."""

    def __init__(self, call: Callable[..., Any], stack: Tensor) -> None:
        self.call, self.stack, self.spec = call, stack, Spec(stack.shape, stack.dtype)


def _in_loop(
    session: Session, function: Any, args: Any, kwargs: Any, call: Callable[..., Any], path: str
) -> Tensor:
    reads, regions = session.reads, session.regions
    assert reads
    if not all(region.count for region in regions):
        refuse(
            "draws from NumPy's or Python's generators under a traced condition. Use an at.random.Generator"
        )
    if session.age(function.__self__) or function.__name__ in ("seed", "set_state"):
        refuse("makes or seeds a generator in a loop")
    sample = getattr(copy.deepcopy(function.__self__), function.__name__)(*args, **kwargs)
    if not (is_number(sample) or is_numeric_array(sample)):
        refuse(f"draws a {type(sample).__name__} in a loop")
    spec = Spec((*[region.count or 0 for region in regions], *np.shape(sample)), np.result_type(sample))
    site = _Draws(call, reads.tracer.new_tensor(spec))
    regions[-1].draws.append(site)
    tensor = site.stack[tuple([region.position for region in regions])]
    return WeakTensor.of(tensor) if type(sample) in PYTHON_NUMBERS else tensor


def finish_draws(session: Session, region: Region) -> None:
    """Once the outermost loop is traced, its draws are made in the order in which Python would make them."""
    if not region.draws:
        return
    nest = region.count, region.draws
    if session.regions:
        session.regions[-1].draws.append(nest)
        return
    reads, sites = session.reads, list(_sites(nest))
    assert reads

    def draw_all(calls: OutsideCalls, objects: Sequence[Any]) -> list[Array]:
        found: dict[_Draws, list[Any]] = {site: [] for site in sites}
        for site in _sites(nest, repeats=True):
            found[site].append(site.call(calls, objects))
        return [np.array(found[site], site.spec.dtype).reshape(site.spec.shape) for site in sites]

    guards = reads.guards
    kept = guards.kept()
    source = guards.fetched(Source(f"{guards.constant(draw_all)}(calls, {kept})", "the draws"))
    for position, site in enumerate(sites):
        reads.inputs.append(site.stack._data)
        guards.inputs.append(f"{source.code}[{position}]")
    # Later outside calls of this trace must come after these.
    by_code = {each.source.code: each.value for each in reads.objects.values()}
    draw_all(session.calls, [by_code.get(code) for code in guards.objects])


def _sites(nest: Any, repeats: bool = False) -> Iterator[_Draws]:
    count, items = nest
    for _ in range(count if repeats else 1):
        for item in items:
            yield from [item] if type(item) is _Draws else _sites(item, repeats)
