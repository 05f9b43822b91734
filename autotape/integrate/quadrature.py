"""Integrals of functions. Their derivatives are integrals too, each with a subdivision of its own."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import integrate

from autotape.control.closed import Closed, closed
from autotape.control.switches import switches_of
from autotape.core.convert import cast, operand
from autotape.core.dispatch import is_tracing, untransformed
from autotape.core.tensor import Array, Spec, Tensor, TensorLike, wrap
from autotape.core.tree import flatten
from autotape.errors import ArgumentError, UnsupportedError
from autotape.frontend.state.session import invoke
from autotape.graph.marks import chosen, spread
from autotape.integrate.compiled import compiled_for
from autotape.integrate.jumps import jump_slopes
from autotape.introspection.libraries import title_of
from autotape.ops.custom import CustomRule, custom_op
from autotape.ops.declare import refuse_options
from autotape.ops.numpy.elementwise import copy_op, stop_gradient_op, where
from autotape.ops.numpy.shapes import concatenate
from autotape.ops.slopes import trusted_if, with_slopes_of
from autotape.optimize.roots import bound, settings
from autotape.optimize.search import Lowering, OfTensors, Problem
from autotape.transforms.boundary import wants_arrays
from autotape.transforms.control_flow import scan
from autotape.transforms.jacobian import jacobian

_DOUBLE = np.dtype(float)
_CELLS = 256  # in each of which a jump of the integrand is looked for
MOST_ONE_BY_ONE = 8  # so many derivatives are integrated by QUADPACK, which copes better with poles


def _quadpack(
    f: Callable[[float], Array], a: float, b: float, size: int, is_first: bool, options: Any
) -> Any:
    """The integrals, their error, and whether they are as accurate as asked."""
    if size > MOST_ONE_BY_ONE:
        given = {name: options[name] for name in ("epsabs", "epsrel", "points")}
        total, error, info = integrate.quad_vec(
            f, a, b, limit=10 * options["limit"], full_output=True, **given
        )
        return total, error, info.success
    found = [integrate.quad(lambda t, i=i: f(t)[i], a, b, full_output=True, **options) for i in range(size)]
    failures = [each[3] for each in found if len(each) > 3]
    if failures and is_first:
        warnings.warn(failures[0], integrate.IntegrationWarning, stacklevel=2)
    return [each[0] for each in found], max(each[1] for each in found), not failures


def _integral(
    f: Closed, a: Tensor, b: Tensor, options: dict[str, Any], is_first: bool
) -> tuple[Tensor, Tensor]:
    """Of a vector."""
    size = f.graph.outputs[0].size

    def solve(lowered: Lowering, functions: list[OfTensors], a: Array, b: Array, points: Array) -> Any:
        values, given = lowered(functions[0]), {**options, "points": points if points.size else None}
        return _quadpack(lambda t: values(np.array(t, float)), float(a), float(b), size, is_first, given)

    specs = Spec((size,), _DOUBLE), Spec((), _DOUBLE), Spec((), np.dtype(bool))
    total, error, is_accurate = Problem("an integrand", a, f, compiles=True).solved(
        solve, [a, b, options["points"]], specs
    )

    def backward(upstreams: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
        # A graph that is run again puts its own tensors in the place of these, when an op meets them.
        low, high, points, *shared = map(copy_op, (a, b, options["points"], *f.shared))
        given = {**options, "points": points}
        return [None, None, *_gradients(upstreams[0], Closed(f.graph, shared), low, high, wanted[2:], given)]

    (result,) = custom_op(
        total,
        options["points"],
        a,
        b,
        *f.shared,
        count=1,
        backward=CustomRule(backward, "quad", is_exact=True),
    )
    result = with_slopes_of(result, result + _of_jumps(f, a, b, options["points"]))
    return trusted_if(is_accurate, result) if is_first else result * where(is_accurate, 1.0, np.nan), error


def _gradients(
    g: Tensor, f: Closed, a: Tensor, b: Tensor, wanted: Sequence[bool], options: dict[str, Any]
) -> list[Tensor | None]:
    """Of the limits, and of what the integrand takes from outside."""
    marks, size = wanted[2:], len(g)
    ends = [
        sign * g @ where(np.isinf(t), 0, f(where(np.isinf(t), 0, t))) if is_wanted else None
        for sign, t, is_wanted in zip((-1, 1), (a, b), wanted, strict=False)
    ]
    if not (sources := chosen(f.shared, marks)):
        return [*ends, *[None] * len(marks)]

    # By a large parameter the slopes are small, and would meet the absolute tolerance too soon.
    units = stop_gradient_op(concatenate([cast(np.maximum(abs(x), 1), _DOUBLE).ravel() for x in sources]))

    def slopes(t: Tensor) -> Tensor:
        def moved(parameters: list[Tensor]) -> Tensor:
            given = zip(spread(parameters, marks), f.shared, strict=True)
            return Closed(f.graph, [old if new is None else new for new, old in given])(t)

        rows = concatenate([cast(x, _DOUBLE).reshape(size, -1) for x in jacobian(moved)(sources)], 1)
        return (rows * units).ravel()

    rows = _integral(closed(slopes, [Spec((), _DOUBLE)], "an integrand's slopes"), a, b, options, False)[0]
    parts = np.split(g @ rows.reshape(size, -1) / units, np.cumsum([x.size for x in sources])[:-1])
    return [*ends, *spread([p.reshape(x.shape) for p, x in zip(parts, sources, strict=True)], marks)]


def _of_jumps(f: Closed, a: Tensor, b: Tensor, points: Tensor) -> Tensor | float:
    if not switches_of(lambda: f(a), f.shared)[2]:
        return 0.0
    shares = np.clip(np.linspace(0, 1, _CELLS + 1), 1e-12, 1 - 1e-12)
    angles, marked = np.arctan(a) + shares * (np.arctan(b) - np.arctan(a)), np.sort(points)
    even = where(np.isfinite(b - a), a + shares * (b - a), np.tan(angles))
    edges = stop_gradient_op(np.sort(concatenate([even, (marked[1:] + marked[:-1]) / 2])))

    def in_cell(before: Tensor, cell: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        def sample(share: Tensor) -> tuple[Tensor, Tensor]:
            value, found, _ = switches_of(lambda: f(cell[0] + share * (cell[1] - cell[0])), f.shared)
            return value, found.states

        after = switches_of(lambda: f(cell[1]), f.shared)[1]
        return after.states, jump_slopes(sample, before, after, wrap(np.array(True)))

    return scan(in_cell, switches_of(lambda: f(edges[0]), f.shared)[1].states, (edges[:-1], edges[1:]))[
        1
    ].sum()


def _traced(
    func: Callable[..., Any], a: Tensor, b: Tensor, points: Tensor, args: Any, is_complex: bool, options: Any
) -> Any:
    def parts(t: Tensor) -> Tensor:
        value = bound(func, args)(t)
        if value.size != 1 or (value.dtype.kind == "c" and not is_complex):
            raise ArgumentError(
                f"{title_of(func)} gave {value.dtype} of shape {value.shape}, and must give one real number, "
                "or with complex_func=True a complex one"
            )
        return cast(np.stack([value.real, value.imag] if is_complex else [value]).ravel(), _DOUBLE)

    f = closed(parts, [Spec((), _DOUBLE)], title_of(func))
    if any(x.dtype.kind == "c" for x in f.shared):
        raise UnsupportedError("at.integrate.quad lacks complex parameters. Pass their two parts.")
    total, error = _integral(
        f, operand(a), operand(b), {**settings(**options), "points": stop_gradient_op(points)}, True
    )
    return (total[0] + 1j * total[1], error * (1 + 1j)) if is_complex else (total[0], error)


def quad(
    func: Callable[..., Any],
    a: TensorLike,
    b: TensorLike,
    args: Any = (),
    full_output: bool = False,
    epsabs: float = 1.49e-08,
    epsrel: float = 1.49e-08,
    limit: int = 50,
    points: Sequence[float] | None = None,
    weight: str | None = None,
    wvar: Any = None,
    wopts: Any = None,
    maxp1: int = 50,
    limlst: int = 50,
    complex_func: bool = False,
) -> tuple[Any, Any]:
    """The integral from `a` to `b`, which may be infinite, and an estimate of its error, which has no slope.

    Limit: it lacks `full_output` and `weight`. Derivatives are NaN if QUADPACK does not reach the tolerance,
    or by what moves a jump of `func`.
    """
    refuse_options("integrate.quad", full_output=full_output or None, weight=weight, wvar=wvar, wopts=wopts)
    options = {"epsabs": epsabs, "epsrel": epsrel, "limit": limit}
    if untransformed():
        f, ends = bound(func, args), [operand(x).item() for x in (a, b)]
        found = integrate.quad(
            lambda t: f(t).item(), *ends, complex_func=complex_func, **settings(points=points, **options)
        )
        return found if wants_arrays(flatten((a, b, args))[0]) else (operand(found[0]), operand(found[1]))
    given = (
        func,
        cast(a, _DOUBLE),
        cast(b, _DOUBLE),
        cast([] if points is None else points, _DOUBLE),
        args,
        complex_func,
        options,
    )
    return _traced(*given) if is_tracing() else invoke(compiled_for(_traced, func), *given)
