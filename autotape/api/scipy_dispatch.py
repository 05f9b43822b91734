"""Our counterparts of those SciPy functions that do not dispatch, under SciPy's signatures.

SciPy never calls these. Code under `at.function` does, when it passes a tensor.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.api.lazy import LAZY_MODULES, load_lazy_modules
from autotape.errors import UnsupportedError
from autotape.introspection.libraries import words
from autotape.introspection.purity import module_of
from autotape.ops.numpy.creation import asarray

Counterpart = Callable[..., Any]
# What only tunes SciPy's own routines.
_TUNING = words("overwrite_a overwrite_b overwrite_x check_finite workers plan driver lapack_driver")
_SAME_IN_LINALG = words(
    "block_diag cho_factor cho_solve cho_solve_banded cholesky_banded circulant companion expm hankel "
    "khatri_rao matmul_toeplitz solve_banded solve_circulant solve_sylvester solve_toeplitz solve_triangular "
    "solveh_banded sqrtm toeplitz"
)


def counterpart(function: Any) -> Counterpart | None:
    """Of a function or a class, or of a method or a call of one of SciPy's objects."""
    owner = getattr(function, "__self__", None)
    is_named = inspect.isroutine(function) or isinstance(function, type)
    module = module_of(owner) if owner is not None else (function if is_named else type(function)).__module__
    path = (module or "").partition("._")[0].split(".")
    family, name = [*path, "", ""][1], getattr(function, "__name__", "")
    if path[:1] != ["scipy"] or family not in LAZY_MODULES:
        return None
    load_lazy_modules(family)
    ours: Any = sys.modules["autotape"]
    for part in path[1:]:
        ours = getattr(ours, part, None)
    if family == "stats":
        return _of_distribution(ours, function, owner)
    if owner is not None or not is_named:
        return _of_object(ours, function, owner)
    if family == "fft" and hasattr(ours, name):
        return functools.partial(_adapted, function, functools.partial(_transform, ours, name))
    if family == "linalg" and name in _LINALG:
        return functools.partial(_adapted, function, functools.partial(_LINALG[name], ours))
    return None if family == "linalg" and name not in _SAME_IN_LINALG else getattr(ours, name, None)


def _of_object(module: Any, function: Any, owner: Any) -> Counterpart | None:
    """Our class of the same name makes its own object from SciPy's, in `_from_scipy`."""
    subject = function if owner is None else owner
    convert = getattr(getattr(module, type(subject).__name__, None), "_from_scipy", None)
    return convert and getattr(convert(subject), "__call__" if owner is None else function.__name__, None)


def _adapted(function: Any, adapter: Counterpart, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    options = {name: value for name, value in given.items() if name not in _TUNING}
    if not any(p.kind is p.VAR_KEYWORD for p in inspect.signature(adapter).parameters.values()):
        defaults = inspect.signature(function).parameters
        for name in options.keys() - inspect.signature(adapter).parameters.keys():
            if options.pop(name) is not defaults[name].default:
                raise UnsupportedError(
                    f"autotape's counterpart of scipy's {function.__name__} lacks the option {name}"
                )
    return adapter(**options)


def _transform(fft: Any, name: str, x: Any, **options: Any) -> Any:
    return getattr(fft, name)(x, **options)


def _from_triangle(a: Any, lower: bool, conjugates: bool = True) -> Any:
    half = np.tril(a, -1) if lower else np.triu(a, 1)
    return (np.tril(a) if lower else np.triu(a)) + (half.conj() if conjugates else half).mT


def _solve(
    linalg: Any, a: Any, b: Any, lower: bool = False, assume_a: str | None = None, transposed: bool = False
) -> Any:
    a = asarray(a)
    if assume_a in ("pos", "positive definite"):
        return linalg.cho_solve(linalg.cho_factor(a.conj() if transposed else a, lower), b)
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a = _from_triangle(a, lower, assume_a.startswith("her"))
    elif assume_a not in (None, "gen", "general"):
        raise UnsupportedError(f"autotape's counterpart of scipy's solve lacks assume_a={assume_a!r}")
    return linalg.solve(a.mT if transposed else a, b)


def _eigh(linalg: Any, a: Any, lower: bool = True, eigvals_only: bool = False) -> Any:
    return (linalg.eigvalsh if eigvals_only else linalg.eigh)(a, "L" if lower else "U")


def _qr(linalg: Any, a: Any, mode: str = "full") -> Any:
    if mode not in ("full", "economic"):
        raise UnsupportedError(f"autotape's counterpart of scipy's qr lacks mode={mode!r}")
    return tuple(linalg.qr(a, "complete" if mode == "full" else "reduced"))


_LINALG: dict[str, Counterpart] = {
    "solve": _solve,
    "inv": lambda linalg, a: linalg.inv(a),
    "det": lambda linalg, a: linalg.det(a),
    "cholesky": lambda linalg, a, lower=False: linalg.cholesky(a, upper=not lower),
    "eigh": _eigh,
    "eigvalsh": lambda linalg, a, lower=True: _eigh(linalg, a, lower, True),
    "eigvals": lambda linalg, a: (values := linalg.eigvals(a)).astype(np.result_type(values.dtype, 1j)),
    "svd": lambda linalg, a, full_matrices=True, compute_uv=True: linalg.svd(a, full_matrices, compute_uv),
    "svdvals": lambda linalg, a: linalg.svdvals(a),
    "norm": lambda linalg, a, ord=None, axis=None, keepdims=False: linalg.norm(a, ord, axis, keepdims),
    "pinv": lambda linalg, a, rtol=None: linalg.pinv(a, rtol=rtol),
    "qr": _qr,
}


def _of_distribution(stats: Any, function: Any, owner: Any) -> Counterpart | None:
    """A distribution itself, which freezes, or a method of one, which may be frozen."""
    subject = function if owner is None else owner
    kind = type(getattr(subject, "dist", subject)).__name__
    ours = (
        getattr(stats, kind.removesuffix("_gen").removesuffix("_frozen"), None)
        if kind.endswith(("_gen", "_frozen"))
        else None
    )
    if ours is None or owner is None:
        return ours
    if hasattr(owner, "dist"):
        ours = ours(*owner.args, **owner.kwds)
    elif kind == "multivariate_normal_frozen":
        ours = ours(owner.mean, owner.cov, owner.allow_singular)
    elif kind == "dirichlet_frozen":
        ours = ours(owner.alpha)
    return ours if function.__name__ == "__call__" else getattr(ours, function.__name__, None)
