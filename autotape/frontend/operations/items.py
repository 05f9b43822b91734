"""`x[i]`, for any object."""

import functools
import operator
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotape.core.convert import PYTHON_NUMBERS, cast, number_like, operand
from autotape.core.identity_list import IdentityList
from autotape.core.tensor import Tensor, WeakTensor
from autotape.frontend.operations.containers import (
    ANY_CONTAINER,
    as_array,
    item_at,
    items_of,
    open_for_change,
    set_item_at,
    stored_items,
)
from autotape.frontend.operations.indexing import get_elements, set_elements
from autotape.frontend.operations.lending import Loan, as_key, lend
from autotape.frontend.operations.methods import special
from autotape.frontend.operations.ragged import Ragged
from autotape.frontend.state.forms import Rows, build, form_of, join, tensors_for
from autotape.frontend.state.kinds import UNSET, is_number, is_sequence, is_traced, like_tuple, load, refuse
from autotape.frontend.state.offsets import offset_of
from autotape.frontend.state.places import ItemPlace, native_type
from autotape.frontend.state.session import Session
from autotape.frontend.state.stores import admit, as_part, is_outside, needs_values, read, source_for, store
from autotape.ops.numpy.creation import asarray
from autotape.ops.numpy.flat import FlatView
from autotape.ops.numpy.shapes import concatenate, stack

_FEW_ARRAYS = 64  # a loop over no more arrays than these is unrolled, so that they need not be stacked


def get_item(session: Session, owner: Any, index: Any) -> Any:
    if session.hooks is None:
        return owner[index]
    if type(owner) in (np.ndarray, Ragged) or (
        isinstance(owner, Tensor) and type(owner).__getitem__ is Tensor.__getitem__
    ):
        return get_elements(session, owner, index)
    if method := special(session, owner, "__getitem__"):
        return method(index)
    if isinstance(owner, ANY_CONTAINER):
        return get_from_container(session, owner, index)
    if isinstance(owner, Mapping) and (source := source_for(session, owner)) and type(index) in (str, int):
        return admit(session, owner[index], source.child(f"[{index!r}]"))
    if owner is np.s_ or owner is np.index_exp:
        return owner[index]
    is_shared = is_outside(session, owner) or id(owner) in session.frozen
    (owner, index), loan = lend(session, (owner, index), stacks=True)
    if (owner is np.r_ or owner is np.c_) and loan.tensors:
        return _joined(owner, index if type(index) is tuple else (index,))
    return as_part(session, owner[index]) if is_shared else session.fresh(owner[index])


def get_from_container(session: Session, owner: Any, index: Any) -> Any:
    if isinstance(owner, dict):
        if (value := read(session, ItemPlace(owner, key := as_key(session, index)))) is not UNSET:
            return load(value)
        if method := special(session, owner, "__missing__"):
            return method(key)
        if not (
            factory := getattr(owner, "default_factory", None) if isinstance(owner, defaultdict) else None
        ):
            return native_type(owner).__getitem__(owner, key)
        if is_outside(session, owner):
            session.reads.adopt(factory, "default_factory")  # type: ignore[union-attr]
        store(session, ItemPlace(owner, key), value := session.call(factory))
        return value
    if type(index) is slice:
        is_tail = type(index.start) is int and index.start < 0 and index.stop is index.step is None
        if (
            is_tail
            and type(owner) is list
            and len(owner) >= -index.start
            and (source := source_for(session, owner))
        ):
            # The list may be growing, and the rest of it does not matter.
            session.reads.guards.require(f"len({{0}}) >= {-index.start}", source)  # type: ignore[union-attr]
            return session.fresh([item_at(session, owner, position) for position in range(index.start, 0)])
        part = items_of(session, owner)[index]
        kind = IdentityList if type(owner) is IdentityList else list
        return session.fresh(tuple(part) if isinstance(owner, tuple) else kind(part))
    if is_traced(index):
        return _chosen_item(session, owner, index)
    return item_at(session, owner, operator.index(index))


def can_be_chosen_from(session: Session, items: Sequence[Any]) -> bool:
    """Whether a long loop over these items should pick them by a traced position."""
    kinds = set(map(type, items))
    if Rows in kinds or all(is_number(x) and type(x) is not bool for x in items):
        return True
    return (
        len(items) > _FEW_ARRAYS
        and len(kinds) == 1
        and kinds <= {tuple, list, np.ndarray, Tensor, WeakTensor}
    )


