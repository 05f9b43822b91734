"""`with` blocks, and the errors that the user's code catches."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

from autotape.errors import AutotapeError, NotCompilableError, user_line
from autotape.frontend.operations.methods import special
from autotape.frontend.operations.snapshots import guarding_settings
from autotape.frontend.state.kinds import is_record, refuse
from autotape.frontend.state.session import Session
from autotape.frontend.state.stores import is_outside
from autotape.introspection.libraries import is_users
from autotape.introspection.purity import is_pure, module_of
from autotape.tape.tape import Tape


def refuse_if_tracing_raised(session: Session, error: BaseException | None) -> None:
    """An error that Python might not have raised must not steer the trace."""
    if session.reads is None or error is None or any(error is each for each in session.raised):
        return
    is_faithful = isinstance(error, KeyError | StopIteration | ImportError) or (
        isinstance(error, AttributeError) and is_record(error.obj)
    )
    if not is_faithful or isinstance(error, AutotapeError):
        raise (
            error
            if isinstance(error, NotCompilableError)
            else NotCompilableError(
                f"the code at {user_line()} catches an error that tracing raised: {error}"
            )
        )


def _changes_reports(manager: Any) -> bool:
    """Effects come after the compiled code, when the block, such as `np.printoptions`, has ended."""
    return isinstance(
        manager, contextlib.redirect_stdout | contextlib.redirect_stderr | warnings.catch_warnings
    ) or (
        module_of(manager) == "contextlib" and module_of(getattr(manager, "func", None)).startswith("numpy")
    )


class Context:
    def __init__(self, session: Session, manager: Any) -> None:
        self.session, self.manager, self._settings = session, manager, contextlib.ExitStack()
        if special(session, manager, "__enter__") is None and session.reads:
            if not is_pure(type(manager).__enter__) and not isinstance(manager, warnings.catch_warnings):
                refuse(f"opens a {type(manager).__name__}, which may have effects")
            if isinstance(manager, Tape) and (is_outside(session, manager) or session.is_older(manager)):
                refuse("opens a tape that was made outside the function, the loop or the branch")
            if is_outside(session, manager):
                session.reads.pin(manager)
                self._settings.enter_context(guarding_settings(session, [manager]))
        self._effects = len(session.log) if session.reads and _changes_reports(manager) else None
        session.has_tapes |= isinstance(manager, Tape)
        session.reruns |= module_of(manager) == "contextlib" or is_users(type(manager))

    def _method(self, name: str) -> Callable[..., Any]:
        return special(self.session, self.manager, name) or getattr(self.manager, name)

    def __enter__(self) -> Any:
        return self._method("__enter__")()

    def __exit__(self, *failure: Any) -> bool:
        self._settings.close()
        if is_swallowed := self._method("__exit__")(*failure):
            refuse_if_tracing_raised(self.session, failure[1])
        if self._effects is not None and len(self.session.log) > self._effects:
            refuse("prints or warns in a block that changes how that is done")
        return bool(is_swallowed)
