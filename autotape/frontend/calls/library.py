"""Calls the functions of libraries, as they are or through our counterparts."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import BuiltinMethodType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autotape.core.convert import operand
from autotape.core.dispatch import example_number, untransformed
from autotape.core.tensor import Tensor, WeakTensor
from autotape.core.tree import Record, flatten, tree_map
from autotape.core.variable import Stateful
from autotape.core.versions import Versioned
from autotape.errors import TraceError, user_frame, user_line
from autotape.frontend.calls.counterparts import call_counterpart, call_tensor_method, draw
from autotape.frontend.effects.deferred import defer
from autotape.frontend.operations.containers import ANY_CONTAINER
from autotape.frontend.operations.items import refuse_change
from autotape.frontend.operations.lending import Loan, lend, refuse_stale_arrays
from autotape.frontend.operations.numbers import require_fit
from autotape.frontend.operations.snapshots import guard_object, noting_changes
from autotape.frontend.operations.text import shown
from autotape.frontend.state.buffers import for_writing, note_cut, outside_root, resolved
from autotape.frontend.state.kinds import SIMPLE, as_traced_number, is_atom, is_live, refuse
from autotape.frontend.state.session import Session
from autotape.frontend.state.stores import is_outside
from autotape.graph.ir import Value
from autotape.introspection.libraries import words
from autotape.introspection.purity import is_pure, is_report, is_source, module_of
from autotape.ops.numpy.shapes import moveaxis
from autotape.sizes.symbolic import as_numbers, has_sizes, replaced
from autotape.tape.tape import Tape

# These write into their first argument.
_WRITING = words("fill_diagonal copyto put putmask place put_along_axis at")
_TARGETS = words("a arr dst")  # its names
_WRITING_METHODS = words("fill resize setflags sort partition")
# These give views, and so need not look at an outside array's values.
_VIEWING = words(
    "asarray asanyarray reshape ravel transpose swapaxes squeeze expand_dims moveaxis flip atleast_1d "
    "atleast_2d"
)
_DESCRIBING = (np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj)
_LIKE = (np.zeros_like, np.ones_like, np.empty_like)
_OF_SHAPES = words("zeros ones empty full arange eye identity tri broadcast_to tile")
_OF_NUMBERS = words("array asarray prod float32 float64 int32 int64")
_JOINING = frozenset(["stack", "concatenate", "concat", "vstack", "hstack", "column_stack", "dstack"])
_PASSING_ON = (
    "autotape.transforms",
    "autotape.optimize",
    "autotape.integrate",
)  # these hand their arguments to the user's function
_TAKING_STACKS = _JOINING | {"array", "asarray", "tensor", "mean", "sum"}


def call_library(
    session: Session, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], is_used: bool
) -> Any:
    name = getattr(function, "__name__", type(function).__name__)
    if is_pure(function):
        return _call_pure(session, function, name, list(args), dict(kwargs))
    if session.reads is None:
        return _call_uncompiled(session, function, name, args, kwargs)
    if is_source(function):
        if session.in_numba:
            refuse("draws from numba's generator")
        if kwargs.get("out") is not None:
            refuse(f"lets {name} write into an array")
        if module_of(function) == "time":  # clocks are read before the compiled code runs
            if session.has_read_clock:
                refuse("measures time")
            session.has_read_clock = True
        present = functools.partial(_as_it_is_now, session)
        return draw(session, function, list(map(present, args)), {k: present(x) for k, x in kwargs.items()})
    if is_report(function) and not (is_used and name not in ("print", "write", "warn")):
        if name == "exception" or kwargs.get("exc_info") or kwargs.get("stack_info"):
            refuse("logs a traceback")
        return defer(
            session,
            _caller_at(user_frame()),
            [function, *[shown(session, x) for x in args]],
            {k: shown(session, x) for k, x in kwargs.items()},
        )
    refuse(f"calls {name}, which may have effects")


def _as_it_is_now(session: Session, value: Any) -> Any:
    """An outside container that the function has not changed needs no guards: each call passes it on."""
    is_changed = id(value) in session.appended or any(x.place.owner is value for x in session.stores.values())
    if isinstance(value, ANY_CONTAINER) and is_outside(session, value) and not is_changed:
        return value
    return as_numbers(lend(session, value, copies=True)[0])


def _caller_at(frame: FrameType) -> Callable[..., Any]:
    """Makes calls that seem to come from this line, for warnings and log records name theirs."""
    code = (lambda function, /, *args, **kwargs: function(*args, **kwargs)).__code__.replace(
        co_filename=frame.f_code.co_filename, co_name=frame.f_code.co_name, co_firstlineno=frame.f_lineno
    )
    return FunctionType(code, frame.f_globals)


def _call_uncompiled(
    session: Session, function: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if (
        is_source(function)
        and module_of(function) != "time"
        and (example_number()[1] != 1 or session.is_nested())
    ):
        raise TraceError(
            f"{name} at {user_line()} would give all examples of a vmap, or all steps of a traced loop, "
            "the same numbers. Use an at.random.Generator, or draw outside."
        )
    args, kwargs = (
        tree_map(functools.partial(resolved, session), (args, kwargs)) if session.buffers else (args, kwargs)
    )
    if is_source(function) and any(map(is_live, [*args, *kwargs.values()])):
        return draw(session, function, args, kwargs)
    if is_report(function):
        return _caller_at(user_frame())(function, *args, **kwargs)
    return (
        session.calls.call(function, *args, **kwargs)
        if session.calls.is_next(function)
        else function(*args, **kwargs)
    )


def _call_pure(session: Session, function: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    owner = function.__self__ if isinstance(function, MethodType | BuiltinMethodType) else None
    owner = None if isinstance(owner, ModuleType | type) else owner
    package = module_of(function).partition(".")[0]
    is_ours, is_method_of_array = package == "autotape", type(owner) is np.ndarray
    if is_method_of_array:
        args.insert(0, owner)
    elif name in _WRITING and not args and kwargs.keys() & _TARGETS:
        args = [kwargs.pop(key) for key in inspect.signature(function).parameters if key in _TARGETS]
    first = args[0] if args else None
    if (
        type(first) is np.ndarray
        and not is_ours
        and (result := _without_values(session, function, name, args, kwargs)) is not None
    ):
        return result
    if isinstance(function, np.ufunc) and len(args) == function.nin + 1:
        kwargs["out"] = args.pop()
    writes_first = not is_ours and (name in _WRITING or (is_method_of_array and name in _WRITING_METHODS))
    target = (
        args.pop(0)
        if writes_first and type(first) is np.ndarray
        else kwargs.pop("out", None)
        if type(kwargs.get("out")) is np.ndarray
        else None
    )
    subject = (
        function
        if owner is None and not isinstance(function, FunctionType | type)
        else None
        if is_method_of_array
        else owner
    )
    takes_tensors = is_ours or isinstance(resolved(session, target), Tensor)
    stacks = name in _TAKING_STACKS if is_ours else package in ("numpy", "scipy")
    (args, kwargs), loan = lend(
        session, (args, kwargs), takes_tensors=takes_tensors, stacks=stacks, looks_into_objects=not is_ours
    )
    if loan.sizes and not is_ours:
        args, kwargs = _with_sizes(function, name, args, kwargs, loan)
    if package == "numpy" and name in ("array", "asarray"):
        dtype = kwargs.get("dtype", (*args, None, None)[1])
        for number in loan.tensors:
            if dtype is not None and type(number) is WeakTensor:
                require_fit(session, number, np.dtype(dtype))
    if loan.has_generator and not module_of(function).startswith(_PASSING_ON):
        refuse("passes a generator of random numbers to a library")
    if subject is not None:
        _prepare_owner(session, subject, name, kwargs, loan)
    if target is not None:
        written = for_writing(session, target, bool(loan.stand_ins) or any(map(is_live, loan.tensors)))
        if isinstance(written, Tensor):
            session.refuse_foreign_write(written)
            loan.tensors.append(written)
        args, kwargs = ([written, *args], kwargs) if writes_first else (args, {**kwargs, "out": written})
    if function is np.errstate and "raise" in kwargs.values() and session.reads:
        refuse("asks NumPy to raise for floating-point errors")
    with noting_changes(session, loan.modules):
        if is_method_of_array:
            this = operand(args[0]) if loan.tensors and type(args[0]) is np.ndarray else args[0]
            result = (
                call_tensor_method(session, this, name, args[1:], kwargs)
                if isinstance(this, Tensor)
                else getattr(this, name)(*args[1:], **kwargs)
            )
        elif isinstance(owner, Tensor):
            result = call_tensor_method(session, owner, name, args, kwargs)
        elif name in _JOINING and stacks and isinstance(args[0] if args else None, Tensor):
            result = _joined(name, *args, **kwargs)
        elif (loan.tensors or loan.stand_ins) and package in ("numpy", "scipy"):
            result = call_counterpart(session, function, args, kwargs, loan)
        elif package == "scipy" and not untransformed() and any(map(callable, [*args, *kwargs.values()])):
            # A solver, whose function may take tensors from its closure.
            result = operand(0.0).__array_function__(function, (), args, kwargs)  # type: ignore[attr-defined]
        else:
            result = function(*args, **kwargs)
    return (
        _noted(session, result, loan, is_ours and owner is None and not hasattr(function, "__wrapped__"))
        if target is None or result is None
        else target
    )


def _with_sizes(function: Any, name: str, args: Any, kwargs: Any, loan: Loan) -> tuple[Any, Any]:
    """Only our counterparts of NumPy's functions can take sizes that vary."""
    is_ufunc, is_numpy = isinstance(function, np.ufunc), module_of(function).startswith("numpy")
    if is_ufunc or (is_numpy and name in _OF_NUMBERS):
        args = replaced(args, as_traced_number)
        loan.tensors += [x for x in flatten(args)[0] if isinstance(x, Tensor)]
    elif is_numpy and name in _OF_SHAPES and not loan.tensors:
        loan.tensors.append(operand(0.0))  # which leads the call to the counterpart
    elif not (is_numpy and loan.tensors):
        as_numbers(loan.sizes)
    return args, kwargs


