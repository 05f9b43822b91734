"""Loops over any object, and its length and truth."""

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, ValuesView
from typing import Any

import numpy as np

from autotape.core.convert import operand
from autotape.core.tensor import Tensor, WeakTensor
from autotape.core.variable import Variable
from autotape.frontend.flow.loops import Indexed
from autotape.frontend.operations.containers import ANY_CONTAINER, items_of, length, stored_items
from autotape.frontend.operations.indexing import get_elements
from autotape.frontend.operations.items import can_be_chosen_from, get_from_container
from autotape.frontend.operations.iterators import Watched
from autotape.frontend.operations.lending import lend
from autotape.frontend.operations.methods import special
from autotape.frontend.operations.ragged import Ragged
from autotape.frontend.operations.stand_ins import ArrayStandIn
from autotape.frontend.state.forms import Rows
from autotape.frontend.state.guards import Source
from autotape.frontend.state.kinds import SIMPLE, Maybe, Unknown, is_numeric_array, is_traced, load, refuse
from autotape.frontend.state.offsets import note_offset
from autotape.frontend.state.session import Session
from autotape.frontend.state.stores import admit, is_outside, source_for
from autotape.introspection.libraries import is_users
from autotape.introspection.purity import is_pure
from autotape.sizes.symbolic import Size, is_size

SEQUENCES = frozenset(
    [
        Indexed,
        range,
        list,
        tuple,
        np.ndarray,
        Tensor,
        Variable,
        Ragged,
        type({}.keys()),
        type({}.values()),
        type({}.items()),
    ]
)
# These give tuples of numbers, as a rule, and always end.
_FINITE = (itertools.product, itertools.combinations, itertools.permutations, np.ndindex)


def iterate(session: Session, value: Any) -> Iterable[Any]:
    """What Python's own loop may run over in the value's place."""
    if session.hooks is None or type(value) in SIMPLE or type(value) is Watched or isinstance(value, Tensor):
        return value
    if method := special(session, value, "__iter__"):
        iterator = method()
        return iterator if type(iterator) is Watched else Watched(iterator)
    if isinstance(value, ANY_CONTAINER):
        return items_of(session, value)
    if type(value) is Indexed:
        return map(value.item, range(value.length))
    if type(value) is np.ndarray and value.ndim:
        return map(functools.partial(get_elements, session, value), range(len(value)))
    if isinstance(value, Iterator):
        return Watched(value)
    if (method := special(session, value, "__getitem__")) and not hasattr(type(value), "__iter__"):
        return _until_index_error(method)
    if is_outside(session, value) and not is_pure(value):
        refuse(f"loops over a {type(value).__name__}")
    return lend(session, value)[0]


def _until_index_error(item: Callable[[int], Any]) -> Iterator[Any]:
    with contextlib.suppress(IndexError):
        yield from map(item, itertools.count())


def indexed(session: Session, value: Any) -> Indexed | None:
    """The value's items by their positions, if it has such."""
    if type(value) is Indexed:
        return value
    if type(value) is range:
        return counted(session, value.start, value.step, len(value))
    if (is_numeric_array(value) or type(value) in (Tensor, Variable)) and value.ndim:
        return Indexed(value.shape[0], functools.partial(get_elements, session, value))
    if type(value) is Ragged:
        return Indexed(value.count, functools.partial(get_elements, session, value))
    if isinstance(value, _FINITE) and session.reads and not is_outside(session, value):
        value = list(Watched(value))
    elif isinstance(value, KeysView | ValuesView | ItemsView | dict | set | str) and not is_users(
        type(value)
    ):
        value = list(iterate(session, value))
    if type(value) is not list and type(value) is not tuple:
        return None
    items = stored_items(session, value)
    count = sum(x.size if type(load(x)) is Rows else 1 for x in items)
    return Indexed(
        count, functools.partial(get_from_container, session, value), can_be_chosen_from(session, items)
    )


def counted(session: Session, start: Any, step: int, count: Any) -> Indexed:
    def item(position: Any) -> Any:
        if type(position) in (int, Size) and type(start) in (int, Size):
            return start + step * position
        scaled = position if step == 1 else position * step
        if step != 1:
            note_offset(session, "Mult", position, step, scaled)
        result = scaled if type(start) is int and not start else scaled + start
        if result is not scaled:
            note_offset(session, "Add", scaled, start, result)
        return result

    return Indexed(count, item)


def length_of(session: Session, value: Any) -> Any:
    if method := special(session, value, "__len__"):
        return method()
    if isinstance(value, ANY_CONTAINER):
        return length(session, value)
    if isinstance(value, ArrayStandIn | Indexed):
        return value.length if isinstance(value, Indexed) else value.count
    if isinstance(value, Tensor) and value.ndim and is_size(value.shape[0]):
        return value.shape[0]
    return len(
        value
        if isinstance(value, np.ndarray | Tensor) and type(value) is not np.matrix
        else lend(session, value)[0]
    )


def truth(session: Session, value: Any) -> Any:
    """A bool, or a traced one."""
    if type(value) in SIMPLE or type(value) is Size or session.hooks is None:
        return bool(value)
    if type(value) is np.ndarray:
        value = lend(session, value)[0]
    if isinstance(value, Tensor):
        if not is_traced(value) or value.size != 1:
            return bool(value if value.size == 1 else np.empty(value.shape, bool))
        tensor = operand(value)
        tensor = tensor.reshape(()) if tensor.ndim else tensor
        return WeakTensor.of(tensor if tensor.dtype.kind == "b" else tensor != 0)
    if method := special(session, value, "__bool__") or special(session, value, "__len__"):
        return truth(session, method())
    if isinstance(value, ANY_CONTAINER):
        if (
            (source := source_for(session, value))
            and isinstance(value, list | deque)
            and id(value) not in session.appended
        ):
            return admit(session, bool(value), Source(f"bool({source.code})", f"bool({source.path})"))
        items = stored_items(session, value)
        return (type(items) is list and any(type(x) not in (Unknown, Maybe) for x in items)) or bool(
            length(session, value)
        )
    is_sized = hasattr(type(value), "__bool__") or hasattr(type(value), "__len__")
    if is_sized and is_outside(session, value) and not is_pure(value):
        refuse(f"tests a {type(value).__name__}")
    return bool(lend(session, value)[0] if is_sized else value)
