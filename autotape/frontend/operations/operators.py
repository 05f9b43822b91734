"""Python's operators, on any objects."""

import copy
import operator
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.core.convert import is_array_like, peek
from autotape.core.identity_list import IdentityList
from autotape.core.tensor import Tensor, WeakTensor
from autotape.core.variable import Variable
from autotape.core.views import overwrite
from autotape.frontend.effects.templates import Later
from autotape.frontend.operations.containers import (
    ANY_CONTAINER,
    append,
    items_of,
    open_for_change,
    stored_items,
)
from autotape.frontend.operations.items import refuse_change
from autotape.frontend.operations.iteration import iterate, truth
from autotape.frontend.operations.lending import as_key, lend
from autotape.frontend.operations.masks import Masked
from autotape.frontend.operations.methods import special
from autotape.frontend.operations.numbers import fitted, is_python_number, on_numbers, widened_as_in_numba
from autotape.frontend.operations.ragged import Ragged
from autotape.frontend.operations.stand_ins import ArrayStandIn
from autotape.frontend.operations.text import make_text, shown
from autotape.frontend.state.buffers import for_writing, outside_root, resolved
from autotape.frontend.state.kinds import (
    SIMPLE,
    UNSET,
    Maybe,
    as_traced_number,
    inherits,
    is_live,
    is_traced,
    load,
    refuse,
)
from autotape.frontend.state.offsets import note_offset
from autotape.frontend.state.places import AttributePlace, ItemPlace, WholePlace
from autotape.frontend.state.session import Session
from autotape.frontend.state.stores import is_outside, read
from autotape.ops.numpy.logic import logical_not
from autotape.ops.numpy.sparse.arrays import as_sparse, sparse_product
from autotape.ops.numpy.sparse.entries import is_sparse
from autotape.sizes.symbolic import Size, as_numbers, has_sizes

# By the name of the node in a syntax tree: the method, and its reflection.
_ARITHMETIC = {
    "Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv", "Mod": "mod",
    "Pow": "pow", "MatMult": "matmul", "LShift": "lshift", "RShift": "rshift", "BitAnd": "and", "BitOr": "or",
    "BitXor": "xor",
}  # fmt: skip
_METHODS = {node: (name, f"r{name}") for node, name in _ARITHMETIC.items()}
_METHODS |= {"Eq": ("eq", "eq"), "NotEq": ("ne", "ne"), "Lt": ("lt", "gt"), "LtE": ("le", "ge")}
_METHODS |= {"Gt": ("gt", "lt"), "GtE": ("ge", "le")}
COMPARISONS = frozenset(["Eq", "NotEq", "Lt", "LtE", "Gt", "GtE"])
FUNCTION_OF: dict[str, Callable[[Any, Any], Any]] = {
    node: getattr(operator, f"__{names[0]}__") for node, names in _METHODS.items()
}
IN_PLACE_OF = {
    node: getattr(operator, f"__i{names[0]}__") for node, names in _METHODS.items() if node not in COMPARISONS
}
FUNCTION_OF |= {
    "Is": operator.is_,
    "IsNot": operator.is_not,
    "In": lambda a, b: a in b,
    "NotIn": lambda a, b: a not in b,
}
_UFUNCS = {
    "Add": np.add, "Sub": np.subtract, "Mult": np.multiply, "Div": np.divide, "FloorDiv": np.floor_divide,
    "Mod": np.remainder, "Pow": np.power, "MatMult": np.matmul, "LShift": np.left_shift,
    "RShift": np.right_shift, "BitAnd": np.bitwise_and, "BitOr": np.bitwise_or, "BitXor": np.bitwise_xor,
    "Eq": np.equal, "NotEq": np.not_equal, "Lt": np.less, "LtE": np.less_equal, "Gt": np.greater,
    "GtE": np.greater_equal,
}  # fmt: skip
_UNARY = {"USub": "neg", "UAdd": "pos", "Invert": "invert", "abs": "abs"}


def _formatted(text: str, values: Any) -> str:
    return text % values  # a recorded tensor looks for this very operation


