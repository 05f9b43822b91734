"""Sizes that vary from call to call, so that one program serves them all.

A `Size` is a formula in symbols. While code is traced or compiled, `Assumptions` give each symbol its present
value. Whatever asks a question of a Size gets the answer for those values, and the answer becomes a *guard*:
what was made serves only the values that give the same answers. Whatever needs the number itself ends the
attempt, and the next one has an integer in that symbol's place.
"""

from __future__ import annotations

import itertools
import math
import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import _GeneratorContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import numpy as np

from autotape.context import local
from autotape.errors import Line, TraceError, is_internal, is_users_call, user_line
from autotape.sizes import polynomials
from autotape.sizes.polynomials import Polynomial
from autotape.sizes.shapes import SymbolicSize

T = TypeVar("T")
Function = Callable[..., Any]
_PLAIN = (int, float, str, np.dtype)
_serials = itertools.count()
_made: weakref.WeakValueDictionary[object, Size] = weakref.WeakValueDictionary()


class NeedsNumber(BaseException):
    """It is no Exception, so that no handler takes it for a failure of the code that asked."""


class Values:
    """What Sizes come to, for these values of the symbols, which may be Sizes too. It keeps each result."""

    def __init__(self, symbols: Sequence[Any]) -> None:
        self.symbols, self._known = symbols, dict[int, tuple[Size, Any]]()
        self._are_numbers = Size not in map(type, symbols)

    def results(self) -> list[object]:
        return [value for _, value in self._known.values()]

    def __call__(self, item: Any) -> Any:
        """`item` with a value for each Size in it."""
        if type(item) is not Size:
            return item if type(item) is int else replaced(item, self)
        if (known := self._known.get(item.serial)) is None:
            given = list(map(self, item.arguments))
            if item.function is symbol:
                value = self.symbols[given[0]]
            elif self._are_numbers or item.function in (sum_of_products, operator.floordiv):
                value = item.function(*given)
            else:
                value = formula(item.function, *given)
            known = self._known[item.serial] = item, value
        return known[1]


class Guard(NamedTuple):
    size: Size
    value: Any
    line: Line | None  # if the user's code has asked


