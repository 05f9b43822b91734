"""Prepares values for code that is not rewritten: a library's functions, and the operators of its objects."""

import copy
import dataclasses
import functools
import operator
from collections import deque
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Literal

import numpy as np

from autotape.core.convert import peek
from autotape.core.tensor import Array, Tensor, WeakTensor
from autotape.core.variable import Stateful
from autotape.core.versions import Versioned
from autotape.errors import UnsupportedError
from autotape.frontend.effects.templates import Later
from autotape.frontend.flow.loops import Indexed
from autotape.frontend.operations.containers import ANY_CONTAINER, as_array, items_of, stored_items
from autotape.frontend.operations.iterators import Watched
from autotape.frontend.operations.snapshots import guard_layout, guard_object, watch
from autotape.frontend.operations.stand_ins import ArrayStandIn
from autotape.frontend.rewriting.conversion import is_rewritten
from autotape.frontend.state.buffers import for_ops, outside_root, resolved
from autotape.frontend.state.kinds import (
    SIMPLE,
    Unknown,
    attributes_of,
    inherits,
    is_atom,
    is_record,
    is_sequence,
    is_traced,
    like_tuple,
    load,
    refuse,
    with_attributes,
)
from autotape.frontend.state.places import AttributePlace, WholePlace, instance_dict
from autotape.frontend.state.provenance import is_tensor_in_python
from autotape.frontend.state.session import Session, current, invoke
from autotape.frontend.state.stores import is_outside, read, source_for
from autotape.introspection.libraries import is_users, title_of
from autotape.introspection.purity import GENERATORS, is_pure
from autotape.ops.numpy.flat import FlatView
from autotape.ops.numpy.sparse.arrays import with_values
from autotape.ops.numpy.sparse.entries import is_sparse
from autotape.sizes.symbolic import Size

_DEEPEST = 50


class Loan:
    """With `arrays="inputs"` outside arrays become inputs, and otherwise only those that change."""

    def __init__(
        self,
        session: Session,
        arrays: Literal["inputs", "values", "untouched"],
        *,
        stacks: bool = False,
        looks_into_objects: bool = True,
        copies: bool = False,
    ) -> None:
        self.copies = copies  # whether containers are wanted as they are now, for later
        self.session, self.arrays, self.stacks, self.looks_into_objects = (
            session,
            arrays,
            stacks,
            looks_into_objects,
        )
        self.tensors: list[Tensor] = []
        self.sizes: list[Size] = []
        self.stand_ins: list[ArrayStandIn | Later] = []
        self.outside_arrays: list[Array] = []
        self.modules: list[Versioned] = []
        self.has_generator = False
        self.given: set[int] = (
            set()
        )  # the id() of all that is lent, which is no younger for being handed back

    def __call__(self, value: Any, depth: int = _DEEPEST) -> Any:
        session, kind = self.session, type(value)
        if kind in SIMPLE:
            return value
        if kind is Size:
            self.sizes.append(value)
            return value
        self.given.add(id(value))
        if kind is np.ndarray:
            value = (
                resolved(session, value)
                if self.arrays == "untouched"
                else for_ops(session, value, self.arrays == "inputs")
            )
            if type(value) is np.ndarray:
                self.outside_arrays += [value] * (outside_root(session, value) is not None)
                return value
        if isinstance(value, Tensor):
            if type(root := session.root_of(value)._data) is Unknown:
                load(root)
            self.tensors.append(value)
            return value
        if isinstance(value, ArrayStandIn | Later):
            self.stand_ins.append(value)
            return value
        if not depth:
            refuse("passes an object that refers to itself to a library")
        made = self._other(value, depth - 1)
        if made is not value or callable(value) or is_record(value):
            session.passed[id(made)] = made, value
        return made

    def _other(self, value: Any, depth: int) -> Any:
        session, kind = self.session, type(value)
        if is_sparse(value) and not is_record(value):
            return self._sparse(value)
        if isinstance(value, ANY_CONTAINER):
            return self._container(value, depth)
        if kind is slice:
            return slice(*self((value.start, value.stop, value.step)))
        if kind is FlatView:
            return self(value[:]) if self.stacks else value
        if kind is Indexed:
            return [value.item(position) for position in range(value.length)]
        if isinstance(value, Stateful):
            self.modules += (
                guard_layout(session, value) if session.reads and isinstance(value, Versioned) else ()
            )
            return value
        if isinstance(value, type | ModuleType) or is_atom(value):
            return value
        if is_record(value):
            return self._record(value, depth)
        if kind in (FunctionType, MethodType, functools.partial) or "py_func" in instance_dict(value):
            inner = value.__func__ if kind is MethodType else value
            is_plain = kind is FunctionType and (
                is_rewritten(value) if is_users(inner) else not hasattr(value, "__wrapped__")
            )
            return (
                value
                if is_plain and is_pure(value) | is_users(value) and not is_outside(session, value)
                else _callback(value)
            )
        if isinstance(value, Iterator):
            return value if kind in (Watched, np.flatiter) or hasattr(value, "write") else Watched(value)
        if is_outside(session, value):
            if isinstance(value, GENERATORS):
                self.has_generator = True
            else:
                guard_object(session, value, self.looks_into_objects)
        refuse_stale_arrays(session, value)
        return value

    def _sparse(self, matrix: Any) -> Any:
        """SciPy's matrix, or ours in its place if its values have become a tensor."""
        data = resolved(self.session, getattr(matrix, "data", None))
        if is_outside(self.session, matrix):
            guard_object(self.session, matrix, but=matrix.data if isinstance(data, Tensor) else None)
        return with_values(matrix, self(data)) if isinstance(data, Tensor) else matrix

    def _container(self, value: Any, depth: int) -> Any:
        session, kind = self.session, type(value)
        if (
            self.stacks
            and kind is list
            and (whole := as_array(session, stored_items(session, value))) is not None
        ):
            return self(whole)
        items = items_of(session, value)
        if self.stacks and kind is deque:
            return [self(item, depth) for item in items]
        values = list(items.values()) if type(items) is dict else items
        lent = values if SIMPLE.issuperset(map(type, values)) else [self(item, depth) for item in values]
        own = (
            WholePlace(value).get()
            if kind not in (list, tuple, dict) and not isinstance(value, tuple)
            else value
        )
        if (
            not self.copies
            and len(own) == len(lent)
            and all(map(operator.is_, lent, own.values() if type(items) is dict else own))
        ):
            return value
        if is_sequence(value):
            return like_tuple(kind, lent)
        made = copy.copy(value)
        WholePlace(made).set(dict(zip(items, lent, strict=True)) if type(items) is dict else lent)
        return made

    def _record(self, value: Any, depth: int) -> Any:
        session, kind = self.session, type(value)
        if kind is SimpleNamespace and not self.looks_into_objects:
            return value
        if kind is SimpleNamespace or dataclasses.is_dataclass(kind):
            own = attributes_of(value)
            if kind is SimpleNamespace and (source := source_for(session, value)):
                assert session.reads
                session.reads.guards.require(f"len(vars({{0}})) == {len(own)}", source)
            lent = {name: self(load(read(session, AttributePlace(value, name))), depth) for name in own}
            return (
                value
                if not self.copies and all(map(operator.is_, lent.values(), own.values()))
                else with_attributes(kind, lent.items())
            )
        if callable(value) and self.looks_into_objects:
            return _callback(value)
        if session.reads and (self.looks_into_objects or hasattr(kind, "__array__")):
            watch(session, f"passes a {kind.__name__} to a library, which may call its methods", value)
        return value


