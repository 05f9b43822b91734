"""Every error is an AutotapeError, and also the built-in class that a Python programmer would catch."""

import inspect
import linecache
import sys
import warnings
from pathlib import Path
from types import FrameType, TracebackType
from typing import NamedTuple

_PACKAGE = str(Path(__file__).parent / "_")[:-1]  # with the separator, which "autotape_demo.py" lacks


class AutotapeError(Exception):
    """Base class of the errors that autotape raises."""


class GradientError(AutotapeError, RuntimeError):
    """A gradient would be lost or wrong."""


class TraceError(AutotapeError, TypeError, RuntimeError):
    """Code asked a traced or batched tensor for something that only a concrete one has."""


class UnusualCall(AutotapeError):
    """Compiled code leaves this call to Python, which needs no warning. It never reaches a user."""


class NeedsValuesError(TraceError):
    """A block cannot be traced. A compiled function answers this by running eagerly."""


class NotCompilableError(NeedsValuesError):
    """Traced, this code could mean something else. A compiled function warns once, and runs it as it is."""


class NaNError(AutotapeError, FloatingPointError):
    """`detect_nan` met a NaN or an infinity."""


class ReplicaError(AutotapeError, TypeError, ValueError, RuntimeError):
    """Code needs one value where the replicas of a device have several, or they are out of step."""


class ArgumentError(AutotapeError, ValueError):
    """An argument has the wrong value or shape."""


class ArgumentTypeError(AutotapeError, TypeError):
    """An argument has the wrong type or dtype."""


class OutOfRangeError(AutotapeError, IndexError):
    """An index is malformed, or lies outside its axis."""


class LabelError(OutOfRangeError, ValueError):
    """A class label lies outside the classes."""


class UnknownOpError(ArgumentError, KeyError):
    """No op has this name."""

    __str__ = Exception.__str__  # KeyError would print the message's repr


class MissingExtraError(AutotapeError, ImportError):
    """A feature needs a package that is not installed."""


class UnsupportedError(AutotapeError, NotImplementedError, TypeError):
    """NumPy has this function or option, and autotape does not."""


def scipy_counterpart() -> str:
    """If the error arises inside a SciPy function that does not dispatch, a sentence on ours."""
    frame, found = sys._getframe(1), None
    while frame.f_back:
        where, name = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if where.startswith("scipy."):
            # The outermost frame is often a wrapper, which has the function, or a method of a distribution.
            for wrapped in filter(inspect.isfunction, map(frame.f_locals.get, ("f", "func"))):
                where, name = wrapped.__module__, wrapped.__name__
        package, *path = where.partition("._")[0].split(".")
        if package == "scipy" and path and path[0] in dir(sys.modules["autotape"]):
            names = [name]
            if (owner := frame.f_locals.get("self")) is not None:
                kind = type(getattr(owner, "dist", owner)).__name__
                names = [kind.removesuffix("_gen").removesuffix("_frozen"), *names[name[:2] == "__" :]]
            found = [*path, *names]
        frame = frame.f_back
    if found is None:
        return ""
    ours: object = sys.modules["autotape"]
    for name in found:
        ours = getattr(ours, name, None)
    remedy = f"use at.{'.'.join(found)}" if ours else f"see at.{found[0]}, or wrap it with at.define_op"
    return f" SciPy's own function cannot take tensors: {remedy}."


class Line(NamedTuple):
    """A place in the user's code."""

    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"

    def quoted(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f"{self} (`{text}`)" if text else str(self)


def is_internal(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PACKAGE) or (
        frame.f_globals.get("__name__", "").partition(".")[0] in ("numpy", "contextlib", "optree")
    )


def is_users_call(frame: FrameType) -> bool:
    """Whether a call from this frame is one that the user wrote.

    The front end makes those for rewritten code.
    """
    return not is_internal(frame) or frame.f_code.co_filename.startswith(f"{_PACKAGE}frontend")


def user_frame() -> FrameType:
    """The innermost frame on the stack that is outside autotape and NumPy."""
    frame = sys._getframe(1)
    while frame.f_back and is_internal(frame):
        frame = frame.f_back
    return frame


def user_line() -> Line:
    frame = user_frame()
    return Line(frame.f_code.co_filename, frame.f_lineno)


def line_of(error: BaseException) -> Line:
    """The last line of the user's through which the error has passed."""
    line, trace = user_line(), error.__traceback__
    while trace:
        if not is_internal(trace.tb_frame) and not trace.tb_frame.f_globals.get("__name__", "").startswith(
            "scipy."
        ):
            line = Line(trace.tb_frame.f_code.co_filename, trace.tb_lineno)
        trace = trace.tb_next
    return line


def warn(message: str) -> None:
    """At the line that called autotape, though that may have called SciPy, which called back."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("autotape", "scipy"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def put_user_first(error: Exception) -> None:
    """Takes the frames of autotape out of the traceback, but for those that explain a foreign error."""
    frames, trace = [], error.__traceback__
    while trace:
        frames.append(trace)
        trace = trace.tb_next
    own = [each for each in frames if not is_internal(each.tb_frame)]
    if not own:
        return
    below = None if isinstance(error, AutotapeError) else own[-1].tb_next
    while below and is_users_call(below.tb_frame):
        below = below.tb_next
    for each, inner in zip(reversed(own), [None, *reversed(own)], strict=False):
        if not (inner and _is_block_of(inner, each)):
            below = TracebackType(below, each.tb_frame, each.tb_lasti, each.tb_lineno)
    error.__traceback__ = below


def _is_block_of(inner: TracebackType, outer: TracebackType) -> bool:
    """Rewritten code has a frame for each branch and loop body, under the name of its function."""
    a, b = inner.tb_frame.f_code, outer.tb_frame.f_code
    return a.co_name == b.co_name and any(a is constant for constant in b.co_consts)
