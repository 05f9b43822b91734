"""Decides how each call is made."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from types import (
    BuiltinFunctionType,
    BuiltinMethodType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from autotape.core.dispatch import active, is_tracing
from autotape.core.op import Op
from autotape.core.tensor import Tensor
from autotape.core.tree import Record
from autotape.core.variable import Stateful, Variable
from autotape.frontend.calls.builtin_functions import BUILTINS
from autotape.frontend.calls.container_methods import call_container_method
from autotape.frontend.calls.instances import instantiate
from autotape.frontend.calls.library import call_library
from autotape.frontend.calls.math_functions import call_math
from autotape.frontend.calls.python_functions import call_python
from autotape.frontend.flow.loops import Indexed
from autotape.frontend.operations.attributes import assign_attribute, look_up
from autotape.frontend.operations.comprehensions import collect
from autotape.frontend.operations.containers import ANY_CONTAINER, item_at, items_of
from autotape.frontend.operations.indexing import get_elements
from autotape.frontend.operations.iteration import iterate
from autotape.frontend.operations.iterators import Watched
from autotape.frontend.operations.lending import Loan, as_key, lend
from autotape.frontend.operations.methods import is_read, special
from autotape.frontend.operations.text import make_text, shown
from autotape.frontend.rewriting.conversion import is_rewritten
from autotape.frontend.state.guards import Source
from autotape.frontend.state.kinds import UNSET, is_atom, is_live, is_record, like_tuple, refuse
from autotape.frontend.state.places import instance_dict, native_type
from autotape.frontend.state.session import Session
from autotape.frontend.state.stores import admit, is_outside, source_for
from autotape.introspection.environment import Environment
from autotape.introspection.libraries import is_users, title_of
from autotape.introspection.purity import module_of
from autotape.sizes.symbolic import Size, formula

_CONTEXT_MANAGER = contextlib.contextmanager(iter).__code__
_SINGLE_DISPATCH = functools.singledispatch(iter).__code__  # type: ignore[attr-defined]
_PRANGE = "numba.misc.special", "prange"
_CACHED = type(functools.cache(iter))
_CONVERSIONS = {float: "__float__", int: "__int__", complex: "__complex__", round: "__round__"}
_SLOTS = (MethodDescriptorType, WrapperDescriptorType)


def dispatch(
    session: Session, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], is_used: bool = True
) -> Any:
    if session.in_numba or module_of(function).startswith("numba"):
        function, args = _without_numba(function), list(map(_without_numba, args))
        kwargs = {name: _without_numba(value) for name, value in kwargs.items()}
    kind = type(function)
    if kind is FunctionType:
        if is_users(function):
            return call_python(session, function, args, kwargs)
        if function.__code__ is _CONTEXT_MANAGER and is_users(inner := function.__wrapped__):
            return contextlib.contextmanager(
                functools.partial(session.call, _held(session, function, inner))
            )(*args, **kwargs)
        if function.__code__ is _SINGLE_DISPATCH and args:
            choose = functools.partial(
                _held(session, function, function).dispatch, session.call(type, args[0])
            )
            return dispatch(session, _looked_up(session, choose, title_of(function)), args, kwargs, is_used)
        if session.reads and isinstance(op := getattr(function, "_op", None), Op) and op.scalar_code:
            session.reads.guards.require(
                "{0}()",
                session.reads.guards.fixed(Environment(op.body).is_current, f"what the op {op.name!r} reads"),
            )
    if kind in (FunctionType, BuiltinFunctionType, type) and function in BUILTINS:
        return BUILTINS[function](session, *args, **kwargs)
    if kind is MethodType:
        return _call_method(session, function.__func__, function.__self__, args, kwargs, is_used)
    if isinstance(function, Record):
        return _call_method(session, kind.__call__, function, args, kwargs, is_used)
    if isinstance(function, functools.partial):
        parts = [_part(session, function, name) for name in ("func", "args", "keywords")]
        return dispatch(
            session,
            parts[0],
            (*items_of(session, parts[1]), *args),
            {**items_of(session, parts[2]), **kwargs},
            is_used,
        )
    if kind in _SLOTS and args:
        function, args = function.__get__(args[0]), args[1:]
    if isinstance(function, BuiltinMethodType | MethodWrapperType) and not isinstance(
        function.__self__, ModuleType | type | None
    ):
        if (result := _call_native_method(session, function, args, kwargs)) is not NotImplemented:
            return result
    elif isinstance(function, type) and is_users(function):
        session.makes_state |= issubclass(function, Stateful)
        return instantiate(session, function, args, kwargs)
    elif method := special(session, function, "__call__"):
        return method(*args, **kwargs)
    elif (result := _call_wrapped(session, function, args, kwargs)) is not NotImplemented:
        return result
    elif function in (float, int, complex, round) or module_of(function) in ("math", "cmath"):
        if (
            args
            and function in _CONVERSIONS
            and (method := special(session, args[0], _CONVERSIONS[function]))
        ):
            return method(*args[1:], **kwargs)
        args, loan = lend(session, args, stacks=True)
        if (
            any(map(is_live, loan.tensors))
            and (result := call_math(session, function, *args, **kwargs)) is not NotImplemented
        ):
            return result
        if loan.sizes and not kwargs and all(type(x) in (Size, int, float) for x in args):
            return _of_sizes(function, *args)
        return function(*args, **kwargs)
    if isinstance(function, type):
        session.makes_state |= issubclass(function, Stateful | Variable)
        if issubclass(function, BaseException):
            return function(*args, **kwargs)
    return call_library(session, function, args, kwargs, is_used)


def _of_sizes(function: Any, *args: Any) -> Any:
    if function is int and len(args) == 1 and args[0].is_whole:
        return args[0]
    found = formula(function, *args)
    return found if type(found.example) in (int, float) else found.number()


def _without_numba(value: Any) -> Any:
    """NumPy's type for one of numba's, and `range` for `prange`."""
    if type(value).__module__ == "numba.core.types.scalars":
        return np.dtype(value.name).type
    return range if type(value) is type and (value.__module__, value.__name__) == _PRANGE else value


def _call_method(
    session: Session, function: Any, owner: Any, args: Sequence[Any], kwargs: Mapping[str, Any], is_used: bool
) -> Any:
    if is_read(function, owner):
        return call_python(session, function, (owner, *args), kwargs)
    name = getattr(function, "__name__", "")
    is_wrapper = (
        type(function) in (*_SLOTS, _CACHED) or is_users(type(function)) or hasattr(function, "py_func")
    )
    if is_wrapper or (is_users(type(owner)) and is_users(getattr(function, "__wrapped__", None))):
        return dispatch(session, function, (owner, *args), kwargs, is_used)
    if name in ("__setattr__", "__delattr__"):
        return assign_attribute(session, owner, args[0], (*args, UNSET)[1], function)
    if name == "_replace" and isinstance(owner, tuple):
        return function(like_tuple(type(owner), items_of(session, owner)), **kwargs)
    if isinstance(owner, ANY_CONTAINER) and hasattr(native_type(owner), name):
        return call_container_method(session, owner, name, args, kwargs)
    if isinstance(owner, tuple) or is_record(owner):
        owner = lend(session, owner)[0]
    return call_library(session, MethodType(function, owner), args, kwargs, is_used)


def _call_native_method(session: Session, method: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    owner, name = method.__self__, method.__name__
    if name in ("__setattr__", "__delattr__"):
        return assign_attribute(
            session, owner, args[0], (*args, UNSET)[1], getattr(method.__objclass__, name)
        )
    if name == "__getattribute__":
        return look_up(session, owner, *args)
    if name == "__init__" and method.__objclass__ in (object, BaseException, Exception):
        return method(*args, **kwargs)
    if name == "__next__":
        return next(Watched(owner))
    if isinstance(owner, ANY_CONTAINER):
        return call_container_method(session, owner, name, args, kwargs)
    if isinstance(owner, str):
        given = [list(iterate(session, x)) if name == "join" else shown(session, x) for x in args]
        return session.fresh(
            make_text(session, method, *given, **{key: shown(session, x) for key, x in kwargs.items()})
        )
    return NotImplemented


def _call_wrapped(session: Session, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls the Python behind a compiled, vectorised or cached function."""
    if type(function) is _CACHED or function is logging.getLogger:
        _held(session, function, function)
        keys = [as_key(session, x) for x in args], {key: as_key(session, x) for key, x in kwargs.items()}
        return _looked_up(session, functools.partial(function, *keys[0], **keys[1]), title_of(function))
    if isinstance(function, np.vectorize) or hasattr(function, "_dispatcher"):
        inner = function.pyfunc if isinstance(function, np.vectorize) else function._dispatcher.py_func
        (args, kwargs), loan = lend(session, (args, kwargs))
        if session.reads or any(map(is_live, loan.tensors)):
            return _call_for_each(session, function, _held(session, function, inner), args, kwargs, loan)
        return function(*args, **kwargs)
    if not hasattr(type(function), "__get__") or (inner := instance_dict(function).get("py_func")) is None:
        return NotImplemented
    is_numba = module_of(type(function)).startswith("numba")
    if session.reads is None and not (is_tracing() or session.buffers):
        (lent, options), loan = lend(session, (args, kwargs), looks_into_objects=False)
        if not is_numba or not (loan.tensors or active().records):
            return function(*lent, **options)
    session.in_numba += is_numba
    try:
        return dispatch(session, _held(session, function, inner), args, kwargs)
    finally:
        session.in_numba -= is_numba