def _chosen_item(session: Session, owner: Any, index: Tensor) -> Any:
    items, offset = stored_items(session, owner), offset_of(session, index)
    is_position = offset is not None and any(term in session.counters for term, _ in offset.terms)
    if offset is None or not items or (is_position and not can_be_chosen_from(session, items)):
        raise needs_values(index, "Indexing a list")
    if Rows in map(type, items):
        whole, model = as_array(session, items), item_at(session, owner, -1 if type(items[-1]) is Rows else 0)
        form = form_of(session, model)
        if whole is None or form.kind != "array":
            raise needs_values(index, "Indexing a list")
        form, stacks = replace(form, is_fixed=False), [whole]
    elif len(kinds := set(map(type, items))) == 1 and is_number(items[0]):
        form, stacks = replace(form_of(session, items[0]), is_fixed=False), [operand(np.array(items))]
    else:
        given = [form_of(session, _opened(session, item)) for item in items]
        form = functools.reduce(lambda a, b: join(a, b, "an item"), given)
        if (
            form.kind == "unknown"
            or len(kinds - {int, float, np.float64, WeakTensor, Tensor, np.ndarray}) > 1
        ):
            raise needs_values(index, "Indexing a list of unlike items")
        stacks = [stack(column) for column in zip(*[tensors_for(form, own) for own in given], strict=True)]
    made: list[Any] = []
    item = build(session, form, iter([x[operand(index)] for x in stacks]), made)
    session.frozen |= {id(part): part for part in made}
    session.rows.update(map(id, made))
    return item


def _opened(session: Session, item: Any) -> Any:
    return (
        like_tuple(type(item), [_opened(session, x) for x in items_of(session, item)])
        if is_sequence(item)
        else load(item)
    )


def _joined(kind: Any, parts: tuple[Any, ...]) -> Tensor:
    if any(isinstance(part, str) for part in parts):
        refuse("gives np.r_ or np.c_ a directive")
    values = [
        np.r_[x] if type(x) is slice else x if is_number(x) or type(x) is WeakTensor else asarray(x)
        for x in parts
    ]
    dtype = np.result_type(
        *[number_like(x) if type(x) in (*PYTHON_NUMBERS, WeakTensor) else x.dtype for x in values]
    )
    tensors = [cast(x, dtype) for x in values]
    return (
        concatenate([x.reshape(1) if not x.ndim else x for x in tensors])
        if kind is np.r_
        else concatenate([x.reshape(-1, 1) if x.ndim < 2 else x for x in tensors], -1)
    )


def set_item(session: Session, owner: Any, index: Any, value: Any) -> None:
    """With UNSET for the value, it deletes."""
    if session.hooks is None:
        return operator.delitem(owner, index) if value is UNSET else operator.setitem(owner, index, value)
    if value is not UNSET and (type(owner) in (np.ndarray, Ragged) or isinstance(owner, Tensor)):
        return set_elements(session, owner, index, value)
    if method := special(session, owner, "__delitem__" if value is UNSET else "__setitem__"):
        return method(index) if value is UNSET else method(index, value)
    if isinstance(owner, list | dict | deque):
        return set_in_container(session, owner, index, value)
    (index, value), loan = lend(session, (index, value))
    if type(owner) is FlatView:
        session.refuse_foreign_write(owner.base)
        return owner.__setitem__(index, value)
    refuse_change(session, owner, loan)
    return operator.delitem(owner, index) if value is UNSET else operator.setitem(owner, index, value)


def set_in_container(session: Session, owner: Any, index: Any, value: Any) -> None:
    key = (
        as_key(session, index)
        if isinstance(owner, dict)
        else index
        if type(index) is slice
        else operator.index(index)
    )
    if value is UNSET or type(key) is slice:
        open_for_change(session, owner)
        kind = native_type(owner)
        return (
            kind.__delitem__(owner, key)
            if value is UNSET
            else kind.__setitem__(
                owner, key, items_of(session, value) if isinstance(value, ANY_CONTAINER) else value
            )
        )
    return (
        store(session, ItemPlace(owner, key), value)
        if isinstance(owner, dict)
        else set_item_at(session, owner, key, value)
    )


def refuse_change(session: Session, owner: object, loan: Loan) -> None:
    """A library's object can be changed only as plain Python would, once and for all."""
    is_shared = is_outside(session, owner) or id(owner) in session.frozen
    if is_shared or session.is_older(owner) or any(map(is_traced, loan.tensors)):
        refuse(f"changes a {type(owner).__name__}")
