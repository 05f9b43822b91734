"""How built-in ops and public functions are declared."""

import inspect
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from autotape.core.convert import PYTHON_NUMBERS, cast, operand, owned, promote, values
from autotape.core.dispatch import run, run_one, run_pair
from autotape.core.registry import FUNCTIONS, ZERO_SLOPE, Family, Op, add_op
from autotape.core.tensor import BORROWED, Array, Tensor, TensorLike, wrap
from autotape.core.views import note_view, overwrite
from autotape.errors import ArgumentTypeError, UnsupportedError
from autotape.kernels.maps import single

F = TypeVar("F", bound=Callable[..., Any])
POSITIVE, UNIT, ANY = (0.0, math.inf), (-1.0, 1.0), (-math.inf, math.inf)
INTEGERS = range(-100, 100)  # as a domain, a range asks for integers
# From this many elements on, a kernel of ours measures faster than one NumPy call.
LARGE = 4096
_NO_ATTRIBUTES: dict[str, Any] = {}


class Unary(Protocol):
    def __call__(self, x: TensorLike, /, out: Any = None, **options: Any) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, x: TensorLike, y: TensorLike, /, out: Any = None, **options: Any) -> Tensor: ...


def public(*names: str) -> Callable[[F], F]:
    """Make a function the counterpart of NumPy's functions of these names, or of its own name."""

    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(names or [function.__name__], function))
        return function

    return register


def signature_of(signature: inspect.Signature) -> dict[str, Any]:
    """An op's inputs are its body's positional parameters, and its attributes the keyword-only ones."""
    parameters = signature.parameters.values()
    return {
        "inputs": tuple(p.name for p in parameters if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)),
        "variadic": any(p.kind is p.VAR_POSITIONAL for p in parameters),
        "attributes": tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY),
    }


