"""Calls that the trace only notes. They are made after the compiled code has run, with real values."""

from collections.abc import Mapping, Sequence
from typing import Any

from autotape.core.dispatch import example_number
from autotape.core.tensor import Tensor
from autotape.frontend.effects.templates import Results, Template
from autotape.frontend.state.kinds import refuse
from autotape.frontend.state.session import Effect, Session


def defer(
    session: Session, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], keeps: bool = False
) -> None:
    """Has each call of the compiled function make this call.

    Unless it `keeps` its arguments, it only looks.
    """
    session.refuse_foreign_region("has an effect")
    if example_number()[1] != 1:
        refuse("has an effect under vmap")
    template = Template(session, "kept" if keeps else "shown")
    make = template.making(template.of((function, tuple(args), tuple(kwargs.items()))))

    def run(values: Sequence[Any], results: Results) -> None:
        callee, given, options = make(values, results)
        callee(*given, **dict(options))

    session.reruns = True
    session.log.append(Effect(run, template.tensors))


def run_all(effects: Sequence[Effect], values: Sequence[Any], results: Results) -> None:
    start = 0
    for run, tensors in effects:
        run(values[start : start + len(tensors)], results)
        start += len(tensors)


def when(condition: Tensor, wanted: bool, effects: Sequence[Effect], tensors: list[Tensor]) -> Effect:
    def run(values: Sequence[Any], results: Results) -> None:
        if bool(values[0]) is wanted:
            run_all(effects, values[1:], results)

    return Effect(run, [condition, *tensors])


def repeated(count: int, effects: Sequence[Effect], stacks: list[Tensor]) -> Effect:
    def run(values: Sequence[Any], results: Results) -> None:
        for step in range(count):
            run_all(effects, [stack[step, ...] for stack in values], results)

    return Effect(run, stacks)
