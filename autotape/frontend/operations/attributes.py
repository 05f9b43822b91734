"""`x.name`, by Python's rules for descriptors, so that properties are read and all else is guarded."""

import enum
import functools
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from autotape.core.convert import operand
from autotape.core.dispatch import active
from autotape.core.tensor import Array, Tensor, WeakTensor
from autotape.core.variable import Variable
from autotape.core.versions import Versioned, own_attributes
from autotape.frontend.operations.containers import ANY_CONTAINER, item_at
from autotape.frontend.operations.items import refuse_change, set_item
from autotape.frontend.operations.lending import Loan, lend
from autotape.frontend.operations.methods import class_attribute, special
from autotape.frontend.operations.snapshots import guard_object
from autotape.frontend.state.buffers import for_ops, for_writing, note_cut, outside_root, resolved
from autotape.frontend.state.guards import Source
from autotape.frontend.state.kinds import SIMPLE, UNSET, is_atom, is_numeric_array, is_record, load, refuse
from autotape.frontend.state.places import AttributePlace, ItemPlace, defined_in, instance_dict
from autotape.frontend.state.session import Session
from autotape.frontend.state.stores import (
    admit,
    as_part,
    attribute_source,
    is_outside,
    is_stable,
    note_store,
    read,
    source_for,
    store,
)
from autotape.introspection.libraries import is_users, title_of
from autotape.introspection.purity import GENERATORS, is_draw, is_pure
from autotape.ops.numpy.flat import FlatView
from autotape.ops.numpy.sparse.arrays import SparseArray
from autotape.ops.numpy.sparse.entries import is_sparse
from autotape.sizes.symbolic import Size

_VIEWS = frozenset(["T", "mT", "real", "imag"])
_OF_LAYOUTS = frozenset(["data", "nnz", "size", "indices", "indptr", "row", "col", "coords"])
_OF_MEMORY = frozenset(["flat", "data", "base", "ctypes", "flags", "strides"])


def get_attribute(session: Session, owner: Any, name: str) -> Any:
    kind = type(owner)
    if session.hooks is None or kind in SIMPLE or kind is Tensor or kind is WeakTensor:
        return getattr(owner, name)
    if kind is Size:
        return getattr(owner.number(), name)
    if kind is np.ndarray:
        return _of_array(session, owner, name)
    if is_sparse(owner):
        owner = _as_sparse_has_it(session, owner, name)
        kind = type(owner)
    if isinstance(owner, ModuleType):
        return _of_module(session, owner, name)
    if session.reads and is_atom(owner) and is_users(kind):  # an enum's member may hold what can change
        session.reads.adopt(owner, str(owner))
        if isinstance(owner, enum.Enum) and name == "value":
            return load(read(session, AttributePlace(owner, "_value_")))
    if isinstance(owner, GENERATORS) and name == "bit_generator" and is_outside(session, owner):
        refuse("uses the state of a generator of random numbers")
    if isinstance(owner, Variable) and name == "trainable" and session.reads:
        session.reads.adopt(owner, owner.name or "a Variable")
        return load(read(session, AttributePlace(owner, name)))
    if kind is super:
        classes = owner.__self_class__.__mro__
        found = class_attribute(session, classes[classes.index(owner.__thisclass__) + 1 :], name)
        return (
            getattr(owner, name)
            if found is UNSET or isinstance(owner.__self__, type)
            else _bound(session, found, owner.__self__, name)
        )
    if isinstance(owner, type):
        found = class_attribute(session, owner.__mro__, name)
        return getattr(owner, name) if found is UNSET or hasattr(type(found), "__get__") else load(found)
    if isinstance(owner, Tensor) or not (
        isinstance(owner, (Versioned, *ANY_CONTAINER)) or is_record(owner) or is_users(kind)
    ):
        return _of_library_object(session, owner, name)
    try:
        method = special(session, owner, "__getattribute__")
        return method(name) if method else look_up(session, owner, name)
    except AttributeError:
        if fallback := special(session, owner, "__getattr__"):
            return fallback(name)
        if not hasattr(kind, "__getattr__"):
            raise
    return _of_library_object(session, owner, name)


