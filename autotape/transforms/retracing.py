"""When a trace fails, tries again with more values known. When traces come too often, says why."""

from collections import deque
from collections.abc import Callable
from typing import Any

from autotape.control.timing import preparing
from autotape.control.varying import Axes
from autotape.errors import NeedsValuesError, NotCompilableError
from autotape.frontend.effects.draws import Unrepeatable
from autotape.frontend.flow.loops import TooLong
from autotape.frontend.recording import Recording
from autotape.frontend.state.outside_calls import OutsideCalls
from autotape.frontend.state.provenance import ancestors
from autotape.frontend.state.reads import Memory
from autotape.introspection.libraries import title_of
from autotape.sizes.symbolic import in_attempts
from autotape.transforms.compiled import Call, Compiled

# A warning comes when this many traces were needed within twice as many calls.
FREQUENT = 6
_FIRST_PAUSE = (
    100  # calls without tracing, after guards have failed that often. Each further pause is twice as long.
)


def traced(
    f: Callable[..., Any], call: Call, memory: Memory, calls: OutsideCalls, is_for_one_call: bool = False
) -> tuple[Compiled, list[object]]:
    """Also gives the objects without which the trace is of no more use.

    It raises the first attempt's error.
    """
    needed, may_roll, first = set(memory.needed), memory.may_roll, None
    while True:
        recording = Recording(title_of(f), memory, calls)
        recording.tracer.is_for_one_call, known = is_for_one_call, len(memory.needed)
        try:
            with preparing(title_of(f), "trace"):
                compiled = Compiled(f, call, recording)
        except Unrepeatable:
            raise
        except Exception as error:
            if recording.session.makes_state:
                raise MakesState(f"it makes Variables, and {error}") from error
            if type(error) is not NeedsValuesError and (
                len(memory.needed) > known or _relaxed(recording, error, may_roll)
            ):
                first = first or error
                continue
            memory.needed, memory.may_roll = needed, may_roll
            raise first or error from None
        recording.reads.remember()
        return compiled, recording.reads.guards.owners


def traced_for_all(
    f: Callable[..., Any], call: Call, memory: Memory, calls: OutsideCalls, axes: Axes
) -> tuple[Compiled, list[object]] | None:
    """With Sizes for the axes that vary, but for those whose numbers it needs. None if that leaves none."""
    shapes = [x.shape for x in call.inputs]

    def attempt(sizes: list[Any]) -> tuple[Compiled, Recording]:
        recording = Recording(title_of(f), memory, calls)
        with preparing(title_of(f), "trace"):
            compiled = Compiled(f, call._replace(shapes=axes.shapes(shapes, sizes)), recording)
        compiled.axes = axes
        return compiled, recording

    if not (found := in_attempts(axes.symbols(shapes) or (), attempt)):
        return None
    compiled, recording = found[0]
    recording.reads.remember()
    return compiled, recording.reads.guards.owners


class MakesState(NotCompilableError):
    """A call that builds a layer runs uncompiled. The next one may find it there."""


def _relaxed(recording: Recording, error: Exception, may_roll: bool) -> bool:
    """Changes what the next attempt knows, if there is anything left to try."""
    reads, memory = recording.reads, recording.reads.memory
    for value in reversed(recording.tracer.wanted[-_MOST_CLUES:]):
        known = [reads.paths.get(x) for x in ancestors(value)]  # type: ignore[call-overload]
        if None not in known and not memory.needed.issuperset(known):
            memory.needed.update(known)
            return True
    if recording.session.has_rolled and memory.may_roll and not isinstance(error, TooLong):
        memory.may_roll = False
        return True
    paths = (
        {path for value, path in reads.paths.items() if not value.shape or value.dtype.kind != "f"}
        - reads.arguments
        - memory.needed
    )
    memory.needed |= paths
    memory.may_roll = may_roll
    return bool(paths)


_MOST_CLUES = 8


def know_more(memory: Memory) -> bool:
    """After a call that did not fit a traced integer. False if the next trace could know no more."""
    if memory.integers - memory.needed:
        memory.needed |= memory.integers
        return True
    if memory.has_windows and memory.windows_fit:
        memory.windows_fit = False
        return True
    could_roll, memory.may_roll = memory.may_roll, False
    return could_roll


class Pace:
    """How often a function has been traced."""

    def __init__(self) -> None:
        self.calls = 0
        self.reasons = deque[str](maxlen=8)
        self._traced_at = (
            deque[int](maxlen=FREQUENT),
            deque[int](maxlen=FREQUENT),
        )  # for signatures, for guards
        self._resumes_at, self._pause = 0, _FIRST_PAUSE

    def is_frequent(self, reason: str, by_guard: bool) -> bool:
        """Notes a trace that is about to be made."""
        self.reasons.append(reason)
        (times := self._traced_at[by_guard]).append(self.calls)
        return len(times) == FREQUENT and self.calls - times[0] < 2 * FREQUENT

    def pause(self) -> None:
        self._resumes_at, self._pause = self.calls + self._pause, 2 * self._pause

    @property
    def is_paused(self) -> bool:
        return self.calls < self._resumes_at
