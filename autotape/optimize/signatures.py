"""The minimisers and the fit under SciPy's signatures, for vectors of parameters."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.core.tree import flatten
from autotape.errors import ArgumentError
from autotape.frontend.uncompiled import call_as_written
from autotape.introspection.libraries import title_of
from autotape.ops.numpy.creation import asarray
from autotape.optimize import fitting, minima
from autotape.optimize.objectives import as_real
from autotape.optimize.results import Outcome
from autotape.optimize.roots import bound, settings, starting_point
from autotape.optimize.search import Lowering, OfTensors, Problem
from autotape.optimize.stationary import Limits, as_minimum
from autotape.transforms.boundary import wants_arrays

Function = Callable[..., Any]


def _vector(x0: TensorLike) -> Tensor | Array:
    return np.atleast_1d(np.asarray(x0, float) if wants_arrays(flatten(x0)[0]) else asarray(x0))


def minimize(
    fun: Function,
    x0: TensorLike,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Function | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """`at.minimize` under SciPy's signature. Exact derivatives take the place of any that are given."""
    f = (lambda *args: call_as_written(fun, *args)[0]) if jac is True else fun
    given = {"bounds": bounds, "constraints": constraints, "tol": tol, "options": options}
    return minima.minimize(f, _vector(x0), method, args=args, callback=callback, **given)


def minimize_scalar(
    fun: Function,
    bracket: Any = None,
    bounds: Any = None,
    args: Any = (),
    method: str | None = None,
    tol: float | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """A minimum of a function of one number. `x` and `fun` of the result can be differentiated twice."""
    given = settings(bracket=bracket, bounds=bounds, method=method, tol=tol, options=options)
    f, start = bound(fun, args), starting_point(np.ravel([*(given["bounds"] or ()), 1.0])[:1])
    problem = Problem(title_of(fun), start, lambda x: as_real(f(x[0]), title_of(fun)).reshape(()))

    def solve(lowered: Lowering, functions: list[OfTensors], _: Array) -> Any:
        value = lowered(functions[0])
        return optimize.minimize_scalar(lambda x: value(np.array([x], float))[()], **given)

    outcome = Outcome(problem, solve, [start], ["message", "nfev", "nit"])
    if wants_arrays(flatten(args)[0]):
        return outcome.result(None, {})
    limits = Limits(*np.array((-np.inf, np.inf) if bounds is None else given["bounds"], float)[:, None])
    x = as_minimum(problem, lambda f: f, limits, outcome.x, start, outcome.success)
    return outcome.result(x, {"x": x[0], "fun": lambda: problem.functions[0](x)})


def curve_fit(
    f: Function,
    xdata: Any,
    ydata: TensorLike,
    p0: TensorLike = None,
    sigma: TensorLike = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = (-np.inf, np.inf),
    method: str | None = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """`at.curve_fit` under SciPy's signature. The exact Jacobian takes the place of `jac`."""
    if p0 is None:
        count = sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in inspect.signature(f).parameters.values()) - 1
        if count < 1:
            raise ArgumentError(f"the signature of {title_of(f)} does not show its parameters. Give p0.")
        low, high = fitting.limits_of(settings(bounds=bounds)["bounds"], count)
        with np.errstate(invalid="ignore"):
            middle = (low + high) / 2
        p0 = np.select(
            [np.isfinite(middle), np.isfinite(low), np.isfinite(high)], [middle, low + 1, high - 1], 1
        )
    kwargs |= {} if check_finite is None else {"check_finite": check_finite}
    kwargs |= {"sigma": sigma, "absolute_sigma": absolute_sigma, "bounds": bounds, "method": method}
    return fitting.curve_fit(
        f, xdata, ydata, _vector(p0), full_output=full_output, nan_policy=nan_policy, **kwargs
    )