def _without_values(
    session: Session, function: Any, name: str, args: list[Any], kwargs: dict[str, Any]
) -> Any:
    """The result, if it tells nothing of the values in an outside array."""
    array, rest = args[0], (*args[1:], *kwargs.values())
    if (
        outside_root(session, array) is None
        or resolved(session, array) is not array
        or has_sizes(rest)
        or not is_atom(tuple([x for x in rest if not isinstance(x, type)]))
    ):
        return None
    if function in _DESCRIBING or function in _LIKE:
        return session.fresh(function(*args, **kwargs))
    if name in _VIEWING:
        result = function(*args[getattr(function, "__self__", None) is array :], **kwargs)
        return result if note_cut(session, result, array) else None
    return None


def _prepare_owner(session: Session, owner: Any, name: str, kwargs: Mapping[str, Any], loan: Loan) -> None:
    """The object whose method is called."""
    if isinstance(owner, Tape):
        # A loop carries copies, which the tape does not know.
        is_in_loop = any(
            region.is_loop and region.first_id > session.age(owner) for region in session.regions
        )
        if is_outside(session, owner) or is_in_loop or (session.is_older(owner) and name != "gradient"):
            refuse("uses a tape that was made outside the function, the loop or the branch")
        if any(id(x) in session.rows for x in loan.tensors):
            refuse("asks a tape about values that a traced loop has appended to a list")
    elif isinstance(owner, Tensor):
        if name in _WRITING or name in _WRITING_METHODS:
            session.refuse_foreign_write(owner)
    elif isinstance(owner, Versioned):
        loan(owner)
    elif not isinstance(owner, Stateful | Record | np.ufunc) and type(owner) not in SIMPLE:
        if is_outside(session, owner):
            guard_object(session, owner)
        refuse_stale_arrays(session, owner)
        if kwargs.get("inplace") or name in (
            "insert",
            "pop",
            "update",
            "setdiag",
            "send",
            "throw",
            "close",
            "enter_context",
        ):
            refuse_change(session, owner, loan)


