"""SciPy's optimisers, over trees of parameters and with exact derivatives."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.core.convert import has_own_rules, is_array_like, to_array
from autotape.core.tensor import Array, Tensor, wrap
from autotape.core.tree import flatten, tree_map
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.frontend.state.session import invoke
from autotape.introspection import closures
from autotape.introspection.libraries import title_of
from autotape.ops.numpy.creation import asarray
from autotape.ops.numpy.shapes import broadcast_to
from autotape.transforms.boundary import as_tensors
from autotape.transforms.forward import hvp
from autotape.transforms.function import function
from autotape.transforms.jacobian import hessian, jacobian
from autotape.transforms.packing import Packing, is_list_of_numbers
from autotape.transforms.reverse import value_and_grad

_WITHOUT_GRADIENT = {"nelder-mead", "powell", "cobyla", "cobyqa"}
_WITH_HESSIAN = {"dogleg", "trust-exact"}
_WITH_HESSIAN_PRODUCT = {"newton-cg", "trust-ncg", "trust-krylov", "trust-constr"}


def _compiled(title: str, f: Callable[..., Any]) -> Callable[..., Any]:
    """It gives arrays of its own, which SciPy may keep and change."""
    f.__name__ = title
    compiled = function(f)
    return lambda *args: tree_map(np.array, compiled(*args))


def _is_numeric_array(value: Any) -> bool:
    """Tables, dates and strings are not, and reach the user's function as they are."""
    if not is_array_like(value) or hasattr(value, "columns"):
        return False
    return getattr(getattr(value, "dtype", None), "kind", "O") in "biufc"


def _data(tree: Any) -> Any:
    return tree_map(lambda leaf: as_tensors(leaf) if _is_numeric_array(leaf) else leaf, tree)


def _real(result: Any, title: str) -> Tensor:
    if result is None:
        raise ArgumentTypeError(f"{title} returned None, but must return real numbers")
    tensor = asarray(result)
    if tensor.dtype.kind == "c":
        raise ArgumentTypeError(f"{title} returned complex numbers. Return their two parts or their size.")
    return tensor if tensor.dtype.kind == "f" else tensor.astype(float)


def _check_meaning(
    f: object, tables: list[object], ours: Callable[[], Tensor], scipys: Callable[[], Any]
) -> None:
    """Beside a tensor, a table gives a tensor, whose `std`, say, is NumPy's and not the table's."""
    with np.errstate(all="ignore"):
        found = ours().numpy()
        try:
            expected = np.asarray(scipys(), float)
            agree = np.allclose(found.squeeze(), expected.squeeze(), rtol=1e-4, equal_nan=True)
        except Exception:  # it is written for tensors alone
            return
    if not agree:
        raise ArgumentError(
            f"{title_of(f)} gives other values for tensors than for arrays, since it relies on the rules of "
            f"a {type(tables[0]).__name__}. Convert that with np.asarray, and write ddof= or np.nansum."
        )