def _as_sparse_has_it(session: Session, matrix: Any, name: str) -> Any:
    """The object that has the attribute: SciPy's matrix cannot work with values that have become a tensor."""
    if isinstance(matrix, SparseArray):
        if name in _OF_LAYOUTS:
            lend(session, matrix)[0]._check_layout(name)
        return matrix
    is_taken_over = isinstance(resolved(session, getattr(matrix, "data", None)), Tensor)
    return lend(session, matrix)[0] if is_taken_over and name != "data" else matrix


def look_up(session: Session, owner: Any, name: str) -> Any:
    """What `object.__getattribute__` does."""
    kind = type(owner)
    if name == "__dict__":
        return _as_dict(session, owner)
    in_class = defined_in(kind.__mro__, name)[1]
    if isinstance(owner, tuple) and name in getattr(kind, "_fields", ()):
        return item_at(session, owner, kind._fields.index(name))
    if type(in_class) is MemberDescriptorType and is_users(in_class.__objclass__):
        value = read(session, AttributePlace(owner, name))
    elif type(in_class) in (GetSetDescriptorType, MemberDescriptorType) and name != "__class__":
        value, source = getattr(owner, name), source_for(session, owner)
        return admit(session, value, attribute_source(source, name)) if source else value
    elif hasattr(type(in_class), "__set__"):
        return _bound(session, class_attribute(session, kind.__mro__, name), owner, name)
    elif instance_dict(owner) is owner and name in owner:  # a dict whose items are its attributes
        value = read(session, ItemPlace(owner, name))
    elif name in instance_dict(owner):
        value = read(session, AttributePlace(owner, name))
    else:
        _guard_absence(session, owner, name, in_class)
        value = class_attribute(session, kind.__mro__, name)
        value = value if value is UNSET else _bound(session, value, owner, name)
    if value is UNSET:
        raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}", name=name, obj=owner)
    return load(value)


def _guard_absence(session: Session, owner: object, name: str, in_class: object) -> None:
    source = source_for(session, owner)
    if source and type(owner).__dictoffset__ and AttributePlace(owner, name).key not in session.stores:
        assert session.reads
        guards = session.reads.guards
        own = (
            f"{guards.constant(own_attributes)}({source.code})"
            if isinstance(owner, Versioned)
            else f"{source.code}.__dict__"
        )
        named = attribute_source(source, name, is_stable(owner))
        guards.require(
            f"{name!r} not in {own}", named._replace(path="" if callable(in_class) else named.path)
        )


def _bound(session: Session, found: Any, owner: Any, name: str) -> Any:
    """A class's attribute, as an instance shows it."""
    if isinstance(found, property) and found.fget:
        _adopt(session, found.fget, name)
        return session.call(MethodType(found.fget, owner))
    if isinstance(found, functools.cached_property):
        _adopt(session, found.func, name)
        store(session, AttributePlace(owner, name), value := session.call(found.func, owner))
        return value
    if isinstance(found, staticmethod | classmethod):
        _adopt(session, found.__func__, name)
    if method := special(session, found, "__get__"):
        return method(owner, type(owner))
    return type(found).__get__(found, owner, type(owner)) if hasattr(type(found), "__get__") else load(found)


def _adopt(session: Session, function: object, name: str) -> None:
    if session.reads:
        session.reads.adopt(function, name)


def _as_dict(session: Session, owner: object) -> Any:
    """A copy, so what holds the original cannot change."""
    if session.reads is None:
        return vars(owner)
    own = instance_dict(owner)
    if source := source_for(session, owner):
        guards = session.reads.guards
        guards.require(f"list({guards.constant(instance_dict)}({{0}})) == {list(own)!r}", source)
    made = {name: load(read(session, AttributePlace(owner, name))) for name in own}
    session.frozen[id(made)] = made
    return made


def _of_array(session: Session, array: Array, name: str) -> Any:
    if name in _VIEWS or name in _OF_MEMORY:
        if (tensor := resolved(session, array)) is not array:
            return getattr(tensor, name)
        if name == "flat" and (session.reads or active().records) and is_numeric_array(array):
            is_writeable = array.flags.writeable
            return FlatView(
                for_writing(session, array, True) if is_writeable else operand(for_ops(session, array))
            )
        if name in _VIEWS:
            note_cut(session, result := getattr(array, name), array)
            return result
        if outside_root(session, array) is not None or session.is_older(array):
            refuse(f"uses .{name} of an array from outside")
        return session.fresh(getattr(array, name))
    return getattr(array, name)