def _noted(session: Session, result: Any, loan: Loan, is_ours: bool) -> Any:
    for part in result if type(result) in (list, tuple) else [result]:
        if type(part) is np.ndarray and any(note_cut(session, part, array) for array in loan.outside_arrays):
            continue
        if is_ours and type(part) is Tensor and session.reads:
            session.as_tensors.add(part._data if type(part._data) is Value else None)
        if (
            id(part) not in session.ages
            and not is_outside(session, part)
            and not isinstance(part, Tensor | Stateful)
            and id(part) not in loan.given
        ):
            session.fresh(part)
    return session.fresh(result) if type(result) is list else result


def _joined(name: str, rows: Tensor, axis: int = 0, **options: Any) -> Tensor:
    """What joining the rows of a tensor gives, without taking them apart."""
    if options or (name == "concatenate" and (axis is None or rows.ndim < 2)):
        return getattr(np, name)(list(rows), *[axis] * (name in ("stack", "concatenate")), **options)
    rank = rows.ndim - 1
    if name == "stack":
        return moveaxis(rows, 0, axis).copy()
    if rank < 2 and name in ("vstack", "column_stack", "dstack"):
        table = rows.reshape(len(rows), -1)
        return {"vstack": table, "column_stack": table.T, "dstack": table.T[None]}[name].copy()
    if (rank == 0 and name == "hstack") or (rank == 2 and name == "dstack"):
        return moveaxis(rows, 0, -1).copy()
    axis = {"vstack": 0, "hstack": min(rank - 1, 1), "column_stack": 1, "dstack": 2}.get(name, axis) % rank
    moved = moveaxis(rows, 0, axis)
    return moved.reshape(*moved.shape[:axis], -1, *moved.shape[axis + 2 :]).copy()
