"""What a check says: its report, or its failure."""

import dataclasses
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from autotape.core.convert import is_array_like
from autotape.core.tensor import Shape, Tensor

_LONGEST_CASE = 4000


class Skipped(Exception):
    """A property does not apply to an example. Its argument is the reason."""


class Refused(Skipped):
    """The subject cannot run in some mode, which its user will want to know before training does."""


@dataclasses.dataclass
class Report:
    """What a check did. `checked` says on what each thing was tried, and `skipped` why it was not."""

    subject: str
    checked: dict[str, str] = dataclasses.field(default_factory=dict)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        lines = [f"{self.subject}: no fault was found"]
        for title, entries in (("Checked", self.checked), ("Skipped", self.skipped)):
            lines += [f"{title}:", *_table(entries)] * bool(entries)
        return "\n".join(lines)

    def __repr__(self) -> str:
        return str(self)


def in_words(check: Callable[..., object]) -> str:
    return check.__name__.replace("_", " ")


def _table(entries: Mapping[str, str]) -> list[str]:
    width = max(map(len, entries), default=0)
    return [f"  {key:{width}}  {value}" for key, value in entries.items()]


class Failure(Exception):
    """A property that does not hold. The checks add its subject and its case."""

    def __init__(self, summary: str, details: Mapping[str, str] | None = None, remedy: str = "") -> None:
        super().__init__(summary)
        self.details, self.remedy = details or {}, remedy

    def report(self, subject: str, case: str) -> AssertionError:
        lines = [f"{subject}: {self}", *_table(self.details), *filter(None, [self.remedy.strip()])]
        if len(case) > _LONGEST_CASE:
            lines.append("The inputs are too large to print.")
        else:
            lines += ["To reproduce:", *(f"    {line}" for line in case.splitlines())]
        error = AssertionError("\n".join(lines))
        error.__cause__, error.__suppress_context__ = self.__cause__, True
        return error


@contextmanager
def errors_as_failures(doing: str, *others: type[Exception]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, (Failure, *others)):
            raise
        raise Failure(f"{doing} raised {type(error).__name__}: {error}") from error


def element(name: str, shape: Shape, position: int) -> str:
    return f"{name}[{', '.join(map(str, np.unravel_index(position, shape)))}]" if shape else name


def name_of(f: Callable[..., Any]) -> str:
    """How a test would write `f`, or "f" if it has no name."""
    name = getattr(f, "__name__", "")
    for module, prefix in (("autotape", "at"), ("autotape.nn", "at.nn"), ("numpy", "np")):
        if vars(sys.modules[module]).get(name) is f:
            return f"{prefix}.{name}"
    return name if name.isidentifier() else "f"


def source(value: Any) -> str:
    """Code that rebuilds a tree of inputs to the last bit."""
    if isinstance(value, np.dtype):
        return f"np.dtype({value.name!r})"
    if is_array_like(value):
        array = value.numpy() if isinstance(value, Tensor) else np.asarray(value)
        maker = "at.tensor" if isinstance(value, Tensor) else "np.array"
        dtype = "" if array.dtype == float else f", {array.dtype.name!r}"
        if not array.size:
            return f"{maker}([]{dtype}).reshape({array.shape})"
        return f"{maker}({source(array.tolist())}{dtype})"
    if isinstance(value, float):
        return re.sub("inf|nan", r"np.\g<0>", repr(value))
    if isinstance(value, complex):
        return f"complex({source(value.real)}, {source(value.imag)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {source(item)}" for key, item in value.items()) + "}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [f"{f.name}={source(getattr(value, f.name))}" for f in dataclasses.fields(value)]
        return f"{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, list | tuple):
        items = ", ".join(map(source, value))
        if hasattr(value, "_fields"):
            return f"{type(value).__name__}({items})"
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return repr(value)
