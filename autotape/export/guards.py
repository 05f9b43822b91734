"""The questions that a trace has asked of its sizes, and the checks that the model needs for them.

The graph is right for the sizes that give the same answers. So each question becomes a check, unless its
answer is certain, or is known to choose between two forms that give the same values.
"""

import math
import operator
import os
import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

from autotape.control import composite
from autotape.core import views
from autotape.core.convert import fits_a_word
from autotape.errors import Line, UnsupportedError, is_internal, user_line
from autotape.export.builder import BOOL
from autotape.export.scope import Scope
from autotape.export.sizes import NoOperator
from autotape.kernels.library.reductions import accumulator
from autotape.nn import upsampling
from autotape.ops.numpy import indexing, shapes, statistics
from autotape.sizes import symbolic
from autotape.sizes.symbolic import Assumptions, Size, Values, sum_of_products, symbol, symbols_in

Bounds = tuple[float, float]
# What these ask decides only on speed, on rounding, or between a view and a copy where no write shows it.
# `Sizes` has checks of its own for large numbers.
_INDIFFERENT = {f.__code__ for f in (symbolic.exceeds, accumulator, views._of_layout, fits_a_word)}
_EQUALITIES = operator.eq, operator.ne


class Question(NamedTuple):
    size: Size
    answer: Any
    line: Line
    by_user: bool
    inside: object  # the source of the composite that has asked, if one has

    @property
    def is_equality(self) -> bool:
        return self.size.function in _EQUALITIES and self.answer == (self.size.function is operator.eq)

    @property
    def is_inequality(self) -> bool:
        return self.size.function in _EQUALITIES and not self.is_equality

    def holds(self, values: Values) -> bool:
        try:
            return bool(values(self.size) == self.answer)
        except (ArithmeticError, ValueError):
            return False

    def fixes(self) -> bool:
        """Whether one value alone of one symbol gives this answer."""
        if self.size.function is symbol:
            return True
        if not self.is_equality or len(symbols_in(self.size)) > 1:
            return False
        difference = self.size.arguments[0] - self.size.arguments[1]
        return all(x.function is symbol for x in (difference.unknowns or {0: difference}).values())


class Questions(Assumptions):
    """Keeps those whose answers matter to the values."""

    def __init__(self, symbols: Sequence[int]) -> None:
        super().__init__(symbols)
        self.is_only_trace = bool(symbols)
        self.asked: dict[tuple[int, int], Question] = {}

    def guard(self, size: Size, by_user: bool = False) -> Any:
        answer, frames = self.values(size), list(_library_frames())
        inside = next((x.f_locals["f"] for x in frames if x.f_code is composite._traced.__code__), None)
        question = Question(size, answer, user_line(), by_user, inside)
        if by_user or self._matters(question, frames):
            if size.function is operator.le and any(x.f_code is indexing._resolved.__code__ for x in frames):
                question = _allowing_empty(question)
            key = question.size.serial, id(inside)
            if by_user or key not in self.asked:
                self.asked[key] = question
        return answer

    def _matters(self, question: Question, frames: Sequence[FrameType]) -> bool:
        if any(frame.f_code in _INDIFFERENT for frame in frames):
            return False
        if not question.is_inequality or any(map(_is_particular, frames)):
            return True
        # That two sizes differ leads to code that also serves equal ones, unless they are empty.
        a, b = question.size.arguments
        if any(type(x) is not Size and x == 0 for x in (a, b)):
            return True
        far = Values([2**24 * (i + 2) for i in range(len(self.values.symbols))])
        return bool(abs(far(a) - far(b)) < 2**8)  # as a remainder stays

    def kept(self, mapped: Sequence[object] = ()) -> list[Question]:
        replaced = set(map(id, mapped))
        return [x for x in self.asked.values() if id(x.inside) not in replaced]


def _is_particular(frame: FrameType) -> bool:
    """Whether this code gives other values where two sizes happen to be equal."""
    if frame.f_code is shapes._squeezed.__code__:
        return frame.f_locals["axis"] is None
    return frame.f_code in (upsampling._step.__code__, statistics.cov.__code__)


def _library_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame and is_internal(frame):
        yield frame
        frame = frame.f_back


def _allowing_empty(question: Question) -> Question:
    """A slice that was found to hold something is also right where it shrinks to just nothing."""
    if question.answer:
        return question
    return question._replace(size=symbolic.formula(operator.lt, *question.size.arguments))


def add_checks(b: Scope, questions: Sequence[Question], names: Sequence[str]) -> None:
    not_empty: set[int] = set()
    by_message: dict[str, list[Any]] = {}
    for question in {x.size.serial: x for x in questions}.values():
        if _is_certain(question, 0):
            continue
        if _is_certain(question, 1):
            not_empty |= symbols_in(question.size)
            continue
        axes = " and ".join(repr(names[i]) for i in sorted(symbols_in(question.size)))
        try:
            found = b.sizes(question.size)
        except NoOperator as error:
            raise UnsupportedError(
                f"the code at {question.line.quoted()} depends on the axis {axes} through {error}, which "
                "cannot be exported. Leave the axis out of dynamic_axes."
            ) from None
        if found.dtype != BOOL:
            found = b("Equal", found, question.answer)
        elif not question.answer:
            found = b("Not", found)
        message = f"the size of {axes} does not suit what was exported for {place(question.line)}"
        by_message.setdefault(message, []).append(found)
    for number in sorted(not_empty):
        b.require(b("Greater", b.sizes(symbol(number)), 0), f"the axis {names[number]!r} must not be empty")
    for message, (valid, *more) in by_message.items():
        for other in more:
            valid = b("And", valid, other)
        b.require(valid, message)


def place(line: Line) -> str:
    """Without its folders, which do not belong in a file that is handed on."""
    return f"{os.path.basename(line.file)}:{line.number}"


def _is_certain(question: Question, least: int) -> bool:
    """Whether all values of the symbols, from `least` up, give the same answer."""
    function, arguments = question.size.function, question.size.arguments
    if function not in (*_EQUALITIES, operator.lt, operator.le, operator.gt, operator.ge):
        return False
    low, high = _bounds(arguments[0] - arguments[1], least)
    return all(function(x, 0) == question.answer for x in (low, high, min(max(0, low), high)))


def _bounds(size: Any, least: int) -> Bounds:
    if type(size) is not Size:
        return size, size
    if size.function is symbol:
        return least, math.inf
    if size.function is sum_of_products:
        terms = [_product([_bounds(x, least) for x in term]) for term in size.arguments]
        return sum(low for low, _ in terms), sum(high for _, high in terms)
    if size.function is operator.floordiv and type(divisor := size.arguments[1]) is int and divisor > 0:
        low, high = (x if math.isinf(x) else x // divisor for x in _bounds(size.arguments[0], least))
        return low, high
    return -math.inf, math.inf


def _product(factors: Sequence[Bounds]) -> Bounds:
    bounds: Bounds = 1, 1
    for factor in factors:
        ends = [a * b if a and b else 0 for a in bounds for b in factor]
        bounds = min(ends), max(ends)
    return bounds