def apply_binary(session: Session, name: str, a: Any, b: Any) -> Any:
    function = FUNCTION_OF[name]
    if name in ("Is", "IsNot"):
        return _is_same(session, a, b) is (name == "Is")
    if name in ("In", "NotIn"):
        found = _contains(session, b, a)
        return found if name == "In" else negated(found)
    if (result := _by_users_methods(session, name, a, b)) is not NotImplemented:
        return result
    if isinstance(a, str | Later) and name in ("Add", "Mod"):
        return make_text(
            session,
            _formatted if name == "Mod" else function,
            a,
            shown(session, b) if name == "Mod" and not isinstance(b, ANY_CONTAINER) else b,
        )
    if name == "Mult" and (
        pair := next(((x, n) for x, n in ((a, b), (b, a)) if isinstance(x, list | tuple | str)), None)
    ):
        sequence, count = pair
        if isinstance(count, int | np.integer | Size) or (
            isinstance(count, Tensor) and not count.ndim and count.dtype.kind in "iu"
        ):
            return session.fresh(_shallow(session, sequence) * operator.index(count))
    if isinstance(a, ANY_CONTAINER) and isinstance(b, ANY_CONTAINER) and name not in COMPARISONS:
        return session.fresh(function(_shallow(session, a), _shallow(session, b)))
    if name in ("Eq", "NotEq") and all(inherits(x, "__eq__") or type(x) in SIMPLE for x in (a, b)):
        return function(as_key(session, a), as_key(session, b))
    (a, b), loan = lend(session, (a, b), stacks=True)
    if loan.sizes and any(isinstance(x, Tensor | np.ndarray | np.generic | ArrayStandIn) for x in (a, b)):
        a, b = (as_traced_number(x) if type(x) is Size else x for x in (a, b))
    if (is_sparse(a) and isinstance(b, Tensor)) or (isinstance(a, Tensor) and is_sparse(b)):
        return _with_sparse(name, a, b)
    a, b = widened_as_in_numba(a, b) if session.in_numba else (a, b)
    if name != "Div":
        a, b = fitted(session, (a, b), name in COMPARISONS)
    if isinstance(b, ArrayStandIn) and not isinstance(a, ArrayStandIn):
        return b.__array_ufunc__(_UFUNCS[name], "__call__", a, b)  # or a tensor would be asked first
    is_numeric = is_python_number(a) and is_python_number(b) and WeakTensor in (type(a), type(b))
    result = on_numbers(session, name, function, a, b) if is_numeric else function(a, b)
    if name in ("Add", "Sub", "Mult") and isinstance(result, Tensor) and not result.shape:
        note_offset(session, name, a, b, result)
    return session.fresh(result)


def _with_sparse(name: str, a: Any, b: Any) -> Any:
    """SciPy's operators would take the tensor's values."""
    if name == "MatMult":
        return sparse_product(a, b)
    if is_sparse(a):
        return FUNCTION_OF[name](as_sparse(a), b)
    return getattr(as_sparse(b), f"__{_METHODS[name][1]}__")(a)


def _by_users_methods(session: Session, name: str, a: Any, b: Any) -> Any:
    own, reflected = (f"__{each}__" for each in _METHODS[name])
    first, second = special(session, a, own), special(session, b, reflected)
    if (
        name == "NotEq"
        and not (first or second)
        and (special(session, a, "__eq__") or special(session, b, "__eq__"))
    ):
        return negated(truth(session, apply_binary(session, "Eq", a, b)))
    defers = getattr(b, "__array_ufunc__", True) is None or not isinstance(
        a, np.ndarray | np.generic | Tensor
    )
    attempts = [(first, b), (second if defers else None, a)]
    for method, other in attempts[::-1] if type(a) is not type(b) and isinstance(b, type(a)) else attempts:
        if method and (result := method(other)) is not NotImplemented:
            return result
    return NotImplemented


def _shallow(session: Session, container: Any) -> Any:
    """A container of the same kind, whose items have been guarded."""
    if isinstance(container, str):
        return container
    items = stored_items(session, container) if type(container) is list else items_of(session, container)
    if isinstance(container, list | tuple):
        kind = IdentityList if type(container) is IdentityList else list
        return tuple(items) if isinstance(container, tuple) else kind(map(load, items))
    made = copy.copy(container)
    WholePlace(made).set(items)
    return made


def _is_same(session: Session, a: Any, b: Any) -> bool:
    if a is None or b is None or a is b:
        return a is b
    if {type(a), type(b)} <= {int, Size} and has_sizes((a, b)):
        return operator.is_(*as_numbers((a, b)))
    if any(type(x) is WeakTensor and type(y) is bool for x, y in ((a, b), (b, a))):
        return peek(a if type(a) is WeakTensor else b, "`is`").item() is (b if type(a) is WeakTensor else a)
    if all(isinstance(x, Tensor | np.ndarray) and not isinstance(x, Variable) for x in (a, b)):
        if id(b) in session.partners.get(id(a), (None, ()))[1]:
            refuse("asks whether two arrays are one object, which depends on traced values")
        known = [
            session.borrowed.get(id(x)) or (session.reads and session.reads.objects.get(id(x)))
            for x in (a, b)
        ]
        if session.reads and known[0] and known[1]:
            first, second = (each.value if each.original is None else each.original for each in known)  # type: ignore[union-attr]
            session.reads.guards.require(
                f"({{0}} is {known[1].source.code}) is {first is second}", known[0].source
            )
            return first is second
        return resolved(session, a) is resolved(session, b)
    if session.reads and type(a) is type(b):
        session.reads.pin(a)
        session.reads.pin(b)
    return False


