"""SciPy's optimisers, over trees of parameters and with exact derivatives."""

import copy
import inspect
import itertools
import numbers
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.core.convert import to_array
from autotape.core.tensor import Array, Tensor, wrap
from autotape.core.tree import flatten, flatten_like, leaf_names, tree_map
from autotape.errors import ArgumentError, ArgumentTypeError, TraceError
from autotape.ops.creation import asarray
from autotape.ops.shapes import broadcast_to
from autotape.transforms.boundary import as_tensors, tensors_of, title_of
from autotape.transforms.forward import hvp
from autotape.transforms.function import function
from autotape.transforms.jacobian import hessian, jacobian
from autotape.transforms.reverse import value_and_grad

_WITHOUT_GRADIENT = {"nelder-mead", "powell", "cobyla", "cobyqa"}
_WITH_HESSIAN = {"dogleg", "trust-exact"}
_WITH_HESSIAN_PRODUCT = {"newton-cg", "trust-ncg", "trust-krylov", "trust-constr"}


class _Packing:
    """A tree of parameters as one vector of doubles. As for SciPy, a list of numbers is an array."""

    def __init__(self, tree: Any, name: str) -> None:
        if type(tree) is list and all(isinstance(item, numbers.Real) for item in tree):
            tree = np.array(tree, float)
        tensors, self.structure = tensors_of(tree, name)
        if not sum(x.size for x in tensors) or any(x.dtype.kind == "c" for x in tensors):
            raise ArgumentTypeError(
                f"{name} must hold real numbers. Split complex ones into their two parts."
            )
        self._models = list(zip(flatten(tree)[0], [x.dtype for x in tensors], strict=True))
        self.shapes = [x.shape for x in tensors]
        self._edges = list(itertools.pairwise(itertools.accumulate([x.size for x in tensors], initial=0)))
        self.start = np.concatenate([x.numpy().ravel() for x in tensors], dtype=float)

    def _parts(self, vector: Any) -> list[Any]:
        return [vector[a:b].reshape(shape) for (a, b), shape in zip(self._edges, self.shapes, strict=True)]

    def tree(self, vector: Tensor) -> Any:
        return self.structure.unflatten(self._parts(vector))

    def solution(self, vector: Array) -> Any:
        """In the kinds of leaves that the caller gave."""

        def like(part: Array, leaf: Any, dtype: np.dtype[Any]) -> Any:
            part = part.astype(dtype if dtype.kind == "f" else float)
            return wrap(part) if isinstance(leaf, Tensor) else part[()] if np.isscalar(leaf) else part

        return self.structure.unflatten(
            [like(p, *model) for p, model in zip(self._parts(vector), self._models, strict=True)]
        )

    def per_leaf(self, tree: Any, name: str) -> list[Any]:
        """The parts of `tree` for each leaf. A dict may leave keys out, which gives None."""
        if isinstance(tree, dict) and self.structure.type is dict:
            nothing: Any = self.structure.unflatten([None] * len(self.shapes))
            tree = {**nothing, **tree}
        return flatten_like(self.structure, tree, name)

    def limits(self, parts: list[Any], absent: float) -> Array:
        """One side of the bounds, from a number, an array or None for each leaf."""
        spread = []
        for part, shape, name in zip(parts, self.shapes, leaf_names(self.structure, "bounds"), strict=True):
            try:
                spread.append(
                    np.broadcast_to(np.asarray(absent if part is None else part, float), shape).ravel()
                )
            except (TypeError, ValueError):
                raise ArgumentError(
                    f"{name} has {part!r}, which does not fit parameters of shape {shape}"
                ) from None
        return np.concatenate(spread)


class _Runner:
    """Runs functions compiled, or all of them eagerly once one could not be traced."""

    def __init__(self, title: str) -> None:
        self._title, self._eager = title, False

    def __call__(self, f: Callable[..., Any]) -> Callable[..., Any]:
        compiled = function(f)

        def call(*args: Any) -> Any:
            if not self._eager:
                try:
                    return tree_map(np.array, compiled(*args))
                except TraceError as error:
                    self._eager = True
                    message = f"{self._title} cannot be compiled, and runs eagerly, which is slower: {error}"
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
            return tree_map(np.array, f(*as_tensors(args)))

        return call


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
    packing, run = _Packing(x0, "x0"), _Runner(title_of(f))
    extra = as_tensors(args if isinstance(args, tuple) else (args,))

    def objective(vector: Tensor) -> Any:
        value = f(packing.tree(vector), *extra)
        return value.reshape(()) if getattr(value, "size", None) == 1 else value

    name = method.lower() if isinstance(method, str) else None
    derivatives: dict[str, Any] = {} if name in _WITHOUT_GRADIENT else {"jac": True}
    if name in _WITH_HESSIAN:
        derivatives["hess"] = run(hessian(objective))
    elif name in _WITH_HESSIAN_PRODUCT:
        product = run(lambda x, v: hvp(objective, x, v))
        derivatives["hessp"] = lambda x, v: product(x, np.asarray(v, float).reshape(x.shape))
    listed = constraints if isinstance(constraints, list | tuple) else [constraints]
    result = optimize.minimize(
        run(value_and_grad(objective) if derivatives else objective),
        packing.start,
        method=method,
        bounds=_bounds(bounds, packing),
        constraints=[_constraint(each, packing, run) for each in listed if each is not None],
        tol=options.pop("tol", None),
        callback=callback and _callback(callback, packing),
        options={**(options.pop("options", None) or {}), **options},
        **derivatives,
    )
    # trust-constr calls the gradient `grad`, and has the constraints' Jacobians in `jac`.
    for key in {"x", "grad" if "grad" in result else "jac"} & set(result):
        if np.shape(result[key]) == packing.start.shape:
            result[key] = packing.solution(result[key])
    return result