def _require_absent(session: Session, owner: Source, name: str) -> None:
    assert session.reads
    session.reads.guards.require(
        f"not hasattr({{0}}, {name!r})", owner._replace(path=f"{owner.path}.{name}", is_stable=False)
    )


def _of_module(session: Session, module: ModuleType, name: str) -> Any:
    if session.reads and not hasattr(module, name):
        _require_absent(session, session.reads.adopt(module, module.__name__), name)
    value = getattr(module, name)
    is_constant = not is_users(module) and (
        callable(value) or isinstance(value, ModuleType) or is_atom(value)
    )
    if session.reads is None or is_constant or module is np:
        if session.reads and is_draw(value):
            session.reads.adopt(value.__self__, module.__name__)
        return value
    session.reads.adopt(vars(module), "")
    return load(read(session, ItemPlace(vars(module), name)))


def _of_library_object(session: Session, owner: Any, name: str) -> Any:
    inner = instance_dict(owner).get("py_func")
    if inner is not None and name not in instance_dict(owner) and not hasattr(type(owner), name):
        _adopt(session, inner, title_of(inner))
        return get_attribute(session, inner, name)
    if not is_outside(session, owner) or isinstance(owner, Tensor):
        return getattr(owner, name)
    if name in instance_dict(owner) and not hasattr(type(owner), name):
        return load(read(session, AttributePlace(owner, name)))
    if not hasattr(owner, name) and (source := source_for(session, owner)):
        _require_absent(session, source, name)
    value = getattr(owner, name)
    if getattr(value, "__self__", None) is not owner and not isinstance(value, functools.partial):
        if not is_pure(owner) or callable(owner):
            assert session.reads
            return admit(session, value, attribute_source(session.reads.objects[id(owner)].source, name))
        guard_object(session, owner)
        return as_part(session, value)
    return value


def set_attribute(session: Session, owner: Any, name: str, value: Any) -> None:
    """With UNSET for the value, it deletes."""
    arguments, action = ((name,), "__delattr__") if value is UNSET else ((name, value), "__setattr__")
    if session.hooks is None:
        return getattr(type(owner), action)(owner, *arguments)
    is_array = type(owner) in (np.ndarray, Tensor) and value is not UNSET
    if is_array and name in ("real", "imag") and owner.ndim and (name == "real" or owner.dtype.kind == "c"):
        return set_item(session, get_attribute(session, owner, name), ..., value)
    if method := special(session, owner, action):
        return method(*arguments)
    return assign_attribute(session, owner, name, value, getattr(type(owner), action))


def assign_attribute(session: Session, owner: Any, name: str, value: Any, native: Any) -> None:
    """As the method `native` of `object`, or of a library, does it."""
    kind, arguments = type(owner), (name,) if value is UNSET else (name, value)
    in_class = (
        class_attribute(session, kind.__mro__, name)
        if hasattr(defined_in(kind.__mro__, name)[1], "__set__")
        else None
    )
    if isinstance(owner, Variable) and name == "trainable":
        _adopt(session, owner, owner.name or "a Variable")
    elif isinstance(in_class, property) and (setter := in_class.fdel if value is UNSET else in_class.fset):
        _adopt(session, setter, name)
        return session.call(MethodType(setter, owner), *arguments[1:])
    elif method := special(session, in_class, "__delete__" if value is UNSET else "__set__"):
        return method(owner, *arguments[1:])
    if isinstance(owner, ModuleType) or instance_dict(owner) is owner:
        _adopt(session, vars(owner), "") if isinstance(owner, ModuleType) else None
        return store(session, ItemPlace(vars(owner), name), value)
    if not (
        isinstance(owner, Variable | Versioned | type | FunctionType) or is_record(owner) or is_users(kind)
    ):
        value, loan = lend(session, value)
        is_values = is_sparse(owner) and name == "data"  # which may be a tensor: see `Loan`
        refuse_change(session, owner, Loan(session, "untouched") if is_values else loan)
        if type(owner) is np.ndarray and (
            resolved(session, owner) is not owner or outside_root(session, owner) is not None
        ):
            refuse(f"assigns .{name} of an array")
        return native(owner, *arguments[:1], *[value][: len(arguments) - 1])
    if isinstance(owner, type):
        _adopt(session, owner, owner.__name__)
    place = AttributePlace(owner, name)
    note_store(session, place)
    session.journal(place)
    return native(owner, *arguments)