class Assumptions:
    """Those of one trace, or of one program."""

    is_only_trace = False  # as for an export: other sizes will get no trace of their own

    def __init__(self, symbols: Sequence[int]) -> None:
        self.values, self.serial = Values(symbols), next(_serials)
        # The same for most values, so that a program's code does not depend on which came first.
        self.typical = Values([max(4 ** (n.bit_length() // 2), 64) for n in symbols])
        self.guards: dict[int, Guard] = {}
        self.needed: dict[int, Line] = {}  # the symbols whose numbers were asked for, and where
        self.modes = frozenset[str]()
        self.results: dict[object, tuple[Any, ...]] = {}  # of arithmetic and comparisons, while it is in use

    def hold(self, values: Values) -> bool:
        # In the order in which they were made, since the earlier ones keep the later ones from raising.
        return all(values(guard.size) == guard.value for guard in self.guards.values())

    def unified(self, sizes: Sequence[Any]) -> list[Any]:
        """What each symbol stands for, with those taken out that a guard of equality settles."""
        found = list(sizes)
        for guard in self.guards.values():
            if guard.size.function is not (operator.eq if guard.value else operator.ne):
                continue
            first, second = Values(found)(guard.size.arguments)
            if not (_is_whole(first) and _is_whole(second) and is_size(gap := first - second)):
                continue
            for number in sorted(symbols_in(gap), reverse=True):
                own = symbol(number)
                rest = own - gap.terms.get((own.serial,), 0) * gap
                if not is_size(rest) or number not in symbols_in(rest):
                    found = Values([rest if i == number else symbol(i) for i in range(len(found))])(found)
                    break
        return found

    def guard(self, size: Size, by_user: bool = False) -> Any:
        value = self.values(size)
        if by_user or size.serial not in self.guards:
            self.guards[size.serial] = Guard(size, value, user_line() if by_user else None)
        return value


_ASSUMED: ContextVar[Assumptions | None] = local("autotape_assumptions", None)
assumed = _ASSUMED.get


@contextmanager
def assuming(assumptions: Assumptions | None) -> Iterator[None]:
    token = _ASSUMED.set(assumptions)
    try:
        yield
    finally:
        _ASSUMED.reset(token)
        if assumptions:
            assumptions.results.clear()


@contextmanager
def _mode(name: str) -> Iterator[None]:
    if (assumptions := assumed()) is None:
        yield
        return
    before = assumptions.modes
    assumptions.modes |= {name}
    try:
        yield
    finally:
        assumptions.modes = before


def estimating() -> _GeneratorContextManager[None]:
    """For choices that only speed depends on. A Size acts as a typical number, and nothing is guarded."""
    return _mode("estimating")


def in_general() -> _GeneratorContextManager[None]:
    """For code that may treat sizes as unequal though they are not. That they differ is then not guarded."""
    return _mode("general")


def formally() -> _GeneratorContextManager[None]:
    """The same, and sizes are equal only if their formulas are. Code that needs an equality raises."""
    return _mode("formal")


def estimate(item: T) -> T:
    """`item` with a typical number for each Size in it."""
    return item if (assumptions := assumed()) is None else assumptions.typical(item)


def _current() -> Assumptions:
    if (assumptions := assumed()) is None:
        raise TraceError(
            f"a size that varies between calls escaped from a compiled function, and was used at "
            f"{user_line()}. Return it from the function, or take int() of it there."
        )
    return assumptions


def _is_users() -> bool:
    """Whether the user's code has called the function that calls this."""
    return assumed() is not None and not is_internal(sys._getframe(2))


def _arithmetic(function: Function, exact: Callable[[Any, Any], Any] | None = None) -> tuple[Any, Any]:
    def computed(a: Any, b: Any) -> Any:
        if type(a) is not type(b) and not isinstance(b if type(a) is Size else a, int | float | np.generic):
            return _on_array(function, a, b)
        if (assumptions := assumed()) and "estimating" in assumptions.modes:
            return function(assumptions.typical(a), assumptions.typical(b))
        if isinstance(a, np.generic) or isinstance(b, np.generic):  # NumPy's result would keep their dtype
            return function(*as_numbers((a, b)))
        # These signs decide whether a power is an integer, a float or complex.
        if function is operator.pow and (
            b < 0 if _is_whole(a) and _is_whole(b) else not _is_whole(b) and a < 0
        ):
            return formula(function, 1.0 * a, b) if _is_whole(b) else function(*as_numbers((a, b)))
        return exact(a, b) if exact and _is_whole(a) and _is_whole(b) else formula(function, a, b)

    def reflected(a: Size, b: Any) -> Any:
        return computed(b, a)

    return _remembered(computed), _remembered(reflected)


def _remembered(function: Callable[..., Any]) -> Any:
    """A trace asks the same few things of its sizes over and over."""

    def method(a: Size, b: Any, *more: bool) -> Any:
        kind, assumptions = type(b), assumed()
        if assumptions is None or (kind is not int and kind is not Size):
            return function(a, b, *more)
        key = function, a.serial, b if kind is int else (b.serial,), assumptions.modes, more
        if (known := assumptions.results.get(key)) is None:
            known = assumptions.results[key] = function(a, b, *more), a, b
        return known[0]

    return method


def _on_array(function: Function, a: Any, b: Any) -> Any:
    """Tensors and generated code take a Size as it is. Arrays and sequences need its number."""
    needs_number = any(isinstance(x, np.ndarray | tuple | list | str | complex) for x in (a, b))
    return (
        function(*[x.number() if type(x) is Size else x for x in (a, b)]) if needs_number else NotImplemented
    )


def _comparison(function: Function) -> Any:
    @_remembered
    def compared(a: Size, b: Any, by_user: bool) -> Any:
        if b is a and a.is_whole:
            return function(0, 0)
        if not isinstance(b, int | float | Size | np.number):
            return _on_array(function, a, b) if isinstance(b, np.ndarray) else NotImplemented
        return _answer(function, a, b, by_user)

    return lambda a, b, depth=1: compared(a, b, is_users_call(sys._getframe(depth)))


def _answer(function: Function, a: Size, b: Any, by_user: bool) -> bool:
    assumptions = _current()
    if "estimating" in assumptions.modes:
        return bool(function(*assumptions.typical((a, b))))
    if a.is_whole and _is_whole(b) and type(difference := a - b) is int:
        return function(difference, 0)
    # Sizes 0 and 1 mean something of their own to all code.
    if not by_user and function in (operator.eq, operator.ne) and (type(b) is Size or b not in (0, 1)):
        first, second = assumptions.values((a, b))
        if "formal" in assumptions.modes or ("general" in assumptions.modes and first != second):
            return function is operator.ne
    return bool(assumptions.guard(formula(function, a, b), by_user))


def _sum(a: Any, b: Any, factor: int = 1) -> Any:
    return _from_terms(polynomials.added(_terms(a), _terms(b), factor), a, b)


def _product(a: Any, b: Any) -> Any:
    return _from_terms(polynomials.multiplied(_terms(a), _terms(b)), a, b)


def _quotient(a: Any, b: Any) -> Any:
    if b == 0:
        raise ZeroDivisionError("integer division or modulo by zero")
    whole, rest = (_from_terms(terms, a, b) for terms in polynomials.divided(_terms(a), _terms(b)))
    return whole if type(rest) is int and not rest else whole + formula(operator.floordiv, rest, b)


def _power(a: Any, b: Any) -> Any:
    return math.prod([a] * b) if type(b) is int and 0 <= b <= 8 else formula(operator.pow, a, b)


class Size(SymbolicSize):
    """`function(*arguments)`. Equal formulas are one object. What follows from sizes may be any number."""

    __slots__ = ("__weakref__", "arguments", "function", "is_whole", "serial", "terms", "unknowns")
    function: Function
    arguments: tuple[Any, ...]
    serial: int
    is_whole: bool  # it is a Python integer
    terms: Polynomial  # in the serials of the `unknowns`
    unknowns: dict[int, Size]

    __add__, __radd__ = _arithmetic(operator.add, _sum)
    __sub__, __rsub__ = _arithmetic(operator.sub, lambda a, b: _sum(a, b, -1))
    __mul__, __rmul__ = _arithmetic(operator.mul, _product)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, _quotient)
    __mod__, __rmod__ = _arithmetic(operator.mod, lambda a, b: a - a // b * b)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __pow__, __rpow__ = _arithmetic(operator.pow, _power)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift)
    __and__, __rand__ = _arithmetic(operator.and_)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __bool__(self) -> bool:
        return self.__ne__(0, 2)

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Size:
        return self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def number(self, *args: object, **kwargs: object) -> Any:
        if "estimating" in (assumptions := _current()).modes:
            return assumptions.typical(self)
        for number in symbols_in(self):
            assumptions.needed.setdefault(number, user_line())
        raise NeedsNumber

    __index__ = __int__ = __array__ = __round__ = __trunc__ = __floor__ = __ceil__ = number

    def __float__(self) -> float:  # type: ignore[override]
        return float(self.number())

    # Code of the user's that the front end has not rewritten could tell it from an integer in these ways.

    def __hash__(self) -> int:
        assumptions = assumed()
        # What a cache has from other assumptions was not guarded under these.
        return hash(self.number() if _is_users() else (self.serial, assumptions and assumptions.serial))

    def __repr__(self) -> str:
        return repr(self.number()) if _is_users() else _shown(self)

    def __format__(self, spec: str) -> str:
        return format(self.number(), spec) if spec or _is_users() else _shown(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.number()) if _is_users() else Size

    @property
    def example(self) -> Any:  # type: ignore[override]
        return _current().values(self)

    @property
    def upper_bound(self) -> Any:  # type: ignore[override]
        return self

    def apply(self, function: Callable[..., object], arguments: tuple[object, ...]) -> Any:
        return function(*arguments)

    def __deepcopy__(self, memo: object) -> Size:
        return self


def _size(
    key: object, function: Function, arguments: tuple[Any, ...], terms: Polynomial | None = None
) -> Size:
    size = object.__new__(Size)
    size.function, size.arguments, size.serial, size.is_whole = function, arguments, next(_serials), True
    size.terms, size.unknowns = terms or {(size.serial,): 1}, {}
    return _made.setdefault(key, size)


def symbol(number: int) -> Size:
    known = _made.get(number)
    return _size(number, symbol, (number,)) if known is None else known


def sum_of_products(*terms: tuple[int, ...]) -> int:
    return sum(map(math.prod, terms))


def _is_whole(number: object) -> bool:
    return number.is_whole if type(number) is Size else isinstance(number, int)


def _terms(number: Any) -> Polynomial:
    return number.terms if type(number) is Size else {(): int(number)} if number else {}


def _from_terms(terms: Polynomial, *sources: object) -> Any:
    """`sources` have the unknowns."""
    if not any(terms):
        return terms.get((), 0)
    if (known := _made.get(key := frozenset(terms.items()))) is not None:
        return known
    unknowns = {k: x for s in sources if type(s) is Size for k, x in (s.unknowns or {s.serial: s}).items()}
    (product, coefficient), *more = terms.items()
    if not more and len(product) == coefficient == 1:
        return unknowns[product[0]]
    arguments = tuple([(n, *map(unknowns.__getitem__, product)) for product, n in sorted(terms.items())])
    size = _size(key, sum_of_products, arguments, terms)
    size.unknowns = {serial: unknowns[serial] for product in terms for serial in product}
    return size


def formula(function: Function, *arguments: Any) -> Any:
    """`function(*arguments)`, to be computed for each call's sizes if a Size lies among the arguments."""
    if (assumptions := assumed()) is None or not has_sizes(arguments):
        return function(*arguments)
    if "estimating" in assumptions.modes:
        return function(*assumptions.typical(arguments))
    size = _made.get(key := (function, _key(arguments)))
    size = _size(key, function, arguments) if size is None else size
    size.is_whole = type(assumptions.values(size)) is int
    return size


def _key(item: object) -> object:
    if isinstance(item, tuple):
        return tuple(map(_key, item))
    return (Size, item.serial) if type(item) is Size else repr(item) if isinstance(item, _PLAIN) else id(item)


def replaced(item: Any, change: Callable[[Size], Any]) -> Any:
    """A shape, an index or the attributes of an op, with each Size changed."""
    kind = type(item)
    if kind is Size:
        return change(item)
    if kind is tuple or kind is list or (isinstance(item, tuple) and hasattr(kind, "_fields")):
        parts = [part if type(part) is int else replaced(part, change) for part in item]
        return parts if kind is list else tuple.__new__(kind, parts)
    if kind is slice:
        return slice(*replaced((item.start, item.stop, item.step), change))
    return {key: replaced(part, change) for key, part in item.items()} if kind is dict else item


def sizes_in(item: object) -> list[Size]:
    found: list[Size] = []
    replaced(item, found.append)
    return found


def has_sizes(item: object) -> bool:
    return type(item) is Size or (type(item) is not int and assumed() is not None and bool(sizes_in(item)))


def as_numbers(item: T) -> T:
    """For code that cannot take a Size."""
    return replaced(item, Size.number) if has_sizes(item) else item


def is_size(item: object) -> bool:
    """Annotations call a Size an int, since it serves as one."""
    return type(item) is Size


def is_within(size: int, limit: int) -> bool:
    """Whether it is known, and no larger. Code for small sizes needs their numbers."""
    return not is_size(size) and size <= limit


def exceeds(size: int, limit: int) -> bool:
    """For a limit that a Size may pass severalfold, so that few values need a program of their own."""
    return (estimate(size) > limit or size > 4 * limit) if is_size(size) else size > limit


def symbols_in(size: Size) -> set[int]:
    if size.function is symbol:
        return {size.arguments[0]}
    return {number for part in sizes_in(size.arguments) for number in symbols_in(part)}


def _shown(size: Size) -> str:
    if size.function is symbol:
        return f"size{size.arguments[0]}"
    if size.function is sum_of_products:
        return "+".join(
            "*".join(map(repr, term[term[0] == 1 and len(term) > 1 :])) for term in size.arguments
        )
    return f"{size.function.__qualname__}{size.arguments!r}"


def in_attempts(symbols: Sequence[int], make: Callable[[list[Any]], T]) -> tuple[T, Assumptions] | None:
    """`make(sizes)` with a Size for each symbol that can stay one, and else its number.

    None if there is none. A failure may be the fault of the Sizes, and numbers will show it again if not.
    """
    known: set[int] = set()
    while len(known) < len(symbols):
        assumptions = Assumptions(symbols)
        for number in known:
            assumptions.guard(symbol(number))
        with assuming(assumptions), suppress(NeedsNumber, Exception):
            made = make([n if i in known else symbol(i) for i, n in enumerate(symbols)])
            if not assumptions.needed:
                return made, assumptions
        if not assumptions.needed.keys() - known:
            break
        known |= assumptions.needed.keys()
    return None
