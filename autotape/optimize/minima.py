"""SciPy's minimisers, over trees of parameters and with exact derivatives."""

import contextlib
import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize, sparse

from autotape.core.convert import has_own_rules, peek
from autotape.core.dispatch import untransformed
from autotape.core.tensor import Array, Tensor, wrap
from autotape.core.tree import flatten
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.frontend.state.session import invoke
from autotape.introspection import closures
from autotape.introspection.libraries import title_of
from autotape.ops.numpy.creation import asarray
from autotape.ops.numpy.products import matmul
from autotape.optimize.objectives import as_data, as_real, check_meaning
from autotape.optimize.packing import Packing
from autotape.optimize.results import Outcome
from autotape.optimize.roots import settings
from autotape.optimize.search import Lowering, OfTensors, Problem, has_values
from autotape.optimize.stationary import Limits, as_minimum
from autotape.transforms.forward import hvp
from autotape.transforms.jacobian import hessian, jacobian, value_and_slopes
from autotape.transforms.reverse import grad, value_and_grad
from autotape.transforms.sparse_jacobian import FEWEST_COLUMNS

_WITHOUT_GRADIENT = {"nelder-mead", "powell", "cobyla", "cobyqa"}
_WITH_HESSIAN = {"dogleg", "trust-exact"}
_WITH_HESSIAN_PRODUCT = {"newton-cg", "trust-ncg", "trust-krylov", "trust-constr"}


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
    `x` and `fun` of the result can be differentiated twice, by what `f` and the constraints depend on.
    """
    if idle := {"jac", "hess", "hessp"} & set(options):
        raise ArgumentError(
            f"at.minimize computes the derivatives itself. Leave out {', '.join(sorted(idle))}."
        )
    if not (method is None or isinstance(method, str) or callable(method)):
        raise ArgumentTypeError(
            f"method must name a method, but is a {type(method).__name__}. Pass further arguments as args=."
        )
    packing = Packing(x0, "x0")
    extra = as_data(args if isinstance(args, tuple) else (args,))

    def objective(vector: Tensor) -> Tensor:
        value = as_real(invoke(f, packing.tree(vector), *extra), title_of(f))
        if value.size != 1:
            raise ArgumentError(
                f"{title_of(f)} must return one number, but gave shape {value.shape}. Reduce it, as by a sum."
            )
        return value.reshape(())

    def check(vector: Array) -> None:
        point = packing.solution(vector)
        check_meaning(f, tables, lambda: objective(wrap(vector.copy())), lambda: f(point, *extra))

    is_plain = untransformed()
    tables = list(filter(has_own_rules, [*flatten(extra)[0], *closures.held_by(f, with_globals=True)]))
    if tables := tables if has_values() else []:
        check(peek(packing.start, "Comparing"))
    n, given = packing.start.size, settings(callback=callback, tol=options.pop("tol", None))
    options = settings(**{**(options.pop("options", None) or {}), **options})
    if bounds is not None and not isinstance(bounds, optimize.Bounds):
        bounds = optimize.Bounds(*packing.limits_from_pairs(bounds))
    listed = [
        x for x in (constraints if isinstance(constraints, list | tuple) else [constraints]) if x is not None
    ]
    parts = [_values_of(each, packing) for each in listed]
    problem = Problem(title_of(f), packing.start, objective, *parts, compiles=True)
    name = method.lower() if isinstance(method, str) else None

    def solve(lowered: Lowering, functions: list[OfTensors], start: Array) -> Any:
        derivatives, own = _derivatives(lowered, functions[0], name, start), dict(options)
        exact = [_constraint(*pair, lowered, name) for pair in zip(listed, functions[1:], strict=True)]
        if name == "trust-constr" and any(sparse.issparse(x.jac(start)) for x in exact if hasattr(x, "jac")):
            own.setdefault("sparse_jacobian", True)
        result = optimize.minimize(
            lowered(value_and_grad(functions[0]) if derivatives else functions[0]),
            start,
            method=method,
            bounds=bounds,
            constraints=exact,
            tol=given["tol"],
            callback=None if callback is None else _callback(callback, packing),
            options=own,
            **derivatives,
        )
        return optimize.OptimizeResult(x=result, is_bare=True) if isinstance(result, np.ndarray) else result

    outcome = Outcome(problem, solve, [packing.start], ["status", "message", "nfev", "nit"])
    if tables:
        check(outcome.x.numpy())
    if is_plain:
        result = outcome.result(None, {})
        return _unpacked(result.x if "is_bare" in result else result, packing)
    sides = [(-np.inf, np.inf) if bounds is None else (bounds.lb, bounds.ub), *map(_sides, listed)]
    sizes = [n, *[values(outcome.x).size for values in problem.functions[1:]]]
    spread = [
        np.broadcast_to(np.reshape(np.broadcast_arrays(*x), (2, -1)), (2, size))
        for x, size in zip(sides, sizes, strict=True)
    ]
    x = as_minimum(
        problem, lambda f: f, Limits(*np.hstack(spread)), outcome.x, packing.start, outcome.success
    )
    fields = {"x": packing.solution(x), "fun": lambda: problem.functions[0](x)}
    slope = "grad" if name == "trust-constr" else "jac"
    return outcome.result(x, fields | {slope: lambda: packing.solution(grad(problem.functions[0])(x))})


def _derivatives(lowered: Lowering, objective: OfTensors, method: str | None, start: Array) -> dict[str, Any]:
    if method in _WITH_HESSIAN:
        return {"jac": True, "hess": lowered(hessian(objective))}
    if method == "trust-constr":
        banded = lowered(lambda x: value_and_slopes(grad(objective), asarray(x), may_be_dense=False)[1])
        if start.size >= FEWEST_COLUMNS and banded(start) is not None:
            return {"jac": True, "hess": banded}
    if method in _WITH_HESSIAN_PRODUCT:
        product = lowered(lambda x, v: hvp(objective, x, v))
        return {"jac": True, "hessp": lambda x, v: product(x, np.asarray(v, float).reshape(x.shape))}
    return {} if method in _WITHOUT_GRADIENT else {"jac": True}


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


def _values_of(constraint: Any, packing: Packing) -> OfTensors:
    if isinstance(constraint, optimize.LinearConstraint):  # over the packed vector
        return lambda vector: matmul(constraint.A, vector)
    if isinstance(constraint, dict) and "fun" in constraint:
        fun, extra = constraint["fun"], as_data(constraint.get("args", ()))
    elif isinstance(constraint, optimize.NonlinearConstraint):
        fun, extra = constraint.fun, ()
    else:
        raise ArgumentError(
            f"a constraint is a dict with 'type' and 'fun', or one of SciPy's, not {constraint!r}"
        )
    return lambda x: as_real(invoke(fun, packing.tree(x), *extra), f"the constraint {title_of(fun)}").ravel()


def _sides(constraint: Any) -> tuple[Any, Any]:
    if isinstance(constraint, dict):
        return 0.0, 0.0 if constraint["type"].lower() == "eq" else np.inf
    return constraint.lb, constraint.ub


def _constraint(constraint: Any, values: OfTensors, lowered: Lowering, method: str | None) -> Any:
    """With exact derivatives. Only trust-constr takes sparse ones, and the others warn of a Hessian."""
    if isinstance(constraint, optimize.LinearConstraint):
        return constraint
    if isinstance(constraint, dict):
        if method != "trust-constr" or constraint.get("type") not in ("eq", "ineq"):
            return {**constraint, "fun": lowered(values), "jac": lowered(jacobian(values)), "args": ()}
        constraint = optimize.NonlinearConstraint(None, *_sides(constraint))
    exact, slopes = copy.copy(constraint), grad(lambda x, weights: values(x) @ weights)
    exact.fun, exact.jac = lowered(values), lowered(jacobian(values))
    if method == "trust-constr":
        exact.jac = lowered(lambda x: value_and_slopes(values, asarray(x))[1])
        exact.hess = lowered(lambda x, weights: value_and_slopes(lambda x: slopes(x, weights), asarray(x))[1])
    return exact


def _callback(callback: Callable[..., Any], packing: Packing) -> Callable[..., Any]:
    def with_result(intermediate_result: Any) -> Any:  # SciPy goes by this name
        return callback(intermediate_result=_unpacked(intermediate_result, packing))

    with contextlib.suppress(ValueError):  # no signature
        if set(inspect.signature(callback).parameters) == {"intermediate_result"}:
            return with_result
    return lambda *state: callback(*[_unpacked(part, packing) for part in state])