def _contains(session: Session, container: Any, item: Any) -> Any:
    if method := special(session, container, "__contains__"):
        return truth(session, method(item))
    if isinstance(container, dict):
        value = read(session, ItemPlace(container, as_key(session, item)))
        return value.is_set if type(value) is Maybe else load(value) is not UNSET
    if type(container) is range and is_traced(item) and item.dtype.kind == "i" and container.step > 0:
        return (
            (item >= container.start)
            & (item < container.stop)
            & ((item - container.start) % container.step == 0)
        )
    if isinstance(container, np.ndarray | Tensor):
        return truth(session, np.any(apply_binary(session, "Eq", container, item)))
    if isinstance(container, str | range) or (is_outside(session, container) and is_array_like(container)):
        return as_key(session, item) in lend(session, container)[0]
    if hasattr(type(container), "__contains__") and not hasattr(type(container), "__iter__"):
        return as_key(session, item) in lend(session, container)[0]
    if type(container) is IdentityList:
        return as_key(session, item) in IdentityList(iterate(session, container))
    found = False
    for other in iterate(session, container):
        if other is item or (test := truth(session, apply_binary(session, "Eq", other, item))) is True:
            return True
        found = found if test is False else found | test
    return found


def negated(test: Any) -> Any:
    return WeakTensor.of(logical_not(test)) if isinstance(test, Tensor) else not test


def apply_unary(session: Session, name: str, value: Any) -> Any:
    method_name = f"__{_UNARY[name]}__"
    if method := special(session, value, method_name):
        return method()
    return session.fresh(getattr(operator, method_name)(lend(session, value)[0]))


def apply_in_place(session: Session, name: str, a: Any, b: Any) -> Any:
    if (method := special(session, a, f"__i{_METHODS[name][0]}__")) and (
        result := method(b)
    ) is not NotImplemented:
        return result
    if isinstance(a, list | deque) and name == "Add":
        for item in list(iterate(session, b)):
            append(session, a, item)
        return a
    if isinstance(a, list | deque | set | dict):
        open_for_change(session, a)
        return IN_PLACE_OF[name](
            a, _shallow(session, b) if isinstance(b, ANY_CONTAINER) else operator.index(b)
        )
    if is_sparse(a) and a.format not in ("lil", "dok"):  # as in SciPy, only a number scales it in place
        if name not in ("Mult", "Div") or np.ndim(b):
            return apply_binary(session, name, a, b)
        _write(session, name, load(read(session, AttributePlace(a, "data"))), b)
        return a
    if type(a) is Ragged:
        a.update(FUNCTION_OF[name], lend(session, b, takes_tensors=True, stacks=True)[0])
        return a
    if type(a) is Masked:
        _write(session, name, a.rows, a.rows_for(lend(session, b, takes_tensors=True)[0]))
        return a
    if type(a) is np.ndarray or (isinstance(a, Tensor) and not session.is_scalar(a)):
        _write(session, name, a, b)
        return a
    if isinstance(a, Tensor | Later) or not hasattr(type(a), f"__i{_METHODS[name][0]}__"):
        return apply_binary(session, name, a, b)
    b, loan = lend(session, b)
    refuse_change(session, a, loan)
    return IN_PLACE_OF[name](a, b)


def _write(session: Session, name: str, target: Any, value: Any) -> None:
    is_tensor = type(resolved(session, target)) is not np.ndarray or outside_root(session, target) is not None
    value, loan = lend(session, value, takes_tensors=is_tensor and session.reads is not None, stacks=True)
    if type(target) is np.ndarray:
        target = for_writing(session, target, bool(loan.sizes) or any(map(is_live, loan.tensors)))
    if type(target) is np.ndarray:
        IN_PLACE_OF[name](target, value)
        return
    session.refuse_foreign_write(target)
    fitted(session, (target, value))
    if (result := IN_PLACE_OF[name](target, value)) is not target:  # it has no axes
        overwrite(target, result)
