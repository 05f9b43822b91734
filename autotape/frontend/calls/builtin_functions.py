"""Python's built-in functions. Each takes the session first."""

import copy
import dataclasses
import functools
import itertools
import math
import operator
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from autotape.core.convert import number_like
from autotape.core.dispatch import active
from autotape.core.tensor import Tensor, WeakTensor
from autotape.core.variable import Stateful, Variable
from autotape.frontend.calls.math_functions import to_integer
from autotape.frontend.effects.templates import Later
from autotape.frontend.flow.branches import branch
from autotape.frontend.flow.loops import Indexed
from autotape.frontend.operations.attributes import get_attribute, look_up, set_attribute
from autotape.frontend.operations.containers import ANY_CONTAINER, as_array, item_at, items_of, stored_items
from autotape.frontend.operations.items import get_item, set_item
from autotape.frontend.operations.iteration import counted, iterate, length_of, truth
from autotape.frontend.operations.iterators import Watched
from autotape.frontend.operations.lending import as_key, lend
from autotape.frontend.operations.methods import special
from autotape.frontend.operations.numbers import is_python_number, require_of_call
from autotape.frontend.operations.operators import (
    FUNCTION_OF,
    IN_PLACE_OF,
    apply_binary,
    apply_in_place,
    apply_unary,
    negated,
)
from autotape.frontend.operations.stand_ins import ArrayStandIn
from autotape.frontend.operations.text import format_field, make_text, shown
from autotape.frontend.state.kinds import (
    SIMPLE,
    UNSET,
    as_traced_number,
    attributes_of,
    is_live,
    is_record,
    is_traced,
    like_tuple,
    load,
    refuse,
    with_attributes,
)
from autotape.frontend.state.offsets import combined, offset_of
from autotape.frontend.state.places import WholePlace
from autotape.frontend.state.provenance import is_tensor_in_python
from autotape.frontend.state.session import Session
from autotape.ops.numpy.elementwise import where
from autotape.sizes.symbolic import Size, as_numbers, formula, has_sizes

Builtin = Callable[..., Any]
BUILTINS: dict[Any, Builtin] = {
    len: length_of,
    bool: lambda session, value=False: truth(session, value),
    abs: lambda session, value: apply_unary(session, "abs", value),
    vars: lambda session, value: get_attribute(session, value, "__dict__"),
    setattr: set_attribute,
    delattr: lambda session, owner, name: set_attribute(session, owner, name, UNSET),
    callable: lambda session, value: callable(value),
    hash: lambda session, value: hash(as_key(session, value)),
    operator.getitem: get_item,
    operator.setitem: set_item,
    operator.not_: lambda session, value: negated(truth(session, value)),
    operator.neg: lambda session, value: apply_unary(session, "USub", value),
}
for _name, _function in FUNCTION_OF.items():
    BUILTINS[_function] = functools.partial(
        lambda name, session, a, b: apply_binary(session, name, a, b), _name
    )
for _name, _function in IN_PLACE_OF.items():
    BUILTINS[_function] = functools.partial(
        lambda name, session, a, b: apply_in_place(session, name, a, b), _name
    )


def _replaces(*functions: Any) -> Callable[[Builtin], Builtin]:
    def register(own: Builtin) -> Builtin:
        for function in functions:
            BUILTINS[function] = functools.partial(own, function) if len(functions) > 1 else own
        return own

    return register


# Types and attributes


def _types_of(session: Session, value: Any) -> list[type]:
    """Those that uncompiled code could find. Under a tape, an array is a tensor too."""
    if type(value) in (WeakTensor, Size):
        return [type(number_like(value))]
    if isinstance(value, ArrayStandIn | Later | Indexed):
        return [{Later: str, Indexed: range}.get(type(value), np.ndarray)]
    if type(value) is not Tensor or is_tensor_in_python(session, value):
        return [type(value)]
    original = session.borrowed[id(value)].original if id(value) in session.borrowed else None
    plain = np.ndarray if value.ndim or type(original) is np.ndarray else value.dtype.type
    return [plain, *[Tensor] * any(record.is_recording(value) for record in active().records)]


@_replaces(isinstance)
def _is_instance(session: Session, value: Any, kinds: Any) -> bool:
    found = _types_of(session, value)
    return (
        isinstance(value, kinds) if found == [type(value)] else any(issubclass(kind, kinds) for kind in found)
    )


@_replaces(type)
def _type(session: Session, value: Any, *more: Any) -> Any:
    return type(value, *more) if more else _types_of(session, value)[0]