def minimize(
    f: Callable[..., Any],
    x0: Any,
    method: Any = None,
    *,
    args: Any = (),
    bounds: Any = None,
    constraints: Any = (),
    callback: Callable[..., Any] | None = None,
    **options: Any,
) -> Any:
    """`scipy.optimize.minimize` of `f(x, *args)` over the tree `x0`, with the derivatives that `method` uses.

    `bounds` are SciPy's, or a tree like `x0` with `(low, high)` or None for each leaf. Constraint
    functions and `callback` get the tree too. Other keywords are `tol`, `options`, or entries of `options`.
    """
    from scipy import optimize

    if given := {"jac", "hess", "hessp"} & set(options):
        raise ArgumentError(
            f"at.minimize computes the derivatives itself. Leave out {', '.join(sorted(given))}."
        )
    if not (method is None or isinstance(method, str) or callable(method)):
        raise ArgumentTypeError(
            f"method must name a method, but is a {type(method).__name__}. Pass further arguments as args=."
        )
    packing, run = Packing(x0, "x0"), functools.partial(_compiled, title_of(f))
    extra = _data(args if isinstance(args, tuple) else (args,))

    def objective(vector: Tensor) -> Tensor:
        value = _real(invoke(f, packing.tree(vector), *extra), title_of(f))
        if value.size != 1:
            raise ArgumentError(
                f"{title_of(f)} must return one number, but gave shape {value.shape}. Reduce it, as by a sum."
            )
        return value.reshape(())

    def check_meaning(vector: Array) -> None:
        point = packing.solution(vector)
        _check_meaning(f, tables, lambda: objective(wrap(vector.copy())), lambda: f(point, *extra))

    if tables := list(filter(has_own_rules, [*flatten(extra)[0], *closures.held_by(f, with_globals=True)])):
        check_meaning(packing.start)
    name = method.lower() if isinstance(method, str) else None
    derivatives: dict[str, Any] = {} if name in _WITHOUT_GRADIENT else {"jac": True}
    if name in _WITH_HESSIAN:
        derivatives["hess"] = run(hessian(objective))
    elif name in _WITH_HESSIAN_PRODUCT:
        product = run(lambda x, v: hvp(objective, x, v))
        derivatives["hessp"] = lambda x, v: product(x, np.asarray(v, float).reshape(x.shape))
    if bounds is not None and not isinstance(bounds, optimize.Bounds):
        bounds = optimize.Bounds(*packing.limits_from_pairs(bounds))
    listed = constraints if isinstance(constraints, list | tuple) else [constraints]
    result = optimize.minimize(
        run(value_and_grad(objective) if derivatives else objective),
        packing.start,
        method=method,
        bounds=bounds,
        constraints=[_constraint(each, packing, run, name) for each in listed if each is not None],
        tol=options.pop("tol", None),
        callback=None if callback is None else _callback(callback, packing),
        options={**(options.pop("options", None) or {}), **options},
        **derivatives,
    )
    if tables:
        check_meaning(np.asarray(getattr(result, "x", result), float))
    return _unpacked(result, packing)


def _unpacked(result: Any, packing: Packing) -> Any:
    """A copy of SciPy's result, with trees for its points and its gradient."""
    if isinstance(result, np.ndarray):
        return packing.solution(result)
    result = copy.copy(result)
    # trust-constr calls the gradient `grad`, and has the constraints' Jacobians in `jac`.
    for key in {"x", "grad" if "grad" in result else "jac"} & set(result):
        if np.shape(result[key]) == packing.start.shape:
            result[key] = packing.solution(result[key])
    if "allvecs" in result:
        result["allvecs"] = list(map(packing.solution, result["allvecs"]))
    return result


def _constraint(constraint: Any, packing: Packing, run: Callable[..., Any], method: str | None) -> Any:
    from scipy import optimize

    if isinstance(constraint, dict) and "fun" in constraint:
        fun, extra = constraint["fun"], _data(constraint.get("args", ()))
    elif isinstance(constraint, optimize.NonlinearConstraint):
        fun, extra = constraint.fun, ()
    else:
        return constraint  # a linear one, over the packed vector, or one that SciPy will refuse

    def values(vector: Tensor) -> Tensor:
        return _real(invoke(fun, packing.tree(vector), *extra), f"the constraint {title_of(fun)}").ravel()

    if isinstance(constraint, dict):
        highs = {"eq": 0.0, "ineq": np.inf}
        if method != "trust-constr" or constraint.get("type") not in highs:
            return {**constraint, "fun": run(values), "jac": run(jacobian(values)), "args": ()}
        constraint = optimize.NonlinearConstraint(fun, 0.0, highs[constraint["type"]])  # to take a Hessian
    exact = copy.copy(constraint)
    exact.fun, exact.jac = run(values), run(jacobian(values))
    if method == "trust-constr":  # the others warn that they ignore it
        exact.hess = run(hessian(lambda vector, weights: values(vector) @ weights))
    return exact


def _callback(callback: Callable[..., Any], packing: Packing) -> Callable[..., Any]:
    def with_result(intermediate_result: Any) -> Any:  # SciPy goes by this name
        return callback(intermediate_result=_unpacked(intermediate_result, packing))

    with contextlib.suppress(ValueError):  # no signature
        if set(inspect.signature(callback).parameters) == {"intermediate_result"}:
            return with_result
    return lambda *state: callback(*[_unpacked(part, packing) for part in state])


