"""`solve_ivp` and `odeint`: their arguments, the compiled integration, and their results."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate, optimize

from autotape.control.closed import closed
from autotape.core.convert import cast, operand, snapshot
from autotape.core.dispatch import active, is_tracing
from autotape.core.tensor import Tensor, TensorLike
from autotape.core.tree import flatten, tree_map
from autotape.errors import ArgumentError, UnsupportedError
from autotape.frontend.effects.templates import Later
from autotape.frontend.state.kinds import expect
from autotape.frontend.state.session import current, invoke
from autotape.frontend.uncompiled import call_as_written
from autotape.graph.ir import specs_of
from autotape.integrate.compiled import compiled_for
from autotape.integrate.events import Event
from autotape.integrate.methods import METHODS
from autotape.integrate.solutions import Ends, OdeSolution
from autotape.integrate.stepping import FAILED, FINISHED, INTERRUPTED, History, Integration, Tolerances
from autotape.introspection.libraries import title_of
from autotape.ops.declare import refuse_options
from autotape.ops.numpy.arranging import atleast_1d
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.creation import asarray
from autotape.ops.numpy.elementwise import stop_gradient_op, where
from autotape.ops.numpy.logic import isfinite
from autotape.ops.numpy.shapes import broadcast_to, concatenate, stack
from autotape.ops.slopes import trusted_if, with_slopes_of
from autotape.optimize.results import Field, TracedResult
from autotape.optimize.search import has_values
from autotape.transforms.boundary import to_arrays, wants_arrays

Callback = Callable[..., Any]
_DOUBLE = np.dtype(float)
_MESSAGES = {
    FAILED: "Required step size is less than spacing between numbers.",
    FINISHED: "The solver successfully reached the end of the integration interval.",
    INTERRUPTED: "A termination event occurred.",
}
# The steps and the occurrences of an event that are first made room for, within so many elements. Eager code
# runs again with more, and compiled code that needs more runs uncompiled.
FIRST_ROOM, EVENT_ROOM, MOST_ELEMENTS = 2**11, 32, 2**20
_HINTS = "jac", "jac_sparsity", "lband", "uband"  # the Jacobian is exact, and its pattern is found


class _Plan(NamedTuple):
    """What a compiled integration is compiled for."""

    method: str
    call: str  # how the user's function takes its arguments: "plain", "vectorized" or "odeint"
    is_differentiated: bool
    room: int
    event_room: int


class _Solved(NamedTuple):
    t: Tensor
    y: Tensor
    counts: Tensor  # the status, the attempts, the steps, and how many of the wanted times were reached
    samples: Tensor | None
    history: History | None
    events: list[tuple[Tensor, Tensor, int]]  # the count, the rows, and the occurrence that is terminal


def _event(function: Callback, args: tuple[Any, ...], specs: Any) -> Event:
    terminal, direction = (
        call_as_written(getattr, function, name, 0) or 0 for name in ("terminal", "direction")
    )
    if terminal < 0 or terminal != int(terminal):
        raise ArgumentError("the `terminal` attribute of an event must be a boolean or a positive integer")

    def level(t: Tensor, y: Tensor) -> Tensor:
        return cast(asarray(call_as_written(function, t, y.copy(), *args)), _DOUBLE).reshape(())

    traced = closed(level, specs, title_of(function)) if is_tracing() else level
    return Event(traced, int(terminal), int(direction > 0) - int(direction < 0))


def _integrated(
    fun: Callback,
    events: Sequence[Callback],
    args: tuple[Any, ...],
    span: Tensor,
    y0: Tensor,
    times: Tensor | None,
    tolerances: Tolerances,
    plan: _Plan,
) -> _Solved:
    def rates(t: Tensor, y: Tensor) -> Tensor:
        own = (y[:, None] if plan.call == "vectorized" else y).copy()
        given = own._data
        found = asarray(call_as_written(fun, *((own, t) if plan.call == "odeint" else (t, own)), *args))
        if operand(own)._data is not given:
            raise UnsupportedError(
                f"{title_of(fun)} writes into the solver's state. Write into a copy of it."
            )
        if found.size not in (1, y.size) or (found.dtype.kind == "c" and y.dtype.kind != "c"):
            raise ArgumentError(
                f"{title_of(fun)} gave {found.dtype} of shape {found.shape} for a state of {y.dtype} of "
                f"shape {y.shape}. They must match."
            )
        return broadcast_to(cast(found, y.dtype).reshape(-1), y.shape).copy()

    span, y0 = operand(span), operand(y0)
    specs, limits = specs_of([span[0], y0]), tree_map(stop_gradient_op, tolerances)
    f = closed(rates, specs, title_of(fun)) if is_tracing() else rates
    listed = [_event(each, args, specs) for each in events]
    loop = Integration(
        f, METHODS[plan.method], (span[0], span[1]), y0, limits, listed, plan.is_differentiated
    )
    end = loop.run(None if times is None else operand(times), plan.room, plan.event_room)
    now = with_slopes_of(end.t, end.t + where(end.status == FAILED, np.nan, 0.0) * end.y.real.sum())
    t, y, samples, history, rows = tree_map(
        functools.partial(trusted_if, end.status != FAILED),
        (now, end.y, end.samples, end.history, [x.rows for x in end.occurrences]),
    )
    found = [
        (x.total, own, each.terminal) for x, own, each in zip(end.occurrences, rows, listed, strict=True)
    ]
    return _Solved(t, y, stack([end.status, end.attempts, end.steps, end.reached]), samples, history, found)


def _solved(fun: Callback, *given: Any, plan: _Plan) -> _Solved:
    solve: Callback = (
        _integrated if is_tracing() else functools.partial(invoke, compiled_for(_integrated, fun))
    )
    solved: _Solved = solve(fun, *given, plan)
    if not has_values():
        return solved
    needs = int(solved.counts[2]) + 1 if plan.room else 0, max([int(x[0]) for x in solved.events], default=0)
    if needs[0] <= plan.room and needs[1] <= plan.event_room:
        return solved
    room, event_room = (
        max(had, 2 ** x.bit_length() * bool(x)) for had, x in zip(plan[3:], needs, strict=True)
    )
    return _solved(fun, *given, plan=plan._replace(room=room, event_room=event_room))


def _is_differentiated() -> bool:
    """If not, the steps are SciPy's own. A compiled function is then traced again when a tape needs it."""
    session, top = current(), active()
    *_, end = top.chain()
    if session.reads and not top.records and end is session.reads.tracer:
        session.assumes_no_tape = True
        return False
    return bool(top.records) or is_tracing()