def _looked_up(session: Session, look_up: Callable[[], Any], title: str) -> Any:
    """What a cache or a registry gives, which each call asks for again."""
    if session.reads is None:
        return look_up()
    return admit(
        session, look_up(), Source(f"{session.reads.guards.constant(look_up)}()", f"the result of {title}")
    )


def _call_for_each(
    session: Session, function: Any, inner: Any, args: Sequence[Any], kwargs: Mapping[str, Any], loan: Loan
) -> Any:
    if kwargs or getattr(function, "signature", None) or getattr(function, "excluded", None):
        refuse(f"calls {title_of(inner)}, which is vectorised with options")
    shape = np.broadcast_shapes(*map(np.shape, args))
    columns = [
        np.broadcast_to(x if isinstance(x, Tensor) else np.asarray(x), shape).reshape(-1) for x in args
    ]
    rows = Indexed(math.prod(shape), lambda i: [get_elements(session, x, i) for x in columns])
    mixed = session.mixed_types
    results = collect(session, rows, lambda row: session.call(inner, *row), ())
    stacked, dtypes = session.call(np.array, results), getattr(function, "otypes", None)
    if isinstance(function, np.vectorize) and not dtypes and results:
        if session.mixed_types > mixed:
            refuse(f"vectorises {title_of(inner)}, whose first result decides the dtype. Give otypes")
        dtypes = [session.call(np.array, item_at(session, results, 0)).dtype]
    return (stacked.astype(dtypes[0]) if dtypes else stacked).reshape(shape)


def _held(session: Session, wrapper: object, inner: Any) -> Any:
    """What a library's wrapper holds for good."""
    if session.reads and (is_outside(session, wrapper) or id(wrapper) not in session.passed):
        session.reads.pin(wrapper)
        adopt_callable(session, inner)
    return inner


def adopt_callable(session: Session, value: Any) -> None:
    """A library has handed over this function or object. Unless the trace made it, it has always held it."""
    is_made = id(value) in session.passed or (isinstance(value, FunctionType) and is_rewritten(value))
    if session.reads and not is_made and not is_atom(value) and not is_outside(session, value):
        if isinstance(value, MethodType | BuiltinMethodType):
            adopt_callable(session, value.__self__)
        else:
            session.reads.adopt(value, title_of(value))


def _part(session: Session, function: functools.partial[Any], name: str) -> Any:
    source = source_for(session, function)
    return (
        admit(session, getattr(function, name), source.child(f".{name}"))
        if source
        else getattr(function, name)
    )
