"""NumPy's and SciPy's functions on tensors, where their own dispatch does not reach."""

from collections.abc import Callable, Mapping, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.dispatch import release
from autotape.core.tensor import Tensor, TensorLike, WeakTensor
from autotape.core.tree import flatten
from autotape.core.variable import Variable
from autotape.frontend.effects.draws import call_outside
from autotape.frontend.flow.loops import Indexed
from autotape.frontend.operations.comprehensions import collect
from autotape.frontend.operations.containers import item_at
from autotape.frontend.operations.indexing import get_elements
from autotape.frontend.operations.lending import Loan, lend
from autotape.frontend.operations.numbers import fitted, require_of_call
from autotape.frontend.operations.ragged import Ragged, scatter
from autotape.frontend.operations.stand_ins import ArrayStandIn
from autotape.frontend.state.kinds import is_traced, refuse
from autotape.frontend.state.provenance import is_tensor_in_python
from autotape.frontend.state.session import Session, current
from autotape.frontend.state.stores import needs_values
from autotape.introspection.purity import module_of
from autotape.ops.numpy.applying import along_rows
from autotape.ops.numpy.creation import asarray
from autotape.ops.numpy.elementwise import stop_gradient_op
from autotape.ops.numpy.sparse.dense_matrix import DenseMatrix

_ALIASES: dict[Any, Any] = {
    np.asanyarray: np.asarray,
    np.asarray_chkfinite: np.asarray,
}


_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


def call_counterpart(
    session: Session, function: Any, args: list[Any], kwargs: dict[str, Any], loan: Loan
) -> Any:
    function = (
        _ALIASES.get(function, function)
        if isinstance(function, BuiltinFunctionType | FunctionType)
        else function
    )
    if args and type(args[0]) is DenseMatrix and function in (np.array, np.asarray, np.ravel):
        args = [args[0].A, *args[1:]]
    for array in [x for x in loan.stand_ins if isinstance(x, ArrayStandIn)]:
        if isinstance(function, np.ufunc):
            return array.__array_ufunc__(function, "__call__", *args, **kwargs)
        if function == np.add.at and isinstance(array, Ragged) and isinstance(args[0], Tensor):
            return scatter(args[0], args[1] if type(args[1]) is tuple else args[1:2], args[2], adds=True)
        return array.__array_function__(function, (), args, kwargs)
    if loan.stand_ins:
        return function(*args, **kwargs)
    if isinstance(function, type) and issubclass(function, np.generic):
        return operand(args[0]).astype(function)
    if (
        own := _OWN.get(getattr(function, "__name__", ""))
        if module_of(function).startswith("numpy")
        else None
    ):
        return own(*args, **kwargs)
    if any(
        type(x) not in (Tensor, WeakTensor, Variable) for x in loan.tensors
    ):  # it has its own idea of what NumPy may do
        return function(*args, **kwargs)
    if (
        function in (np.array, np.asarray)
        and isinstance(first := (*args, None)[0], Tensor)
        and session.is_scalar(first)
    ):
        made = asarray(operand(first), (*args, kwargs.get("dtype"))[1], copy=True)
        session.without_axes[id(made)] = made
        return made.reshape((1,) * kwargs["ndmin"]) if kwargs.get("ndmin") else made
    if isinstance(ufunc := getattr(function, "__self__", function), np.ufunc):
        args = list(fitted(session, args, ufunc in _COMPARISONS))
        method = "__call__" if ufunc is function else function.__name__
        return loan.tensors[0].__array_ufunc__(
            ufunc, method, *args, **{k: (v,) if k == "out" else v for k, v in kwargs.items()}
        )
    return loan.tensors[0].__array_function__(function, (), args, kwargs)  # type: ignore[attr-defined]


def _as_bool(test: TensorLike) -> Any:
    return WeakTensor.of(test.all()) if is_traced(test) else bool(test.all())


def _apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: TensorLike, *args: Any, **kwargs: Any
) -> Any:
    """As a loop of the user's, which compiles without being unrolled."""
    session = current()

    def each(rows: Tensor) -> Tensor:
        items, mixed = Indexed(len(rows), lambda i: get_elements(session, rows, i)), session.mixed_types
        results = collect(session, items, lambda row: func1d(row, *args, **kwargs), ())
        if session.mixed_types > mixed:
            refuse("applies a function along an axis, whose first result decides the dtype")
        dtype = session.call(np.array, item_at(session, results, 0)).dtype
        return cast(session.call(np.array, results), dtype)

    return along_rows(each, axis, arr)