def _within_gaps(tolerances: Tolerances, times: Tensor) -> Tolerances:
    """The stiff method takes longer steps than SciPy's, and could miss a pulse that the times resolve."""
    widest = abs(times[1:] - times[:-1]).max(initial=0)
    return tolerances._replace(max_step=where(widest > 0, np.minimum(tolerances.max_step, widest), np.inf))


def _padded(times: Tensor | None) -> Tensor | None:
    """So that eager code with ever new numbers of times compiles few programs."""
    if times is None or is_tracing() or not len(times):
        return times
    return times[np.minimum(np.arange(2 ** (len(times) - 1).bit_length()), len(times) - 1)]


def _initial_state(y0: TensorLike) -> Tensor:
    start = snapshot(y0)
    if start.ndim != 1:
        raise ArgumentError(f"y0 must be a vector, but has shape {start.shape}")
    start = cast(start, np.result_type(start.dtype, float))
    return checked(start, isfinite(start), "all elements of y0 must be finite")


def _tolerances(
    n: int,
    rtol: TensorLike = 1e-3,
    atol: TensorLike = 1e-6,
    max_step: TensorLike = np.inf,
    first_step: TensorLike = None,
) -> Tolerances:
    rtol, atol, max_step = (cast(x, _DOUBLE) for x in (rtol, atol, max_step))
    if atol.shape not in ((), (n,)):
        raise ArgumentError(f"atol has shape {atol.shape}, but the state has {n} elements")
    first = None if first_step is None else cast(first_step, _DOUBLE)
    return Tolerances(
        np.maximum(rtol, 100 * np.finfo(float).eps),
        checked(atol, atol >= 0, "atol must not be negative"),
        checked(max_step, max_step > 0, "max_step must be positive"),
        None if first is None else checked(first, first > 0, "first_step must be positive"),
    )


