"""Roots and fixed points. SciPy finds them, and the implicit function theorem gives their derivatives."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import optimize

from autotape.core.convert import cast, operand, snapshot, values
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.core.tree import flatten, tree_map
from autotape.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from autotape.frontend.state.kinds import refuse
from autotape.frontend.uncompiled import call_as_written
from autotape.introspection.libraries import title_of
from autotape.ops.numpy.creation import asarray
from autotape.ops.numpy.elementwise import stop_gradient_op
from autotape.optimize.implicit import Residual, as_root, is_followed
from autotape.optimize.results import Outcome
from autotape.optimize.search import Lowering, OfTensors, Problem, has_values
from autotape.transforms.boundary import wants_arrays
from autotape.transforms.reverse import grad

Function = Callable[..., Any]
_OF_SCALARS = "converged", "flag", "iterations", "function_calls"
_RTOL = 4 * float(np.finfo(float).eps)


def bound(f: Function, args: object, **kwargs: object) -> OfTensors:
    """A function of the unknown alone, which gives a tensor."""
    extra = args if isinstance(args, tuple) else (args,)
    return lambda x: asarray(call_as_written(f, x, *extra, **kwargs))


def settings(**options: Any) -> dict[str, Any]:
    """For SciPy, which needs their values."""
    if options.get("callback") is not None and not has_values():
        refuse("gives a solver a callback")
    return tree_map(
        lambda x: (
            values(x, "Using it as a solver's bound or option", False)[()] if isinstance(x, Tensor) else x
        ),
        options,
    )


def starting_point(x0: TensorLike) -> Tensor:
    start = snapshot(x0)
    return cast(start, np.result_type(start.dtype, float))


def _giving_numbers(f: Function) -> Function:
    def call(x: Array) -> Any:
        if np.iscomplexobj(value := f(x)) and not np.iscomplexobj(x):
            raise ArgumentTypeError("the function is complex at a real point. Start from a complex one.")
        return value[()]

    return call


class _Search:
    """`solver` takes functions of arrays in the place of `functions`, and then the arrays of `points`."""

    def __init__(
        self,
        solver: Function,
        functions: Sequence[Function | None],
        args: object,
        points: Sequence[TensorLike],
        reported: Sequence[str],
    ) -> None:
        assert functions[0] is not None
        self._gives_arrays = wants_arrays(flatten((points, args))[0])
        self._points = list(map(starting_point, points))
        given = [bound(f, args) for f in functions if f is not None]
        problem = Problem(title_of(functions[0]), self._points[0], *given)
        absent = [f is None for f in functions]

        def solve(lowered: Lowering, functions: list[OfTensors], *arrays: Array) -> Any:
            rest = map(_giving_numbers, map(lowered, functions))
            return solver(
                *[None if is_absent else next(rest) for is_absent in absent], *[x[()] for x in arrays]
            )

        self.f, self._outcome = problem.functions[0], Outcome(problem, solve, self._points, reported)

    def result(self, slack: TensorLike, residual: Residual | None = None, is_bracketed: bool = False) -> Any:
        if self._gives_arrays:
            return self._outcome.result(None, {})
        x, residual = self._outcome.x, residual or self.f
        if is_followed(residual, x, self._points[0]):
            success = self._outcome.success
            if is_bracketed:  # a change of sign may be a jump or a pole
                at_root, *at_ends = (
                    abs(stop_gradient_op(residual(point))) for point in (x, *self._points[-2:])
                )
                success, slack = (
                    operand(False),
                    np.where(at_root <= np.maximum(*at_ends), 10 * slack, -np.inf),
                )
            x = as_root(residual, x, success, self._points[0], slack)
        return self._outcome.result(x, {"x": x, "root": x, "fun": lambda: self.f(x)})


def _flat(x0: TensorLike) -> TensorLike:
    return np.ravel(x0) if wants_arrays(flatten(x0)[0]) else asarray(x0).ravel()


def _apart(f: Function, *derivatives: Any) -> list[Function | None]:
    """A derivative that is True comes with the function's value."""
    if not any(each is True for each in derivatives):
        return [f, *[each or None for each in derivatives]]
    parts = [lambda *args, i=i: call_as_written(f, *args)[i] for i in range(1 + len(derivatives))]
    return [
        parts[0],
        *[part if each is True else each or None for part, each in zip(parts[1:], derivatives, strict=True)],
    ]


