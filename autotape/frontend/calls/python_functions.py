"""Calls a function that is written in Python: rewritten, or if it has no source, under guards."""

import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from autotape.core.tensor import Tensor
from autotape.core.tree import flatten
from autotape.core.variable import Variable
from autotape.errors import NotCompilableError
from autotape.frontend.operations.containers import items_of
from autotape.frontend.operations.lending import lend
from autotape.frontend.operations.snapshots import watch
from autotape.frontend.rewriting.conversion import is_rewritten, rewritten
from autotape.frontend.state.guards import Source
from autotape.frontend.state.kinds import refuse
from autotape.frontend.state.session import Session
from autotape.frontend.state.stores import admit, is_outside
from autotape.introspection.libraries import is_users


def call_python(
    session: Session, function: FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    reads = session.reads
    if is_rewritten(function):
        if reads and is_outside(session, function):
            refuse("calls a function that an earlier call has defined")
        return function(*args, **kwargs)
    try:
        made = rewritten(function, session.hooks_cell)
    except NotCompilableError:
        if reads:
            raise
        made = None
    if made is None:
        return _without_source(session, function, args, kwargs)
    made.__defaults__, made.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    if reads and is_users(function):
        _guard(session, function, made)
    return (
        session.fresh(made(*args, **kwargs)) if inspect.isgeneratorfunction(made) else made(*args, **kwargs)
    )


def _guard(session: Session, function: FunctionType, made: FunctionType) -> None:
    reads = session.reads
    assert reads
    source = reads.adopt(function, function.__name__)
    reads.guards.require_same(
        function.__code__, source.child(".__code__", "")._replace(path=source.path * (not source.is_fixed))
    )
    if not source.is_fixed:
        reads.guards.require_same(function.__globals__, source.child(".__globals__", ""))
    reads.adopt(function.__globals__, "")
    for position, (name, cell) in enumerate(
        zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    ):
        if source.is_fixed:
            reads.adopt(cell, name)
        elif name != "__class__":
            reads.admit_any(cell, Source(f"{source.code}.__closure__[{position}]", name))
    if function.__defaults__:
        made.__defaults__ = tuple(
            items_of(session, admit(session, function.__defaults__, source.child(".__defaults__")))
        )
    if function.__kwdefaults__:
        made.__kwdefaults__ = dict(
            items_of(session, admit(session, function.__kwdefaults__, source.child(".__kwdefaults__")))
        )


def _without_source(
    session: Session, function: FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    args, kwargs = lend(session, (args, kwargs), takes_tensors=True, looks_into_objects=False)[0]
    if session.reads is None:
        return function(*args, **kwargs)
    leaves = flatten((args, kwargs))[0]
    objects = [
        getattr(leaf, "__wrapped__", leaf)
        for leaf in leaves
        if not isinstance(leaf, Tensor) or isinstance(leaf, Variable)
    ]
    found = watch(session, f"calls {function.__name__}, whose source cannot be had", function, *objects)
    if found.changes_containers and any(isinstance(x, list | dict) for x in (*args, *kwargs.values())):
        refuse(f"calls {function.__name__}, whose source cannot be had, and which may change its arguments")
    arrays = [x for x in found.objects.values() if isinstance(x, np.ndarray) and x.flags.writeable]
    for array in arrays:
        array.flags.writeable = False
    try:
        return function(*args, **kwargs)
    finally:
        for array in sorted(arrays, key=lambda x: x.base is not None):
            array.flags.writeable = True
