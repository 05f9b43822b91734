"""Lets a link of the chain time what runs outside ops: tracing, compiling, programs and kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from autotape.control.progress import showing_progress
from autotape.core.dispatch import active
from autotape.core.interpreter import Interpreter
from autotape.core.tensor import Array

if TYPE_CHECKING:
    from autotape.compiler.program import Program

_PHASES = {"trace": "tracing", "compile": "compiling"}


class TimingLink(Interpreter):
    __slots__ = ()

    def preparing(self, name: str, phase: str) -> AbstractContextManager[None]:
        """A context in which a function is traced or compiled."""
        raise NotImplementedError

    def note(self, name: str, lines: Sequence[str]) -> None:
        """A function has been traced, and these say what it guards and why."""
        raise NotImplementedError

    def launch(self, name: str, program: Program, arrays: Sequence[Array]) -> list[Array]:
        raise NotImplementedError

    def run_kernel(self, name: str, kernel: Callable[[], Sequence[Array] | None]) -> Sequence[Array] | None:
        """The results of a kernel that stands for several ops, or None to see those ops."""
        raise NotImplementedError


def preparing(name: str, phase: str) -> AbstractContextManager[None]:
    link = active().find(TimingLink)
    return link.preparing(name, phase) if link else showing_progress(f"{_PHASES[phase]} {name}")


def note(name: str, lines: Sequence[str]) -> None:
    if link := active().find(TimingLink):
        link.note(name, lines)