_OWN: dict[str, Callable[..., Any]] = {
    "allclose": lambda a, b, *args, **kwargs: _as_bool(np.isclose(operand(a), operand(b), *args, **kwargs)),
    "apply_along_axis": _apply_along_axis,
    "array_equal": lambda a, b: operand(a).shape == operand(b).shape and _as_bool(operand(a) == operand(b)),
    "isscalar": lambda x: (
        isinstance(x, Tensor)
        and not x.ndim
        and (type(x) is WeakTensor or not is_tensor_in_python(current(), x))
    ),
    "ascontiguousarray": lambda a, dtype=None: np.atleast_1d(asarray(a, dtype, "C")),
    "asfortranarray": lambda a, dtype=None: np.atleast_1d(asarray(a, dtype, "F")),
}


def call_tensor_method(
    session: Session, tensor: Tensor, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Those that give plain values let no gradient through, as in eager code."""
    if name in ("conj", "conjugate") and type(tensor) is Tensor and tensor.dtype.kind in "iuf":
        return tensor  # as in NumPy, this is no copy
    if name not in ("item", "tolist", "numpy") or not is_traced(tensor) or session.reads is None:
        return getattr(tensor, name)(*args, **kwargs)
    release(operand(tensor), f".{name}()", True)
    values = stop_gradient_op(tensor)
    if name == "numpy":
        session.as_arrays.add((values := values.copy())._data)
        return values
    if name == "item":
        values = (
            values[args] if len(args) > 1 else values.reshape(-1)[args[0]] if args else values.reshape(())
        )
    values = cast(values, np.result_type(values.dtype.type(0).item()))

    def listed(x: Tensor) -> Any:
        return session.fresh(list(map(listed, x))) if x.ndim else WeakTensor.of(x)

    if values.size > _MOST_LISTED:
        raise needs_values(tensor, ".tolist()")
    return listed(values)


_MOST_LISTED = 256
# Draws whose parameters shift and scale a standard one, which takes the same numbers from the stream.
_SHIFTED: dict[str, tuple[tuple[str, ...], tuple[float, ...], Callable[..., Any]]] = {
    "normal": (("loc", "scale"), (0.0, 1.0), lambda z, loc, scale: loc + scale * z),
    "laplace": (("loc", "scale"), (0.0, 1.0), lambda z, loc, scale: loc + scale * z),
    "gumbel": (("loc", "scale"), (0.0, 1.0), lambda z, loc, scale: loc + scale * z),
    "logistic": (("loc", "scale"), (0.0, 1.0), lambda z, loc, scale: loc + scale * z),
    "lognormal": (("mean", "sigma"), (0.0, 1.0), lambda z, mean, sigma: np.exp(mean + sigma * np.log(z))),
    "uniform": (("low", "high"), (0.0, 1.0), lambda z, low, high: low + (high - low) * z),
    "exponential": (("scale",), (1.0,), lambda z, scale: scale * z),
}


def draw(session: Session, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    names, defaults, formula = _SHIFTED.get(function.__name__, ((), (), None))
    is_numpy = isinstance(getattr(function, "__self__", None), np.random.Generator | np.random.RandomState)
    if not (formula and is_numpy and any(isinstance(x, Tensor) for x in flatten((args, kwargs))[0])):
        return call_outside(session, function, args, kwargs) if session.reads else function(*args, **kwargs)
    given = (
        dict(zip(names, defaults, strict=True))
        | dict(zip((*names, "size"), args, strict=False))
        | dict(kwargs)
    )
    parameters = [cast(given[name], np.dtype(float)) for name in names]
    size = given.get("size")
    size = (np.broadcast_shapes(*[x.shape for x in parameters]) or None) if size is None else size
    if names[-1] != "high":
        require_of_call(session, ~(parameters[-1] < 0).any(), "draws with a negative scale")
    standard = (
        call_outside(session, function, (), {"size": size})
        if session.reads
        else session.calls.call(function, size=size)
    )
    return formula(lend(session, standard, takes_tensors=True)[0], *parameters)
