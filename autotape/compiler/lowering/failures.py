"""What a failed check leaves in a program's error record: a kind, and two numbers."""

import zlib

import numpy as np

from autotape.kernels.library import small_linalg
from autotape.kernels.library.gathers import index_error
from autotape.kernels.library.rows import label_error

BAD_INDEX, BAD_LABEL, NOT_MET, NO_MEMORY = 1, 2, -1, -2
# The kinds of expression that check their argument.
CHECKING = ("index", "label", "require")
_requirements: dict[int, tuple[type[Exception], str]] = {}


def requirement_number(error: type[Exception], message: str) -> int:
    """It is the same in every process, since it becomes part of cached code."""
    number = zlib.crc32(f"{error.__qualname__} {message}".encode())
    _requirements[number] = error, message
    return number


def error_for(kind: int, value: int, limit: int) -> Exception:
    if kind == NOT_MET:
        error, message = _requirements[value]
        return error(message)
    if kind == NO_MEMORY:
        return MemoryError(
            f"the gradient of a loop could not get {value:,} bytes for the values that it keeps"
        )
    if kind in small_linalg.MESSAGES:
        return np.linalg.LinAlgError(small_linalg.MESSAGES[kind])
    return (index_error if kind == BAD_INDEX else label_error)(value, limit)
