"""The kinds of Python value, and the stand-ins for values that a trace cannot have."""

from __future__ import annotations

import enum
import pathlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from types import EllipsisType, NoneType, SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from autotape.core.convert import PYTHON_NUMBERS, operand
from autotape.core.dispatch import active
from autotape.core.identity_list import IdentityList
from autotape.core.tensor import Placeholder, Shape, Tensor, WeakTensor
from autotape.core.tree import Record
from autotape.core.variable import Stateful, Variable
from autotape.errors import AutotapeError, NotCompilableError, user_line
from autotape.introspection.libraries import is_users
from autotape.ops.numpy.checks import require
from autotape.ops.numpy.sparse.pattern import Pattern
from autotape.sizes.shapes import SymbolicSize
from autotape.sizes.symbolic import Size

_ATOMS = (NoneType, EllipsisType, bool, int, float, complex, str, bytes, range, Fraction, Decimal)
_ATOM_BASES = (
    np.generic,
    np.dtype,
    enum.Enum,
    pathlib.PurePath,
    frozenset,
    SymbolicSize,
    Pattern,
    int,
    float,
    str,
)
SIMPLE = frozenset([*_ATOMS, np.float64, np.float32, np.int64, np.bool])
CONTAINERS = frozenset([list, dict, set, deque, OrderedDict, defaultdict, Counter])


class _Unset(enum.Enum):
    UNSET = 0


UNSET = _Unset.UNSET  # in a place that holds nothing


class Failed(AutotapeError):
    """Compiled code met a case that it leaves to Python, such as a `raise`. The call then runs uncompiled."""


class Misfit(Failed):
    """A call needs what Python does with a number that was traced.

    A trace that knows the number can serve it.
    """


def refuse(what: str) -> NoReturn:
    raise NotCompilableError(f"the code at {user_line()} {what}.")


def expect(condition: Tensor | bool, otherwise: str, error: type[Failed] = Failed) -> None:
    """Compiled code fails unless the condition holds."""
    if isinstance(condition, Tensor) or not condition:
        require(condition, message=f"the code at {user_line()} {otherwise}.", error=error)


class Unknown(Placeholder):
    """What a place holds if that depends on traced values, and no tensor can stand for it.

    Using it is an error.
    """

    def __init__(self, what: str) -> None:
        self.what = f"uses {what}"

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        refuse(self.what)


class Maybe(NamedTuple):
    """What a place holds if only some paths have assigned it."""

    value: Any
    is_set: Tensor


def load(value: Any) -> Any:
    """The value of a variable, or of any other place, for use."""
    if type(value) is Maybe:
        expect(value.is_set, "uses a name or an item that only another path assigns")
        return value.value
    if type(value) is Unknown:
        refuse(value.what)
    return value


def is_atom(value: object) -> bool:
    """Whether it cannot change, and holds nothing that can."""
    kind = type(value)
    if kind is slice:
        return is_atom((value.start, value.stop, value.step))  # type: ignore[attr-defined]
    if kind is np.void:  # a row of a structured array
        return False
    return kind in _ATOMS or isinstance(value, _ATOM_BASES) or (kind is tuple and all(map(is_atom, value)))  # type: ignore[call-overload]


def same_atoms(a: Any, b: Any) -> bool:
    """Unlike ==, it tells 1 from 1.0 and 0.0 from -0.0, and takes NaN for itself."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(same_atoms, a, b))
    return (
        repr(a) == repr(b)
        if isinstance(a, float | complex | np.inexact | frozenset)
        else is_atom(a) and bool(a == b)
    )


def is_number(value: object) -> bool:
    return type(value) in PYTHON_NUMBERS or (isinstance(value, np.generic) and value.dtype.kind in "biufc")


def as_traced_number(size: Size) -> WeakTensor:
    return WeakTensor.of(operand(size))


def is_numeric_array(value: object) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biufc" and value.dtype.isnative


def is_traced(value: object) -> bool:
    """Whether it is a tensor whose values Python cannot see."""
    if not isinstance(value, Tensor):
        return False
    return type(value._data) is not np.ndarray or (
        (value._view is not None or isinstance(value, Variable))
        and type(operand(value)._data) is not np.ndarray
    )


def is_live(value: object) -> bool:
    """Whether it is a tensor for which a plain array cannot stand: a traced, batched or recorded one."""
    if not isinstance(value, Tensor):
        return False
    tensor = operand(value)
    return type(tensor._data) is not np.ndarray or any(
        record.is_recording(tensor) for record in active().records
    )


def is_record(value: object) -> bool:
    """Whether it is an object whose state lies in its attributes: one of the user's, or a `Record`."""
    kind = type(value)
    if kind is SimpleNamespace or isinstance(value, Record):
        return True
    return is_users(kind) and not isinstance(
        value, (type, Stateful, Tensor, np.ndarray, tuple, BaseException, *CONTAINERS, *_ATOM_BASES)
    )


def attributes_of(value: object) -> dict[str, Any]:
    """Those of the instance, in slots too."""
    state: Any = object.__getstate__(value)
    return {**(state[0] or {}), **state[1]} if type(state) is tuple else dict(state or {})


def with_attributes(kind: type, attributes: Iterable[tuple[str, Any]]) -> Any:
    made: Any = SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
    for name, value in attributes:
        object.__setattr__(made, name, value)
    return made


def like_tuple(kind: Any, items: Iterable[Any]) -> Any:
    """A list, a tuple or a named tuple."""
    return tuple.__new__(kind, items) if issubclass(kind, tuple) else kind(items)


def is_sequence(value: object) -> bool:
    return type(value) in (list, tuple, IdentityList) or (
        isinstance(value, tuple) and hasattr(value, "_fields") and type(value) is not Maybe
    )


def inherits(value: object, name: str) -> bool:
    """Whether its class leaves this method as `object` has it."""
    return getattr(type(value), name) is getattr(object, name)