@_replaces(getattr)
def _get_attribute(session: Session, owner: Any, name: str, default: Any = UNSET) -> Any:
    try:
        if (
            default is not UNSET
            and type(owner) in (Tensor, WeakTensor)
            and not hasattr(_types_of(session, owner)[0], name)
        ):
            return default
        return get_attribute(session, owner, name)
    except AttributeError:
        if default is UNSET or (
            type(owner) in (Tensor, WeakTensor) and hasattr(_types_of(session, owner)[0], name)
        ):
            raise
        return default


@_replaces(hasattr)
def _has_attribute(session: Session, owner: Any, name: str) -> bool:
    if type(owner) in (Tensor, WeakTensor, Size):
        return hasattr(_types_of(session, owner)[0], name)
    return _get_attribute(session, owner, name, absent := object()) is not absent


@_replaces(id)
def _identity(session: Session, value: Any) -> int:
    if session.reads and (known := session.borrowed.get(id(value))):
        session.reads.guards.require(f"id({{0}}) == {id(known.original)}", known.source)
        return id(known.original)
    return id(as_key(session, value))


# Text


@_replaces(str, repr)
def _text(function: Any, session: Session, value: Any = "", *args: Any) -> Any:
    text = shown(session, value, f"__{function.__name__}__")
    is_made = isinstance(text, str | Later) and not isinstance(value, str | Later)
    return text if is_made else make_text(session, function, text, *args)


BUILTINS[format] = lambda session, value, spec="": format_field(session, value, -1, spec)

# Numbers


@_replaces(pow)
def _power(session: Session, a: Any, b: Any, mod: Any = None) -> Any:
    return apply_binary(session, "Pow", a, b) if mod is None else pow(*map(operator.index, (a, b, mod)))


@_replaces(divmod)
def _divide(session: Session, a: Any, b: Any) -> Any:
    return apply_binary(session, "FloorDiv", a, b), apply_binary(session, "Mod", a, b)


