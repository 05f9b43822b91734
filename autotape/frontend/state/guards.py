"""Writes the Python function that runs before each call of a trace.

It checks what the trace took for granted, fetches further inputs, and makes the outside calls.
"""

from __future__ import annotations

import enum
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autotape.core.versions import VERSIONS, Versioned
from autotape.frontend.state.kinds import UNSET, is_atom, same_atoms

# With more guards on modules than this, they are checked only after a module has been assigned to.
_FEW_STABLE = 16
Check = Callable[[Any, Any, Any], int | tuple[list[Any], tuple[Any, ...]]]


class Source(NamedTuple):
    """How the check gets a value."""

    code: str
    path: str  # as the user would write it. It is the same in every trace.
    is_fixed: bool = False  # it is one object, whatever the call
    is_stable: bool = False  # it changes only along with the first of VERSIONS

    def child(self, suffix: str, shown: str | None = None, is_stable: bool = False) -> Source:
        return Source(
            self.code + suffix,
            self.path + (suffix if shown is None else shown),
            False,
            is_stable and self.is_fixed,
        )


class Guards:
    def __init__(self) -> None:
        self._scope: dict[str, Any] = {"same": same_atoms, "array": np.asarray, "UNSET": UNSET}
        self._names: dict[int, str] = {}
        self._lines: list[str] = []
        self._stable: tuple[list[str], list[str]] = [], []  # by the version that covers them
        self._conditions: set[str] = set()
        self._trusts_versions = True
        self.titles: list[str] = []  # what each guard is on
        self.inputs: list[str] = []
        self.objects: list[str] = []  # what effects need after the call
        self.owners: list[object] = []  # the check does not keep them alive, and cannot pass without them
        self.makes_calls = False

    def constant(self, value: object) -> str:
        if id(value) not in self._names:
            name, is_weak = f"c{len(self._names)}", isinstance(value, Versioned)
            self._scope[name], self._names[id(value)] = (
                (weakref.ref(value), f"{name}()") if is_weak else (value, name)
            )
            self.owners += [value] * is_weak
        return self._names[id(value)]

    def fixed(self, value: object, path: str) -> Source:
        return Source(self.constant(value), path, True)

    def fetched(self, source: Source) -> Source:
        """The same, computed once."""
        if source.code.isidentifier():
            return source
        self._lines.append(f"v{len(self._lines)} = {source.code}")
        return Source(f"v{len(self._lines) - 1}", source.path)

    def require(self, condition: str, source: Source, version: int = 0) -> None:
        """In the condition, `{0}` is the source."""
        condition = condition.replace("{0}", source.code)
        if condition not in self._conditions:
            self._conditions.add(condition)
            self.titles.append(source.path)
            lines = self._stable[version] if source.is_stable and self._trusts_versions else self._lines
            lines.append(f"if not ({condition}): return {len(self.titles)}")

    def require_same(self, value: object, source: Source) -> None:
        if (name := self.constant(value)) != source.code:
            has_twins = is_atom(value) and value is not None and not isinstance(value, bool | enum.Enum)
            self.require(f"{{0}} is {name}" + f" or same({{0}}, {name})" * has_twins, source)

    def start_afresh(self) -> None:
        """Unknown code has run, so what was checked before it may have changed."""
        self._conditions.clear()
        self._trusts_versions = False

    def keep(self, source: Source) -> int:
        """The place of the source's value among the objects."""
        if source.code not in self.objects:
            self.objects.append(source.code)
        return self.objects.index(source.code)

    def kept(self) -> str:
        return f"({''.join(code + ', ' for code in self.objects)})"

    def compiled(self) -> Check:
        """It gives the inputs and the objects, or the number of the guard that failed, from 1, or else 0."""
        scope, lines = {**self._scope, "versions": VERSIONS, "checked": [-1, -1]}, []
        for version, stable in enumerate(self._stable):
            if len(stable) > (0 if version else _FEW_STABLE):
                test = f"if (version := versions[{version}]) != checked[{version}]:"
                stable = [test, *[f" {line}" for line in stable], f" checked[{version}] = version"]
            lines += stable
        lines += [*self._lines, f"return [{', '.join(self.inputs)}], {self.kept()}"]
        body = "".join(f"  {line}\n" for line in lines)
        exec(f"def check(args, kwargs, calls):\n try:\n{body} except Exception:\n  return 0", scope)
        return scope.pop("check")
