"""`for` and `while`. A long loop is traced as one op, if its body can do without Python's values."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from autotape.core.tensor import Tensor
from autotape.errors import NotCompilableError, user_line
from autotape.frontend.flow.branches import want
from autotape.frontend.flow.rolling import UNROLLED_NODES, Unroll, roll
from autotape.frontend.flow.steps import Loop
from autotape.frontend.state.kinds import expect, refuse
from autotape.sizes.symbolic import as_numbers, is_within

_MOST_NODES = 40_000  # beyond these, compiling would take minutes
_PATIENCE = 16  # the steps that a `while` with a known condition takes before it is tried as one op
_MOST_PEELED = 2


@dataclass(frozen=True)
class Indexed:
    """Something to loop over, whose items can be had by a traced position."""

    description: ClassVar[str] = "a range whose length is traced"
    length: Any  # an integer, which may be traced
    item: Callable[[Any], Any]
    may_roll: bool = True


class TooLong(NotCompilableError):
    pass


def run_for(
    items: Indexed | Iterable[Any],
    body: Callable[[Any], None],
    exit_kind: int,
    jump: Any,
    otherwise: Any,
    blocks: Sequence[Any],
) -> None:
    if not isinstance(items, Indexed):
        loop = Loop(blocks, exit_kind, jump, lambda _: body(item), lambda _: True)
        start = loop.nodes()
        for item in items:  # noqa: B007
            loop.guarded_step()
            if loop.nodes() - start > _MOST_NODES:
                raise _too_long("it takes its items from an iterator.")
            if not isinstance(now := loop.jump.get(), Tensor) and now:
                break
            if loop.may_break:  # Python would take no further item
                refuse("leaves a loop over an iterator under a traced condition")
        return loop.finish(otherwise)
    length = items.length
    loop = Loop(
        blocks,
        exit_kind,
        jump,
        lambda position: body(items.item(position)),
        lambda position: position < length,
    )
    if isinstance(length, Tensor):
        loop.going.set(length > 0)
        _roll_or_raise(loop)
        return loop.finish(otherwise)
    loop.count, session = length, loop.session
    failure: object = None
    tries, start = (_MOST_PEELED + 1) * (session.may_roll and items.may_roll), loop.nodes()
    for position in itertools.count():
        if position >= length or (not isinstance(now := loop.jump.get(), Tensor) and now):
            break
        if not is_within(length - position, 2) and (
            tries or (loop.may_break and failure is None and items.may_roll and not session.reads)
        ):
            try:
                roll(loop, length - position)
                break
            except Unroll:
                tries, failure = 0, failure or "is short"
            except Exception as error:
                tries, failure = max(tries - 1, 0), error
        if not tries:
            as_numbers(length)
        loop.guarded_step()
        if (
            failure != "is short"
            and not tries
            and position >= _MOST_PEELED
            and (loop.nodes() - start) * length > _MOST_NODES * (position + 1)
        ):
            raise _too_long(failure)
    return loop.finish(otherwise)


def run_while(
    test: Callable[[], Any], body: Callable[[], None], exit_kind: int, jump: Any, otherwise: Any
) -> None:
    loop = Loop([test, body], exit_kind, jump, lambda _: body(), lambda _: test())
    loop.going.set(test())
    start, may_roll, failure = loop.nodes(), loop.session.may_roll, None
    while not isinstance(going := loop.going.get(), Tensor) and going:
        size = loop.nodes() - start
        if may_roll and (size > UNROLLED_NODES or (size and loop.position.get() > _PATIENCE)):
            try:
                roll(loop, None)
                return loop.finish(otherwise)
            except Exception as error:
                may_roll, failure = False, error
        if size > _MOST_NODES:
            raise _too_long(failure)
        loop.step()
    if isinstance(going, Tensor):
        _roll_or_raise(loop)
    return loop.finish(otherwise)


def _too_long(failure: object) -> TooLong:
    cause = f": {failure}" if failure else "."
    return TooLong(f"the loop at {user_line()} is too long to unroll, and cannot be traced as a loop{cause}")


def _roll_or_raise(loop: Loop) -> None:
    """The first steps may be unlike the others, as where a sum starts from 0.

    They are then taken for granted.
    """
    going = loop.going.get()
    for peeled in itertools.count():
        try:
            return roll(loop, None)
        except Exception as error:
            if (
                peeled == _MOST_PEELED
                or not (isinstance(error, NotCompilableError) and "depending on" in str(error))
                or not loop.session.reads
            ):
                want(going)
                raise
        loop.session.reruns = True
        expect(
            loop.going.get(), "leaves a loop before its variables have the shapes that it was compiled for"
        )
        loop.step()
    return None