@_replaces(range)
def _range(session: Session, *args: Any) -> Any:
    start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    if (
        len(args) == 3
        and is_traced(step)
        and session.is_nested()
        and all(offset_of(session, x) for x in args)
    ):
        start, stop, step = (_integer(session, x) for x in args)
        require_of_call(session, step != 0, "has a range whose step is zero")
        count = WeakTensor.of(np.maximum(-((start - stop) // step), 0))
        return Indexed(count, lambda position: start + step * position)
    if has_sizes((start, stop)) and len(args) <= 3 and all(_is_whole(x) for x in (start, stop, step)):
        return counted(session, start, as_numbers(step), max(-((start - stop) // step), 0))
    if not (is_traced(start) or is_traced(stop)) or len(args) > 3:
        return range(*args)
    first, last, step = offset_of(session, start), offset_of(session, stop), operator.index(step)
    if first is None or last is None or not step:
        if not isinstance(start, Variable) and not isinstance(stop, Variable):
            return range(
                *[np.ones((), x.dtype)[()] if isinstance(x, Tensor) else x for x in args]
            )  # which raises
    elif not (span := combined(last, first, -1)).terms:
        return counted(session, _integer(session, start), step, len(range(0, span.constant, step)))
    start, stop = _integer(session, start), _integer(session, stop)
    return counted(
        session,
        start,
        step,
        WeakTensor.of(np.maximum(-((start - stop) // step), 0) if step != 1 else np.maximum(stop - start, 0)),
    )


def _is_whole(value: object) -> bool:
    return type(value) is int or (type(value) is Size and value.is_whole)


def _integer(session: Session, value: Any) -> Any:
    return (
        value
        if type(value) is WeakTensor
        else as_traced_number(value)
        if type(value) is Size
        else to_integer(session, value)
        if isinstance(value, Tensor)
        else operator.index(value)
    )


def _rows(session: Session, values: Any) -> Tensor | None:
    """The items as one tensor, if they are that already, or are too many to take one by one."""
    if type(values) is np.ndarray:
        values = lend(session, values)[0]
    if type(values) is list:
        return as_array(session, stored_items(session, values))
    return (
        values
        if type(values) in (Tensor, Variable)
        and values.ndim
        and values.shape[0]
        and (is_live(values) or session.reads)
        else None
    )


@_replaces(sum, math.prod)
def _total(function: Any, session: Session, values: Any, start: Any = UNSET) -> Any:
    name, total = ("Add", 0) if function is sum else ("Mult", 1)
    rows = values if isinstance(values, ArrayStandIn) else _rows(session, values)
    if rows is not None:
        whole = getattr(rows, function.__name__)(0)
        whole = (
            whole.astype(rows.dtype) if rows.dtype.kind in "iu" else whole
        )  # unlike NumPy, it does not widen
        if type(values) is list and is_python_number(item_at(session, values, -1)):
            whole = WeakTensor.of(whole)
        return whole if start is UNSET else apply_binary(session, name, start, whole)
    items = list(iterate(session, values))
    if SIMPLE.issuperset(map(type, items)) and (start is UNSET or type(start) in SIMPLE):
        return function(items, start=total if start is UNSET else start)
    return functools.reduce(
        functools.partial(apply_binary, session, name), items, total if start is UNSET else start
    )


@_replaces(min, max)
def _extreme(function: Any, session: Session, *args: Any, key: Any = None, **default: Any) -> Any:
    if len(args) == 1 and key is None:
        if isinstance(args[0], ArrayStandIn) and args[0].ndim == 1:
            return getattr(args[0], function.__name__)()
        if (rows := _rows(session, args[0])) is not None and rows.ndim == 1:
            # As in Python, NaN wins only in the first place.
            ranks = where(rows == rows, rows, rows[0]) if rows.dtype.kind == "f" else rows
            return rows[where(rows[0] == rows[0], ranks.argmin() if function is min else ranks.argmax(), 0)]
    items = list(iterate(session, args[0]) if len(args) == 1 else args)
    if not items:
        return function(items, **default)
    if key is None and has_sizes(items) and all(map(_is_whole, items)):
        return formula(function, *items) if len(items) > 1 else items[0]
    pairs = [(item if key is None else session.call(key, item), item) for item in items]
    best = pairs[0]
    for pair in pairs[1:]:
        is_better = truth(session, apply_binary(session, "Lt" if function is min else "Gt", pair[0], best[0]))
        best = branch(is_better, functools.partial(tuple, pair), functools.partial(tuple, best))
    return best[1]


@_replaces(any, all)
def _quantifier(function: Any, session: Session, values: Any) -> Any:
    rows = values if isinstance(values, ArrayStandIn) else _rows(session, values)
    if rows is not None and rows.ndim == 1:
        return truth(session, getattr(rows, function.__name__)())
    decisive, found = function is any, None
    for item in iterate(session, values):
        effects = len(session.log), len(session.stores)
        if (test := truth(session, item)) is decisive:
            return decisive
        if isinstance(test, Tensor):
            found, before = (test if found is None else found | test if decisive else found & test), effects
            session.reruns = True
    if found is not None and before != (len(session.log), len(session.stores)):
        refuse(f"has effects in a generator that {function.__name__} may leave early")
    return not decisive if found is None else found


# Iterators


@_replaces(iter)
def _iterator(session: Session, value: Any, *sentinel: Any) -> Any:
    if sentinel:
        return session.fresh(iter(functools.partial(session.call, value), *sentinel))
    return value if isinstance(value, Iterator) else session.fresh(iter(iterate(session, value)))


@_replaces(next)
def _next(session: Session, iterator: Any, *default: Any) -> Any:
    return next(iterator if type(iterator) is Watched else Watched(iterator), *default)


@_replaces(reversed)
def _reversed(session: Session, value: Any) -> Any:
    if method := special(session, value, "__reversed__"):
        return method()
    return session.fresh(reversed(value if type(value) is range else list(iterate(session, value))))


@_replaces(list)
def _list(session: Session, values: Any = ()) -> Any:
    return session.fresh(
        list(map(load, stored_items(session, values)) if type(values) is list else iterate(session, values))
    )


@_replaces(set, frozenset, Counter)
def _set(function: Any, session: Session, values: Any = (), **more: Any) -> Any:
    if isinstance(values, dict) and function is Counter:
        return session.fresh(Counter(items_of(session, values), **more))
    return session.fresh(function([as_key(session, item) for item in iterate(session, values)], **more))


def pairs_of(session: Session, value: Any) -> list[tuple[Any, Any]]:
    """What `dict` takes from its argument."""
    if isinstance(value, dict):
        return list(items_of(session, value).items())
    if hasattr(value, "keys"):
        return [
            (key, get_item(session, value, key))
            for key in iterate(session, session.call(get_attribute(session, value, "keys")))
        ]
    return [
        (as_key(session, key), item)
        for key, item in (iterate(session, pair) for pair in iterate(session, value))
    ]


@_replaces(dict, OrderedDict)
def _dict(function: Any, session: Session, value: Any = (), /, **more: Any) -> Any:
    return session.fresh(function(pairs_of(session, value), **more))


@_replaces(sorted)
def _sorted(session: Session, values: Any, *, key: Any = None, reverse: bool = False) -> Any:
    rank = lambda item: lend(session, item if key is None else session.call(key, item))[0]  # noqa: E731
    return session.fresh(sorted(iterate(session, values), key=rank, reverse=reverse))


@_replaces(
    tuple,
    zip,
    enumerate,
    map,
    filter,
    deque,
    functools.reduce,
    itertools.chain,
    itertools.chain.from_iterable,
    itertools.product,
    itertools.accumulate,
    itertools.pairwise,
    itertools.islice,
    itertools.cycle,
    itertools.zip_longest,
    itertools.starmap,
    itertools.combinations,
    itertools.permutations,
    itertools.combinations_with_replacement,
    itertools.takewhile,
)
def _passing_items_on(function: Any, session: Session, *args: Any, **kwargs: Any) -> Any:
    """These take iterables and functions, and never look into an item."""

    def prepared(position: int, value: Any) -> Any:
        is_function = position == (function is itertools.accumulate) and function in _TAKING_FUNCTIONS
        if is_function:
            return value and functools.partial(session.call, value)
        if function == itertools.chain.from_iterable:
            return map(functools.partial(iterate, session), iterate(session, value))
        is_plain = position > (1 if function is functools.reduce else 0) and function not in _TAKING_MANY
        return value if is_plain else iterate(session, value)

    if function is itertools.accumulate and len(args) == 1:
        args = (*args, kwargs.pop("func", operator.add))
    return session.fresh(function(*itertools.starmap(prepared, enumerate(args)), **kwargs))


_TAKING_FUNCTIONS = (
    map,
    filter,
    functools.reduce,
    itertools.accumulate,
    itertools.starmap,
    itertools.takewhile,
)
_TAKING_MANY = (
    zip,
    map,
    filter,
    itertools.chain,
    itertools.product,
    itertools.zip_longest,
    itertools.starmap,
    itertools.takewhile,
)

# Copies


@_replaces(copy.copy, copy.deepcopy)
def _copy(function: Any, session: Session, value: Any, memo: Any = None) -> Any:
    memo = {} if memo is None else memo
    if id(value) not in memo:
        memo[id(value)] = _copy_once(function, session, value, memo)
        memo.setdefault(id(memo), []).append(value)  # as `deepcopy` does, so that no id() is used twice
    return memo[id(value)]


def _copy_once(function: Any, session: Session, value: Any, memo: dict[int, Any]) -> Any:
    def inner(part: Any) -> Any:
        return part if function is copy.copy else _copy(function, session, part, memo)

    extra = [memo] * (function is copy.deepcopy)
    if isinstance(value, Stateful | Variable):
        if session.reads:
            refuse("copies a Variable or a module")
        return function(value, *extra)
    if method := special(session, value, f"__{function.__name__}__"):
        return method(*extra)
    if isinstance(value, ANY_CONTAINER):
        items = items_of(session, value)
        if isinstance(value, tuple):
            return like_tuple(type(value), map(inner, items))
        WholePlace(made := copy.copy(value)).set(
            {k: inner(x) for k, x in items.items()} if isinstance(value, dict) else list(map(inner, items))
        )
        return session.fresh(made)
    if is_record(value):
        return session.fresh(
            with_attributes(
                type(value), [(name, inner(look_up(session, value, name))) for name in attributes_of(value)]
            )
        )
    return (
        value
        if type(value) is WeakTensor or isinstance(value, FunctionType | type)
        else session.fresh(function(lend(session, value)[0]))
    )


@_replaces(dataclasses.replace)
def _replace(session: Session, value: Any, /, **changes: Any) -> Any:
    names = [field.name for field in dataclasses.fields(value) if field.init and field.name not in changes]
    return session.call(
        type(value), **{name: get_attribute(session, value, name) for name in names}, **changes
    )


@_replaces(
    functools.partial, slice, super, issubclass, defaultdict, SimpleNamespace, itertools.repeat, object
)
def _as_it_is(function: Any, session: Session, /, *args: Any, **kwargs: Any) -> Any:
    """These keep their arguments, and do not look into them."""
    return session.fresh(function(*args, **kwargs))