def _bounds(bounds: Any, packing: _Packing) -> Any:
    from scipy import optimize

    def is_pair(item: Any) -> bool:
        return (
            isinstance(item, tuple | list | np.ndarray) and np.ndim(item[0] if len(item) == 2 else [0]) == 0
        )

    if bounds is None or isinstance(bounds, optimize.Bounds):
        return bounds
    if (
        isinstance(bounds, tuple | list | np.ndarray)
        and len(bounds) == packing.start.size
        and all(map(is_pair, bounds))
    ):
        return bounds
    pairs = [(None, None) if pair is None else pair for pair in packing.per_leaf(bounds, "bounds")]
    for pair, name in zip(pairs, leaf_names(packing.structure, "bounds"), strict=True):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ArgumentError(
                f"{name} must be (low, high) or None, or one such pair per element, but is {pair!r}"
            )
    low, high = map(list, zip(*pairs, strict=True))
    return optimize.Bounds(packing.limits(low, -np.inf), packing.limits(high, np.inf))


def _constraint(constraint: Any, packing: _Packing, run: _Runner) -> Any:
    is_dict = isinstance(constraint, dict)
    if not is_dict and not hasattr(constraint, "fun"):
        return constraint  # a linear one, over the packed vector
    fun, extra = (
        (constraint["fun"], as_tensors(constraint.get("args", ()))) if is_dict else (constraint.fun, ())
    )

    def values(vector: Tensor) -> Tensor:
        return asarray(fun(packing.tree(vector), *extra)).ravel()

    if is_dict:
        return {**constraint, "fun": run(values), "jac": run(jacobian(values)), "args": ()}
    exact = copy.copy(constraint)
    exact.fun, exact.jac = run(values), run(jacobian(values))
    exact.hess = run(hessian(lambda vector, weights: values(vector) @ weights))
    return exact


def _callback(callback: Callable[..., Any], packing: _Packing) -> Callable[..., Any]:
    def with_result(intermediate_result: Any) -> Any:  # SciPy goes by this name
        result = copy.copy(intermediate_result)
        result.x = packing.solution(result.x)
        return callback(intermediate_result=result)

    if set(inspect.signature(callback).parameters) == {"intermediate_result"}:
        return with_result
    return lambda x, *state: callback(packing.solution(x), *state)


def curve_fit(f: Callable[..., Any], x: Any, y: Any, p0: Any, **options: Any) -> tuple[Any, ...]:
    """`scipy.optimize.curve_fit` with the exact Jacobian: `(parameters, covariance)`.

    The model is `f(x, *p0)` as in SciPy, or `f(x, **p0)` for a dict, or else `f(x, p0)` for any tree.
    The covariance follows the order of the leaves. Each side of `bounds` may be a tree like `p0`.
    """
    from scipy import optimize

    if "jac" in options:
        raise ArgumentError("at.curve_fit computes the Jacobian itself. Leave out jac.")
    if type(p0) is tuple and all(isinstance(item, numbers.Real) for item in p0):
        p0 = list(p0)
    packing, run, observed = _Packing(p0, "p0"), _Runner(title_of(f)), to_array(y)
    spread = _spreading(f, packing.solution(packing.start))

    def model(vector: Tensor, x: Any) -> Tensor:
        args, kwargs = spread(packing.tree(vector))
        result = asarray(f(x, *args, **kwargs))
        # One-dimensional data may have lost its NaN rows.
        if observed.ndim == 1 and result.ndim:
            return result
        return broadcast_to(result, observed.shape).ravel()

    def side(bound: Any, absent: float) -> Any:
        if packing.structure.is_leaf() or np.isscalar(bound) or isinstance(bound, np.ndarray):
            return bound
        return packing.limits(packing.per_leaf(bound, "each side of bounds"), absent)

    if isinstance(options.get("bounds"), tuple | list):
        options["bounds"] = tuple(map(side, options["bounds"], (-np.inf, np.inf)))
    if observed.ndim > 1 and np.shape(options.get("sigma", ())) == observed.shape:
        options["sigma"] = np.ravel(options["sigma"])
    values, slopes = run(model), run(jacobian(model))
    best, *rest = optimize.curve_fit(
        lambda x, *p: values(np.array(p), x),
        x.numpy() if isinstance(x, Tensor) else x,
        observed.ravel(),
        packing.start,
        jac=lambda x, *p: slopes(np.array(p), x),
        **options,
    )
    return packing.solution(best), *rest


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
