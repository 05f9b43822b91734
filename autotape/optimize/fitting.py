"""Least squares, with exact Jacobians."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from autotape.core.convert import cast, has_own_rules, operand, peek, snapshot
from autotape.core.dispatch import untransformed
from autotape.core.tensor import Array, Spec, Tensor, TensorLike
from autotape.core.tree import flatten
from autotape.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from autotape.frontend.state.kinds import refuse
from autotape.frontend.state.session import invoke
from autotape.introspection import closures
from autotape.introspection.libraries import title_of
from autotape.linalg import cholesky, solve_triangular
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.creation import asarray
from autotape.ops.numpy.elementwise import where
from autotape.ops.numpy.shapes import broadcast_to
from autotape.optimize.objectives import as_data, as_real, check_meaning, is_numeric_array
from autotape.optimize.packing import Packing, is_list_of_numbers
from autotape.optimize.results import Outcome, moving_with
from autotape.optimize.roots import bound, settings, starting_point
from autotape.optimize.search import Lowering, OfTensors, Problem
from autotape.optimize.stationary import Limits, as_minimum
from autotape.transforms.boundary import wants_arrays
from autotape.transforms.jacobian import jacobian, value_and_slopes
from autotape.transforms.reverse import grad

# With a sparse Jacobian SciPy solves each step by iteration, which is slower and less exact for few unknowns.
FEWEST_ITERATED = 200
_LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def _cost(loss: object, scale: float) -> Callable[[OfTensors], OfTensors]:
    if not isinstance(loss, str) or loss not in _LOSSES:
        raise UnsupportedError(
            f"a fit with loss={loss!r} cannot be differentiated. Use {', '.join(_LOSSES)}."
        )
    return lambda residuals: lambda x: scale**2 / 2 * _LOSSES[loss]((residuals(x) / scale) ** 2).sum()


def limits_of(bounds: Any, n: int) -> Limits:
    sides = (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds
    return Limits(*[np.broadcast_to(np.asarray(side, float), n) for side in sides])


def least_squares(
    fun: Callable[..., Any],
    x0: TensorLike,
    jac: str | Callable[..., Any] = "2-point",
    bounds: Any = (-np.inf, np.inf),
    method: str = "trf",
    ftol: float | None = 1e-8,
    xtol: float | None = 1e-8,
    gtol: float | None = 1e-8,
    x_scale: Any = None,
    loss: str = "linear",
    f_scale: float = 1.0,
    diff_step: TensorLike = None,
    tr_solver: str | None = None,
    tr_options: dict[str, Any] | None = None,
    jac_sparsity: Any = None,
    max_nfev: int | None = None,
    verbose: int = 0,
    args: Any = (),
    kwargs: dict[str, Any] | None = None,
    callback: Callable[..., Any] | None = None,
) -> Any:
    """A least sum of squares. `x`, `fun` and `cost` of the result can be differentiated twice.

    The Jacobian is the exact one, sparse where that pays, so `jac`, `diff_step` and `jac_sparsity` are idle.

    Limit: the bounds and `f_scale` cannot be differentiated.
    """
    start, residuals = starting_point(x0), bound(fun, tuple(args), **(kwargs or {}))
    if start.ndim > 1 or start.dtype.kind == "c":
        raise ArgumentError(f"x0 must be a real vector, but is {start.dtype} of shape {start.shape}")
    tolerances = {"ftol": ftol, "xtol": xtol, "gtol": gtol, "max_nfev": max_nfev}
    optional = {"x_scale": x_scale, "tr_solver": tr_solver, "tr_options": tr_options, "callback": callback}
    given = settings(bounds=bounds, loss=loss, f_scale=f_scale, verbose=verbose, **tolerances)
    given |= settings(**{name: value for name, value in optional.items() if value is not None})
    start, is_plain = start.reshape(-1), wants_arrays(flatten((x0, args, kwargs))[0])
    problem = Problem(
        title_of(fun), start, lambda x: as_real(residuals(x), title_of(fun)).ravel(), compiles=True
    )

    def solve(lowered: Lowering, functions: list[OfTensors], start: Array) -> Any:
        (f,), may_be_sparse = (
            functions,
            method != "lm" and tr_solver != "exact" and start.size >= FEWEST_ITERATED,
        )
        slopes = (lambda x: value_and_slopes(f, asarray(x))[1]) if may_be_sparse else jacobian(f)
        return optimize.least_squares(lowered(f), start, lowered(slopes), method=method, **given)

    outcome = Outcome(problem, solve, [start], ["status", "message", "nfev", "njev"])
    if is_plain:
        return outcome.result(None, {})
    cost, f = _cost(loss, given["f_scale"]), problem.functions[0]
    x = as_minimum(problem, cost, limits_of(given["bounds"], len(start)), outcome.x, start, outcome.success)
    fields = {
        "x": x,
        "fun": lambda: f(x),
        "cost": lambda: cost(f)(x),
        "grad": lambda: grad(cost(f))(x),
    }
    has_slopes = loss == "linear" and not problem.is_direct  # other losses rescale it
    return outcome.result(x, fields | ({"jac": lambda: jacobian(f)(x)} if has_slopes else {}))


def curve_fit(f: Callable[..., Any], x: Any, y: Any, p0: Any, **options: Any) -> tuple[Any, ...]:
    """`scipy.optimize.curve_fit` with the exact Jacobian: `(parameters, covariance)`.

    The model is `f(x, *p0)` as in SciPy, or `f(x, **p0)` for a dict, or else `f(x, p0)` for any tree.
    The covariance follows the order of the leaves. Each side of `bounds` may be a tree like `p0`.
    The parameters can be differentiated twice, by the data, `sigma`, and what the model depends on.
    """
    if given := {"jac", "col_deriv"} & set(options):
        raise ArgumentError(
            f"at.curve_fit computes the Jacobian itself. Leave out {', '.join(sorted(given))}."
        )
    packing = Packing(list(p0) if is_list_of_numbers(p0) else p0, "p0")
    spread, is_plain = _spreading(f, packing.tree(packing.start)), untransformed()
    if (bounds := options.pop("bounds", None)) is not None:
        options["bounds"] = bounds if isinstance(bounds, optimize.Bounds) else _sides(bounds, packing)
    given, (x, observed, kept) = x, _observations(x, y, options)
    sigma, data = _sigma(options.pop("sigma", None), kept), as_data(x)
    options = settings(**options)

    def model(vector: Tensor) -> Tensor:
        args, kwargs = spread(packing.tree(vector))
        result = as_real(invoke(f, data, *args, **kwargs), title_of(f))
        try:
            return broadcast_to(result, observed.shape).ravel()
        except ValueError:
            raise ArgumentError(
                f"{title_of(f)} gave shape {result.shape}, which does not fit y of shape {observed.shape}"
            ) from None

    # SciPy's form of the model. `kept` and `observed` differ in shape when the points are already dropped.
    rows = kept.ravel() if kept.shape == observed.shape and not kept.all() else slice(None)
    targets, errors = observed.ravel()[rows], [] if sigma is None else [sigma]
    problem = Problem(title_of(f), packing.start, lambda vector: model(vector)[rows], compiles=True)
    extras: list[Any] = []

    def solve(lowered: Lowering, functions: list[OfTensors], start: Array, y: Array, *errors: Array) -> Any:
        values, slopes = lowered(functions[0]), lowered(jacobian(functions[0]))
        if not np.isfinite(values(start)).all():
            raise ArgumentError(
                f"{title_of(f)} is not finite at p0. Choose another p0, or look for NaN in x."
            )
        best, covariance, *extras[:] = optimize.curve_fit(
            lambda _, *p: values(np.array(p)),
            np.zeros(1),
            y,
            start,
            *errors,
            jac=lambda _, *p: slopes(np.array(p)),
            **options,
        )
        return best, covariance

    n, double = len(packing.start), np.dtype(float)
    if options.get("full_output") and not problem.is_direct:
        refuse("asks curve_fit for its full output")
    best, covariance = problem.solved(
        solve, [packing.start, targets, *errors], [Spec((n,), double), Spec((n, n), double)]
    )
    tables = list(filter(has_own_rules, [*flatten(given)[0], *closures.held_by(f, with_globals=True)]))
    if tables and problem.is_direct and kept.all():
        args, kwargs = spread(packing.solution(best.numpy()))
        check_meaning(f, tables, lambda: model(best), lambda: np.ravel(f(given, *args, **kwargs)))
    if is_plain:
        return packing.solution(best.numpy()), covariance.numpy(), *extras
    cost = _cost(options.get("loss", "linear"), options.get("f_scale", 1.0))
    limits = limits_of(options.get("bounds", (-np.inf, np.inf)), n)
    whitened = Problem(title_of(f), best, lambda p: _whitened(problem.functions[0](p) - targets, sigma))
    best = as_minimum(whitened, cost, limits, best, packing.start, True)
    return packing.solution(best), moving_with(best, covariance), *extras


def _whitened(residuals: Tensor, sigma: Tensor | None) -> Tensor:
    if sigma is None or sigma.ndim == 1:
        return residuals if sigma is None else residuals / sigma
    return solve_triangular(cholesky(sigma), residuals, lower=True)


def _sides(bounds: Any, packing: Packing) -> tuple[Array, Array]:
    if not isinstance(bounds, tuple | list | np.ndarray) or len(bounds) != 2:
        raise ArgumentError(f"the bounds of curve_fit must be (lows, highs), but are {bounds!r}")
    return packing.limits_from_side(bounds[0], -np.inf), packing.limits_from_side(bounds[1], np.inf)


def _doubles(x: Any) -> Tensor:
    return cast(snapshot(x), np.dtype(float))


def _observations(x: Any, y: Any, options: dict[str, Any]) -> tuple[Any, Tensor, Array]:
    """`x` and `y` as the model sees and must match them, and which of the given points count."""
    if operand(y).dtype.kind == "c":
        raise ArgumentTypeError("y must hold real numbers. Stack its real and imaginary parts.")
    observed, policy = _doubles(y), options.get("nan_policy")
    is_plain = isinstance(x, list | tuple | np.ndarray) or is_numeric_array(x)
    if is_plain:
        x = _doubles(x)
        if options.get("check_finite", policy is None):
            message = "x has NaN or infinite values. nan_policy='omit' leaves out those with NaN."
            x = checked(x, np.isfinite(x), message)
        if policy == "raise":
            x = checked(x, ~np.isnan(x), "x has NaN values")
    if policy != "omit" or options.get("check_finite"):
        return x, observed, np.ones(observed.shape, bool)
    kept = peek(~np.isnan(observed), "nan_policy='omit'")
    if is_plain and x.shape[x.ndim - kept.ndim :] == kept.shape:
        kept = kept & ~np.isnan(peek(x, "nan_policy='omit'")).any(axis=tuple(range(x.ndim - kept.ndim)))
        if kept.ndim == 1:
            return x[..., kept], observed[kept], kept
    return x, observed, kept


def _sigma(given: Any, kept: Array) -> Tensor | None:
    """The errors or the covariance of the points that count. With a Jacobian, SciPy takes no scalar."""
    if given is None:
        return None
    sigma, rows = _doubles(given), kept.ravel()
    if sigma.size == 1 or sigma.shape in (kept.shape, rows.shape):
        return broadcast_to(sigma.ravel(), rows.shape)[rows]
    if sigma.shape != (kept.size, kept.size):
        raise ArgumentError(
            f"sigma has shape {sigma.shape}, but must be a number, have y's shape {kept.shape}, "
            f"or be a covariance of shape {(kept.size, kept.size)}"
        )
    return sigma[np.ix_(rows, rows)]


def _spreading(f: Callable[..., Any], example: Any) -> Callable[[Any], tuple[Any, Any]]:
    """How the model takes its parameters: the first way that its signature allows."""
    ways: list[Callable[[Any], tuple[Any, Any]]] = [lambda p: ((p,), {})]
    if isinstance(example, dict):
        ways.insert(0, lambda p: ((), p))
    elif isinstance(example, tuple | list) or getattr(example, "ndim", 0) == 1:
        ways.insert(0, lambda p: (tuple(p), {}))
    for way in ways:
        args, kwargs = way(example)
        try:
            inspect.signature(f).bind(None, *args, **kwargs)
        except TypeError:
            continue
        return way
    raise ArgumentTypeError(f"p0 does not fit the parameters of {title_of(f)}{inspect.signature(f)}")