def root(
    fun: Function,
    x0: TensorLike,
    args: Any = (),
    method: str = "hybr",
    jac: Function | bool | None = None,
    tol: float | None = None,
    callback: Function | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """A root of a function of a vector. `x` and `fun` of the result can be differentiated twice."""
    given = settings(tol=tol, callback=callback, options=options)
    search = _Search(
        lambda f, slopes, x: optimize.root(f, x, (), method, slopes, **given),
        _apart(fun, jac),
        args,
        [_flat(x0) if method.lower() in ("hybr", "lm") else x0],
        ["status", "message", "nfev"],
    )

    def residual(x: Tensor) -> Tensor:
        """With more equations than unknowns, "lm" finds a least sum of squares."""
        left = search.f(x)
        return left if left.size == x.size else grad(lambda x: (search.f(x) ** 2).sum())(x)

    return search.result(given["tol"] or 1e-8, residual)


def fsolve(
    func: Function,
    x0: TensorLike,
    args: Any = (),
    fprime: Function | None = None,
    full_output: bool = False,
    col_deriv: bool = False,
    xtol: float = 1.49012e-08,
    maxfev: int = 0,
    band: tuple[int, int] | None = None,
    epsfcn: float | None = None,
    factor: float = 100,
    diag: TensorLike = None,
) -> Any:
    """`root` with the method "hybr", in SciPy's older form.

    Limit: the dict of `full_output` has only `nfev` and `fvec`.
    """
    given = settings(
        col_deriv=col_deriv, xtol=xtol, maxfev=maxfev, band=band, epsfcn=epsfcn, factor=factor, diag=diag
    )

    def solve(f: Function, slopes: Function | None, x: Array) -> Any:
        found = optimize.fsolve(f, x, (), slopes, full_output, **given)
        if not full_output:
            return optimize.OptimizeResult(x=found, success=True)
        x, info, status, text = found
        fields = {"status": status, "message": text, "nfev": info["nfev"], "fun": info["fvec"]}
        return optimize.OptimizeResult(x=x, success=status == 1, **fields)

    found = _Search(solve, [func, fprime], args, [_flat(x0)], ["status", "message", "nfev"]).result(
        given["xtol"]
    )
    return (
        (found.x, {"nfev": found.nfev, "fvec": found.fun}, found.status, found.message)
        if full_output
        else found.x
    )


def root_scalar(
    f: Function,
    args: Any = (),
    method: str | None = None,
    bracket: Sequence[TensorLike] | None = None,
    fprime: Function | bool | None = None,
    fprime2: Function | bool | None = None,
    x0: TensorLike = None,
    x1: TensorLike = None,
    xtol: float | None = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """A root of a function of one number. `root` of the result can be differentiated twice."""
    given = settings(method=method, xtol=xtol, rtol=rtol, maxiter=maxiter, options=options)
    named = {
        "x0": x0,
        "x1": x1,
        "a": None if bracket is None else bracket[0],
        "b": None if bracket is None else bracket[1],
    }
    names = [name for name, point in named.items() if point is not None]
    if not names:
        raise ArgumentError("root_scalar needs a bracket, or a starting point x0")

    def solve(f: Function, first: Function | None, second: Function | None, *points: float) -> Any:
        known = dict(zip(names, points, strict=True))
        ends = (known.pop("a"), known.pop("b")) if "a" in known else None
        return optimize.root_scalar(f, bracket=ends, fprime=first, fprime2=second, **known, **given)

    functions = _apart(f, fprime or (fprime2 is True), fprime2)
    search = _Search(solve, functions, args, [named[name] for name in names], _OF_SCALARS)
    is_bracketed = bracket is not None and method not in ("newton", "secant", "halley") and not given["rtol"]
    return search.result(given["xtol"] or 1e-11, is_bracketed=is_bracketed)


def _in_bracket(name: str, doc: str) -> Function:
    def solve(
        f: Function,
        a: TensorLike,
        b: TensorLike,
        args: Any = (),
        xtol: float = 2e-12,
        rtol: float = _RTOL,
        maxiter: int = 100,
        full_output: bool = False,
        disp: bool = True,
    ) -> Any:
        given = settings(xtol=xtol, rtol=rtol, maxiter=maxiter, disp=disp)
        search = _Search(
            lambda f, a, b: getattr(optimize, name)(f, a, b, full_output=True, **given)[1],
            [f],
            args,
            [a, b],
            _OF_SCALARS,
        )
        found = search.result(
            given["xtol"] + given["rtol"] * (abs(search._points[0]) + abs(search._points[1])), None, True
        )
        return (found.root, found) if full_output else found.root

    solve.__name__ = solve.__qualname__ = name
    solve.__doc__ = f"A root between `a` and `b`, by {doc}. It can be differentiated twice."
    return solve


brentq = _in_bracket("brentq", "Brent's method")
brenth = _in_bracket("brenth", "Brent's method with hyperbolas")
bisect = _in_bracket("bisect", "bisection")
ridder = _in_bracket("ridder", "Ridders' method")


def newton(
    func: Function,
    x0: TensorLike,
    fprime: Function | None = None,
    args: Any = (),
    tol: float = 1.48e-08,
    maxiter: int = 50,
    fprime2: Function | None = None,
    x1: TensorLike = None,
    rtol: float = 0.0,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    """A root near `x0`, or near each of its elements, by the secant, Newton's or Halley's method.

    Limit: `full_output` needs a single `x0`.
    """
    given, is_single = settings(tol=tol, maxiter=maxiter, rtol=rtol, disp=disp), operand(x0).size == 1
    if full_output and not is_single:
        raise UnsupportedError("at.optimize.newton lacks full_output for an array x0")

    def solve(
        f: Function, first: Function | None, second: Function | None, x: Array, other: Any = None
    ) -> Any:
        found = optimize.newton(f, x, first, fprime2=second, x1=other, full_output=is_single, **given)
        return found[1] if is_single else optimize.OptimizeResult(root=found)

    search = _Search(solve, [func, fprime, fprime2], args, [x0] if x1 is None else [x0, x1], _OF_SCALARS)
    found = search.result(given["tol"])
    return (found.root, found) if full_output else found.root


def fixed_point(
    func: Function,
    x0: TensorLike,
    args: Any = (),
    xtol: float = 1e-8,
    maxiter: int = 500,
    method: str = "del2",
) -> Any:
    """A point where `func(x) == x`. It can be differentiated twice."""
    given = settings(xtol=xtol, maxiter=maxiter, method=method)
    search = _Search(
        lambda f, x: optimize.OptimizeResult(x=optimize.fixed_point(f, x, **given)), [func], args, [x0], []
    )
    return search.result(given["xtol"], lambda x: search.f(x) - x).x