def curve_fit(f: Callable[..., Any], x: Any, y: Any, p0: Any, **options: Any) -> tuple[Any, ...]:
    """`scipy.optimize.curve_fit` with the exact Jacobian: `(parameters, covariance)`.

    The model is `f(x, *p0)` as in SciPy, or `f(x, **p0)` for a dict, or else `f(x, p0)` for any tree.
    The covariance follows the order of the leaves. Each side of `bounds` may be a tree like `p0`.
    """
    from scipy import optimize

    if given := {"jac", "col_deriv"} & set(options):
        raise ArgumentError(
            f"at.curve_fit computes the Jacobian itself. Leave out {', '.join(sorted(given))}."
        )
    packing = Packing(list(p0) if is_list_of_numbers(p0) else p0, "p0")
    spread, run = _spreading(f, packing.solution(packing.start)), functools.partial(_compiled, title_of(f))
    if (bounds := options.pop("bounds", None)) is not None:
        options["bounds"] = bounds if isinstance(bounds, optimize.Bounds) else _sides(bounds, packing)
    given, (x, observed, kept) = x, _observations(x, y, options)
    options["sigma"] = _sigma(options.get("sigma"), kept)
    data = _data(x)

    def model(vector: Tensor) -> Tensor:
        args, kwargs = spread(packing.tree(vector))
        result = _real(invoke(f, data, *args, **kwargs), title_of(f))
        try:
            return broadcast_to(result, observed.shape).ravel()
        except ValueError:
            raise ArgumentError(
                f"{title_of(f)} gave shape {result.shape}, which does not fit y of shape {observed.shape}"
            ) from None

    # SciPy's form of the model. `kept` and `observed` differ in shape when the points are already dropped.
    rows = kept.ravel() if kept.shape == observed.shape and not kept.all() else slice(None)
    values, slopes = run(model), run(jacobian(model))
    if not np.isfinite(values(packing.start)[rows]).all():
        raise ArgumentError(f"{title_of(f)} is not finite at p0. Choose another p0, or look for NaN in x.")
    best, *rest = optimize.curve_fit(
        lambda _, *p: values(np.array(p))[rows],
        np.zeros(1),
        observed.ravel()[rows],
        packing.start,
        jac=lambda _, *p: slopes(np.array(p))[rows],
        **options,
    )
    if tables := list(filter(has_own_rules, [*flatten(given)[0], *closures.held_by(f, with_globals=True)])):
        args, kwargs = spread(packing.solution(best))
        if kept.all():
            _check_meaning(f, tables, lambda: model(wrap(best)), lambda: np.ravel(f(given, *args, **kwargs)))
    return packing.solution(best), *rest


def _sides(bounds: Any, packing: Packing) -> tuple[Array, Array]:
    if not isinstance(bounds, tuple | list | np.ndarray) or len(bounds) != 2:
        raise ArgumentError(f"the bounds of curve_fit must be (lows, highs), but are {bounds!r}")
    return packing.limits_from_side(bounds[0], -np.inf), packing.limits_from_side(bounds[1], np.inf)


def _observations(x: Any, y: Any, options: dict[str, Any]) -> tuple[Any, Array, Array]:
    """`x` and `y` as the model sees and must match them, and which of the given points count."""
    observed, policy = to_array(y), options.get("nan_policy")
    if observed.dtype.kind == "c":
        raise ArgumentTypeError("y must hold real numbers. Stack its real and imaginary parts.")
    is_plain = isinstance(x, list | tuple | np.ndarray) or _is_numeric_array(x)
    if is_plain:
        x = to_array(np.asarray(x) if isinstance(x, list | tuple) else x, float)
        if options.get("check_finite", policy is None) and not np.isfinite(x).all():
            raise ArgumentError("x has NaN or infinite values. nan_policy='omit' leaves out those with NaN.")
        if policy == "raise" and np.isnan(x).any():
            raise ArgumentError("x has NaN values")
    if policy != "omit" or options.get("check_finite"):
        return x, observed, np.ones(observed.shape, bool)
    kept = ~np.isnan(observed)
    if is_plain and x.shape[x.ndim - kept.ndim :] == kept.shape:
        kept &= ~np.isnan(x).any(axis=tuple(range(x.ndim - kept.ndim)))
        if kept.ndim == 1:
            return x[..., kept], observed[kept], kept
    return x, observed, kept


def _sigma(sigma: Any, kept: Array) -> Array | None:
    """The errors or the covariance of the points that count. With a Jacobian, SciPy takes no scalar."""
    if sigma is None:
        return None
    sigma, rows = to_array(sigma, float), kept.ravel()
    if sigma.size == 1 or sigma.shape in (kept.shape, rows.shape):
        return np.broadcast_to(sigma.ravel(), rows.shape)[rows]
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
