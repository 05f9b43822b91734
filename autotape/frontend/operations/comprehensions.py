"""A list comprehension, as a loop that need not be unrolled."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from autotape.frontend.flow.loops import Indexed, run_for
from autotape.frontend.operations.containers import append
from autotape.frontend.state.session import Session


def collect(
    session: Session, items: Indexed | Iterable[Any], element: Callable[[Any], Any], blocks: Sequence[Any]
) -> list[Any]:
    result: list[Any] = session.fresh([])
    run_for(items, lambda item: append(session, result, element(item)), 0, None, None, blocks)
    return result
