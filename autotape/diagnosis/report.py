"""What a profile has measured, as a table and as a trace file."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

_MOST_NAMES = 8
_PREPARING = ("trace", "compile")  # phases


class Event(NamedTuple):
    """An op, a backward rule, a group of compiled code, or the tracing or compiling of a function."""

    name: str
    phase: str  # "forward", "backward", "compiled", "trace", "compile", or "profile" for its own work
    start: float  # in seconds since the block began
    seconds: float  # without the events inside it
    nbytes: int = 0  # of its results
    calls: int = 1  # more for a group inside a compiled loop
    function: str = ""  # that a group belongs to
    thread: int = 0
    wall_seconds: float = 0  # with the events inside it


class Profile:
    """What `with at.profile() as p:` gives. It is filled when the block ends, and `str(p)` is a table.

    Attributes:
        events: The log, in the order in which things began.
        seconds: The wall time of the block.
        tape_bytes: By op, what the largest tape kept alive for its backward pass.
    """

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.seconds = 0.0
        self.tape_bytes: dict[str, int] = {}
        self._notes: dict[str, list[str]] = {}  # on the last trace of each function
        self._functions: dict[str, str] = {}  # a line on each compiled function

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events as a Chrome trace, in JSON, which Perfetto opens."""
        threads = list(dict.fromkeys(event.thread for event in self.events))
        events = [
            {
                "name": event.name,
                "cat": event.phase,
                "ph": "X",
                "ts": round(event.start * 1e6, 3),
                "dur": round(event.wall_seconds * 1e6, 3),
                "pid": 0,
                "tid": threads.index(event.thread),
                "args": {"bytes": event.nbytes, "calls": event.calls, "function": event.function},
            }
            for event in self.events
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")

    def __repr__(self) -> str:
        if not self.seconds:
            return "<Profile whose block has not ended>"
        sections = defaultdict[str, list[Event]](list, Forward=[], Backward=[])
        for event in self.events:
            section = self._functions.get(event.function, event.phase.title())
            sections["Tracing and compiling" if event.phase in _PREPARING else section].append(event)
        total = sum(event.seconds for event in self.events)
        wall = self.seconds
        lines = [f"{'calls':>7} {'time':>10} {'share':>6} {'bytes':>9} {'on tape':>9}  op"]
        for title, events in sections.items():
            lines += [title, *self._rows(events, wall)] if events else []
        lines += [f"{name}, {line}" for name, notes in self._notes.items() for line in notes]
        lines.append(
            f"The rows add up to {duration(total)}, or {total / wall:.0%} of the block's {duration(wall)}."
        )
        return "\n".join([*lines, f"The largest tape kept {size(sum(self.tape_bytes.values()))} alive."])

    def _rows(self, events: Sequence[Event], wall: float) -> list[str]:
        by_name = defaultdict[str, list[Event]](list)
        for event in events:
            by_name[f"{event.phase} {event.name}" if event.phase in _PREPARING else event.name].append(event)
        rows = []
        for name, same in by_name.items():
            seconds, nbytes = sum(e.seconds for e in same), sum(e.nbytes for e in same)
            kept = self.tape_bytes.get(name) if same[0].phase == "forward" else None
            calls = sum(e.calls for e in same)
            cells = f"{calls:7,} {duration(seconds):>10} {seconds / wall:6.1%} {size(nbytes):>9}"
            rows.append((seconds, f"{cells} {size(kept) if kept else '':>9}  {name}"))
        return [row for _, row in sorted(rows, reverse=True)]


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3f} ms"


def size(nbytes: float) -> str:
    power = min((len(str(int(nbytes))) - 1) // 3, 4)
    return f"{nbytes / 1000**power:.{int(power > 0)}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def counted(names: Iterable[str]) -> str:
    """Each name once, with its count."""
    shown = [name if count == 1 else f"{count} {name}" for name, count in Counter(names).items()]
    return ", ".join(shown[:_MOST_NAMES] + ["..."] * (len(shown) > _MOST_NAMES))
