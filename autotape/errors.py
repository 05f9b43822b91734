"""Every error is an AutotapeError, and also the built-in class that a Python programmer would catch."""

import sys
from pathlib import Path

_PACKAGE = str(Path(__file__).parent)


class AutotapeError(Exception):
    """Base class of the errors that autotape raises."""


class GradientError(AutotapeError, RuntimeError):
    """A gradient would be lost or wrong."""


class TraceError(AutotapeError, TypeError, RuntimeError):
    """Code asked a traced or batched tensor for something that only a concrete one has."""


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


class UnsupportedError(AutotapeError, NotImplementedError, TypeError):
    """NumPy has this function or option, and autotape does not."""


def scipy_counterpart() -> str:
    """If the error arises inside scipy.linalg or scipy.stats, which do not dispatch, a sentence on ours."""
    frame, advice = sys._getframe(1), ""
    while frame.f_back:
        package, _, rest = frame.f_globals.get("__name__", "").partition(".")
        module, name = rest.partition(".")[0], frame.f_code.co_name
        if package == "scipy" and module in ("linalg", "stats", "special", "fft"):
            owner = getattr(frame.f_locals.get("self"), "name", None)
            name = (
                f"{owner}.{name}"
                if isinstance(owner, str)
                else ""
                if name[0] in "_<" or name == "wrapper"
                else name
            )
            advice = f" SciPy's own function cannot take tensors: see at.{module}{'.' if name else ''}{name}."
        frame = frame.f_back
    return advice


def user_line() -> str:
    """The innermost place on the stack that is outside autotape and NumPy, as `file:line`."""
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_PACKAGE)
        or frame.f_globals.get("__name__", "").partition(".")[0] in ("numpy", "contextlib")
    ):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
