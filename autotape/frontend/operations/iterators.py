"""Advances iterators. Tracing may run code twice, which must not take items twice."""

from typing import Any, Self

from autotape.frontend.effects.draws import next_outside
from autotape.frontend.operations.methods import special
from autotape.frontend.state.kinds import UNSET, refuse
from autotape.frontend.state.session import current
from autotape.frontend.state.stores import is_outside


class Watched:
    """An iterator whose steps a trace knows of."""

    def __init__(self, iterator: Any) -> None:
        self.iterator = iterator

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        session, iterator = current(), self.iterator
        if method := special(session, iterator, "__next__"):
            return method()
        if is_outside(session, iterator):
            if (item := next_outside(session, iterator)) is UNSET:
                raise StopIteration
            return item
        if session.is_older(iterator):
            refuse("advances an iterator in a loop or a branch that is being traced")
        return (
            session.calls.call(iterator.__next__)
            if session.calls.is_next(iterator.__next__)
            else next(iterator)
        )