def solve_ivp(
    fun: Callback,
    t_span: Sequence[TensorLike],
    y0: TensorLike,
    method: Any = "RK45",
    t_eval: TensorLike = None,
    dense_output: bool = False,
    events: Callback | Sequence[Callback] | None = None,
    vectorized: bool = False,
    args: Sequence[Any] | None = None,
    **options: Any,
) -> Any:
    """The solution of `dy/dt = fun(t, y, *args)`, with derivatives by all that it depends on.

    RK45, RK23 and DOP853 are SciPy's methods. Radau, BDF and LSODA are all answered by a Rosenbrock method.

    Limit: `fun` is compiled, in eager code too. Derivatives are NaN if the solver fails, or by what moves a
    jump of `fun`.
    """
    name = getattr(method, "__name__", method)
    if name not in METHODS or method not in (name, getattr(integrate, name)):
        raise ArgumentError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    tuning = {key: options.pop(key) for key in Tolerances._fields if key in options}
    refuse_options("integrate.solve_ivp", **{key: x for key, x in options.items() if key not in _HINTS})
    gives_arrays = wants_arrays(flatten((t_span, y0, t_eval, args))[0])
    span, start = cast(snapshot(t_span), _DOUBLE), _initial_state(y0)
    times = None if t_eval is None else cast(snapshot(t_eval), _DOUBLE)
    if span.shape != (2,) or (times is not None and times.ndim != 1):
        raise ArgumentError("t_span must be two numbers, and t_eval a vector")
    if times is not None:
        times = checked(times, (times >= span.min()) & (times <= span.max()), "t_eval must lie within t_span")
        is_sorted = (np.diff(times) * (span[1] - span[0]) > 0).all() | (span[0] == span[1])
        times = checked(times, is_sorted, "t_eval must run from the start of t_span towards its end")
    listed = [] if events is None else [events] if callable(events) else list(events)
    has_history = dense_output or (times is None and has_values())
    room = int(np.clip(MOST_ELEMENTS // (1 + 8 * len(start)), 16, FIRST_ROOM)) if has_history else 0
    plan = _Plan(name, "vectorized" if vectorized else "plain", _is_differentiated(), room, EVENT_ROOM)
    tolerances = _tolerances(len(start), **tuning)
    if times is not None and METHODS[name].is_implicit:
        tolerances = _within_gaps(tolerances, concatenate([span[:1], times, span[1:]]))
    solved = _solved(fun, listed, tuple(args or ()), span, start, _padded(times), tolerances, plan=plan)
    fields = _fields(solved, plan, span, start, times)
    fields |= {} if dense_output else {"sol": lambda: None}
    fields |= {"t_events": lambda: None, "y_events": lambda: None} if events is None else {}
    if not has_values():
        return TracedResult(fields)
    result = {key: field() for key, field in fields.items()}
    for key in ("t", "y", "t_events", "y_events") if gives_arrays else ():
        result[key] = to_arrays(result[key])
    return optimize.OptimizeResult(result)


def _fields(solved: _Solved, plan: _Plan, span: Tensor, y0: Tensor, times: Tensor | None) -> dict[str, Field]:
    is_known, method = has_values(), METHODS[plan.method]
    status, attempts, steps, reached = solved.counts.numpy().tolist() if is_known else solved.counts
    factorisations = attempts * method.is_implicit

    ends = Ends(stack([span[0], solved.t]), 0, True), Ends(stack([y0, solved.y], -1), 1, True)

    def path(of_states: bool) -> Any:
        if times is not None:
            expect(
                is_known or reached >= len(times),
                "uses an ODE's solution that has ended before all of t_eval",
            )
            rows: Any = solved.samples if of_states else times
            return rows[: min(reached, len(times)) if is_known else len(times)].T
        if not is_known:
            return ends[of_states]
        last = solved.y if of_states else solved.t
        assert solved.history is not None
        return concatenate([solved.history[of_states][:steps], last[None]]).T

    def occurrences(of_states: bool) -> list[Any] | _PerEvent:
        def of_event(count: Tensor, rows: Tensor, terminal: int) -> Any:
            part = rows[:, 1:] if of_states else rows[:, 0].real
            if is_known:
                return part[: int(count)] if count or not of_states else part[:0, 0]
            if not terminal:  # the last row is overwritten, and so always has the latest
                return Ends(stack([part[0], part[np.clip(count - 1, 0, len(part) - 1)]]), 0, count > 0)
            expect(count == terminal, "uses a terminal event that has not occurred")
            return part

        found = [functools.partial(of_event, *each) for each in solved.events]
        return [each() for each in found] if is_known else _PerEvent(found)

    def dense() -> OdeSolution:
        expect(steps < plan.room, f"uses the dense output of more than {plan.room} steps")
        assert solved.history is not None
        return OdeSolution(solved.history, solved.counts[2], solved.t)

    return {
        "message": lambda: _MESSAGES[int(status)] if is_known else Later(lambda x: _MESSAGES[int(x)], status),
        "success": lambda: status >= 0,
        "status": lambda: status,
        "t": lambda: path(False),
        "y": lambda: path(True),
        "sol": dense,
        "t_events": lambda: occurrences(False),
        "y_events": lambda: occurrences(True),
        "nfev": lambda: 2 + attempts * method.evaluations,
        "njev": lambda: factorisations,
        "nlu": lambda: factorisations,
    }


class _PerEvent:
    """A list whose items are made when they are taken, since one event may not have occurred."""

    def __init__(self, items: Sequence[Field]) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, position: int) -> Any:
        return self._items[position]()


def odeint(
    func: Callback,
    y0: TensorLike,
    t: TensorLike,
    args: tuple[Any, ...] = (),
    Dfun: Callback | None = None,
    col_deriv: bool = False,
    full_output: bool = False,
    ml: int | None = None,
    mu: int | None = None,
    rtol: TensorLike = None,
    atol: TensorLike = None,
    tcrit: TensorLike = None,
    h0: float = 0.0,
    hmax: float = 0.0,
    hmin: float = 0.0,
    ixpr: bool = False,
    mxstep: int = 0,
    mxhnil: int = 0,
    mxordn: int = 12,
    mxords: int = 5,
    printmessg: bool = False,
    tfirst: bool = False,
) -> Any:
    """The states at the times `t`, in rows, from `y0` at `t[0]`. It uses the stiff method of `solve_ivp`.

    Options that tune LSODA or give it a Jacobian are idle. After a failure the states are NaN.

    Limit: it lacks `full_output`, `tcrit` and `hmin`.
    """
    refuse_options("integrate.odeint", full_output=full_output or None, tcrit=tcrit, hmin=hmin or None)
    gives_arrays, start = wants_arrays(flatten((y0, t, args))[0]), _initial_state(np.atleast_1d(operand(y0)))
    times = atleast_1d(cast(snapshot(t), _DOUBLE))
    if times.ndim != 1 or not times.size or start.dtype.kind == "c":
        raise ArgumentError("t must be a vector that is not empty, and y0 must be real. See solve_ivp.")
    times = checked(
        times, (times[1:] >= times[:-1]).all() | (times[1:] <= times[:-1]).all(), "t must rise or fall"
    )
    rtol, atol = (1.49012e-8 if x is None else x for x in (rtol, atol))
    tolerances = _tolerances(
        len(start), rtol, atol, where(operand(hmax) == 0, np.inf, hmax), abs(h0) if h0 else None
    )
    plan = _Plan("LSODA", "plain" if tfirst else "odeint", _is_differentiated(), 0, EVENT_ROOM)
    solved = _solved(
        func,
        [],
        args,
        times[np.array([0, -1])],
        start,
        _padded(times),
        _within_gaps(tolerances, times),
        plan=plan,
    )
    assert solved.samples is not None
    if has_values() and solved.counts[0] == FAILED:
        warnings.warn(_MESSAGES[FAILED], integrate.ODEintWarning, stacklevel=2)
    rows = (
        solved.samples[: len(times)] * where(np.arange(len(times)) < solved.counts[3], 1.0, np.nan)[:, None]
    )
    return rows.numpy() if gives_arrays else rows