def refuse_stale_arrays(session: Session, holder: object) -> None:
    """A library's object would not see what has been written into the tensor that took its array over."""
    for part in instance_dict(holder).values() if session.buffers or session.written else ():
        if resolved(session, part) is not part:
            raise UnsupportedError(
                f"a {type(holder).__name__} holds an array into which tensors have since been written. "
                "Make it after that."
            )


def _callback(function: Any) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def callback(*args: Any, **kwargs: Any) -> Any:
        return invoke(function, *args, **kwargs)

    current().passed[id(function)] = function, function
    callback.__name__ = title_of(function)
    return callback


def lend(session: Session, value: Any, *, takes_tensors: bool = False, **options: bool) -> tuple[Any, Loan]:
    """Beside a tensor, outside arrays become inputs. Among NumPy's own arrays they stay what they are."""
    loan = Loan(session, "inputs" if takes_tensors else "untouched", **options)
    lent = loan(value)
    if loan.outside_arrays and not takes_tensors:
        is_traced_code = any(map(is_traced, loan.tensors)) or bool(loan.stand_ins or loan.sizes)
        if not is_traced_code:  # an array that has changed before is an input, and then the others may be too
            is_traced_code = any(_is_changing(session, array) for array in loan.outside_arrays)
        loan = Loan(session, "inputs" if is_traced_code else "values", **options)
        lent = loan(value)
    return lent, loan


def _is_changing(session: Session, array: Array) -> bool:
    root = outside_root(session, array)
    assert session.reads and root is not None
    return session.reads.is_input(root, False)


def as_key(session: Session, value: Any) -> Any:
    """A value that Python is about to hash or to compare by identity."""
    if type(value) in SIMPLE:
        return value
    if type(value) is Size:
        return value.number()
    if type(value) is tuple:
        return tuple([as_key(session, item) for item in items_of(session, value)])
    if type(value) is WeakTensor or (
        isinstance(value, Tensor) and not value.ndim and not is_tensor_in_python(session, value)
    ):
        return peek(value, "Using it as a key").item()
    if session.reads and not isinstance(value, Stateful):
        if not inherits(value, "__hash__") and is_record(value):
            return lend(session, value)[0]
        session.reads.pin(value)
    return value
