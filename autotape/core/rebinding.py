"""Finds the line at which the user's code gave a Variable's or a watched tensor's name to a new tensor."""

import dis
import itertools
import traceback
from collections import defaultdict
from types import FrameType

from autotape.core.tensor import Tensor
from autotape.errors import Line, user_frame

_MOST_FRAMES = 3


def rebinding(tensor: Tensor) -> str:
    """A sentence on that line, or nothing."""
    for frame, _ in itertools.islice(traceback.walk_stack(user_frame()), _MOST_FRAMES):
        for name in [name for name, value in frame.f_locals.items() if value is tensor]:
            if number := _line_in(frame, name):
                line = Line(frame.f_code.co_filename, number)
                return f" The name `{name}` is rebound to a new tensor at {line.quoted()}."
    return ""


def _line_in(frame: FrameType, name: str) -> int | None:
    stored, loaded = defaultdict[int, set[str]](set), defaultdict[int, set[str]](set)
    for step in dis.get_instructions(frame.f_code):
        if step.positions and (number := step.positions.lineno) and "CONST" not in step.opname:
            names = step.argval if type(step.argval) is tuple else [step.argval]
            count = 0 if step.opname == "STORE_ATTR" else step.opname.count("STORE")
            stored[number].update(names[:count])
            loaded[number].update(filter(lambda item: type(item) is str, names[count:]))
    stores = sorted(number for number in stored if name in stored[number])
    made = [n for n in stores if "Variable" in loaded[n]] + [
        n for n in loaded if {"watch", name} <= loaded[n]
    ]
    if made := [number for number in made if number <= frame.f_lineno]:
        return next((number for number in stores if number > max(made)), None)
    # An update that follows the gradient has run if this is a later turn of a loop.
    return next((n for n in stores if n >= frame.f_lineno and name in loaded[n]), None)