def primitive(name: str, family: Family, **fields: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Declare the decorated function of arrays as an op, and replace it by a function of tensors.

    `fields` are those of `Op`, and `differentiable=False` for an op through which no gradient flows.
    """

    def declare(body: Callable[..., Any]) -> Callable[..., Any]:
        op = _add(name, body, family, **signature_of(inspect.signature(body)), **fields)

        def call(*inputs: TensorLike, **attributes: Any) -> Any:
            return run(op, tuple(map(operand, inputs)), attributes)

        def call_aliasing(*inputs: TensorLike, **attributes: Any) -> Any:
            return run(op, tuple(map(owned, inputs)), attributes)

        def call_view(x: TensorLike, **attributes: Any) -> Any:
            source = x if type(x) is Tensor and x._view is None and x._id else owned(x)
            result = run_one(op, source, attributes)
            if isinstance(x, Tensor) and x._id != BORROWED and result._data.shape and source._data.shape:
                note_view(result, x, source, op, attributes)
            return result

        def call_reduction(x: TensorLike, **attributes: Any) -> Any:
            return run_one(
                op, x if type(x) is Tensor and x._view is None and x._id else convert(x), attributes
            )

        convert = owned if op.selects else operand
        by_family = {Family.VIEW: call_view, Family.REDUCTION: call_reduction}
        return by_family.get(family, call_aliasing if op.selects else call)

    return declare


def unary(
    name: str,
    plain: Callable[..., Any],
    *aliases: str,
    kernel_from: int = LARGE,
    doc: str = "",
    **fields: Any,
) -> Unary:
    """Declare an elementwise op of one input, as a public function with a ufunc's signature.

    `plain` computes it in NumPy. From `kernel_from` elements on, any formula of this name does.
    """
    kernel = single(name, plain)

    def compute(x: Array) -> Any:
        return plain(x) if x.size < kernel_from else kernel(x)

    op = _add(name, compute, Family.ELEMENTWISE, inputs=("x",), **fields)

    def call(x: TensorLike, /, out: Any = None, **options: Any) -> Any:
        if out is not None or options:
            return with_options(call, (x,), out, **options)
        return run_one(op, x if type(x) is Tensor and x._view is None else operand(x), _NO_ATTRIBUTES)

    return _named(call, name, aliases, doc)


def binary(
    name: str,
    plain: Callable[..., Any],
    *aliases: str,
    kernel_from: int = LARGE,
    doc: str = "",
    **fields: Any,
) -> Binary:
    """Like `unary`, for two inputs that broadcast. Python numbers take their partner's dtype."""
    kernel = single(name, plain)

    def compute(x: Array, y: Array) -> Any:
        m, n = x.size, y.size
        small = m < kernel_from and n < kernel_from and (m * n < 16 * kernel_from or x.shape == y.shape)
        return plain(x, y) if small else kernel(x, y)

    op = _add(name, compute, Family.ELEMENTWISE, inputs=("x", "y"), **fields)

    def call(x: TensorLike, y: TensorLike, /, out: Any = None, **options: Any) -> Any:
        if out is not None or options:
            return with_options(call, (x, y), out, **options)
        if type(x) is Tensor:
            if x._view is not None:
                x = operand(x)
            if type(y) is Tensor:
                return run_pair(op, x, y if y._view is None else operand(y))
            if (type(y) is float or type(y) is int) and x._data.dtype.kind == "f":
                return run_pair(op, x, wrap(np.array(y, x._data.dtype), BORROWED))
        elif type(y) is Tensor and (type(x) is float or type(x) is int) and y._data.dtype.kind == "f":
            return run_pair(op, wrap(np.array(x, y._data.dtype), BORROWED), operand(y))
        try:
            inputs = promote((x, y))
        except OverflowError:
            # A Python integer that does not fit its partner is fine if the result is no integer.
            if plain(np.ones(1, np.int8), np.ones(1, np.int8)).dtype.kind in "iu":
                raise
            wide = [
                np.array(v, np.int64 if abs(v) < 2**63 else float) if type(v) is int else v for v in (x, y)
            ]
            inputs = promote(wide)
        return run_pair(op, *inputs)

    return _named(call, name, aliases, doc)


def with_options(
    function: Callable[..., Tensor],
    inputs: Sequence[TensorLike],
    out: Any,
    dtype: Any = None,
    where: TensorLike = True,
    casting: Any = "same_kind",
    order: str = "K",
    subok: bool = True,
    **unknown: Any,
) -> Any:
    """Call an elementwise function as a ufunc's keyword arguments ask. Tensors show no memory order."""
    refuse_options(function.__name__, **unknown)
    if out is not None and not isinstance(out, Tensor | np.ndarray | tuple):
        raise ArgumentTypeError(
            f"{function.__name__} got {out!r} for `out`, which must be a tensor or an array. It has no other "
            "positional parameter."
        )
    if where is not True and operand(where).dtype.kind != "b":
        raise ArgumentTypeError(f"`where` must be boolean, not {operand(where).dtype}")
    if dtype is None and casting in ("no", "equiv"):
        dtype = np.result_type(*[x.dtype for x in promote(inputs)])
    if dtype is not None:
        dtype = np.dtype(dtype)
        # The dtype of a comparison or a test is that of its result alone.
        is_test = dtype.kind == "b" and function(*[np.ones((), np.int8)] * len(inputs)).dtype.kind == "b"
        inputs = [x if type(x) in PYTHON_NUMBERS else operand(x) for x in inputs]
        for x in inputs:
            given = x.dtype if isinstance(x, Tensor) else np.result_type(dtype, x)
            if not is_test and not np.can_cast(given, dtype, casting):
                raise ArgumentTypeError(
                    f"{function.__name__} cannot cast {given} to {dtype} with casting={casting!r}"
                )
        if not is_test:
            inputs = [cast(x, dtype) for x in inputs]
    result = function(*inputs)
    if dtype is not None:
        result = cast(result, dtype)
    if isinstance(out, tuple):
        (out,) = out
    if out is not None:
        if casting == "unsafe":
            result = cast(result, out.dtype)
        result = FUNCTIONS["broadcast_to"](result, out.shape).copy()
    if where is not True:
        result = FUNCTIONS["where"](where, result, np.zeros((), result.dtype) if out is None else out)
    return deliver(result, out)


def deliver(result: Tensor, out: Any) -> Any:
    """The result, or `out` after the result has been written into it."""
    if out is None:
        return result
    if isinstance(out, Tensor):
        overwrite(out, result)
    else:
        np.copyto(out, values(result, "Writing it into a NumPy array", False))
    return out


def refuse_options(function: str, **options: Any) -> None:
    """Raise for each of these options that is not None."""
    for name, value in options.items():
        if value is not None:
            raise UnsupportedError(f"at.{function} does not support {name}={value!r}")


def _add(
    name: str, compute: Callable[..., Any], family: Family, differentiable: bool = True, **fields: Any
) -> Op:
    op = Op(name, compute, family, **fields)
    if not differentiable:
        op.gradient = ZERO_SLOPE
    add_op(op)
    return op


def _named(call: F, name: str, aliases: Sequence[str], doc: str) -> F:
    call.__name__ = call.__qualname__ = name.rpartition(".")[2]
    call.__module__ = sys._getframe(2).f_globals["__name__"]  # the declaring file, where pickle looks
    call.__doc__ = doc or f"NumPy's `{name}`, on tensors."
    return public(name, *aliases)(call)
