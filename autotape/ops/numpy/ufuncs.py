"""How elementwise ops are declared, as functions with the signature and the options of a ufunc."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from autotape.core.convert import PYTHON_NUMBERS, cast, operand, promote
from autotape.core.dispatch import NO_ATTRIBUTES, active, run, run_binary
from autotape.core.op import Case, Declared, Family, Op
from autotape.core.tensor import BORROWED, Array, Tensor, TensorLike, wrap
from autotape.errors import ArgumentTypeError
from autotape.kernels.library.elementwise import single
from autotape.ops.declare import LARGE, declared, deliver, primitive, public, refuse_options
from autotape.ops.numpy.shapes import broadcast_to


class Unary(Declared, Protocol):
    def __call__(self, x: TensorLike, /, out: Any = None, **options: Any) -> Tensor: ...


class Binary(Declared, Protocol):
    def __call__(self, x: TensorLike, y: TensorLike, /, out: Any = None, **options: Any) -> Tensor: ...


_where_kernel = single("where", np.where)


@primitive(
    "where",
    Family.ELEMENTWISE,
    selects=True,
    moves_values=True,
    linear_in=slice(1, None),
    cases=[Case([[True], [False]], (3,), (2, 3))],
)
def where_op(condition: Array, x: Array, y: Array) -> Any:
    large = max(condition.size, x.size, y.size) >= LARGE // 4
    return (_where_kernel if large else np.where)(condition, x, y)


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
        if x.size < kernel_from:
            return plain(x)
        return op.on_complex(x) if x.dtype.kind == "c" and op.on_complex else kernel(x)

    fields.setdefault("ufunc", plain if isinstance(plain, np.ufunc) else None)
    op = declared(name, compute, Family.ELEMENTWISE, inputs=("x",), **fields)

    def call(x: TensorLike, /, out: Any = None, **options: Any) -> Any:
        if out is not None or options:
            return with_options(call, (x,), out, **options)
        if (result := active().shortcut(op, NO_ATTRIBUTES, x)) is not None:
            return result
        return run(op, (x if type(x) is Tensor and x._view is None else operand(x),), NO_ATTRIBUTES)

    return _named(call, op, aliases, doc)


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

    fields.setdefault("ufunc", plain if isinstance(plain, np.ufunc) else None)
    op = declared(name, compute, Family.ELEMENTWISE, inputs=("x", "y"), **fields)

    def call(x: TensorLike, y: TensorLike, /, out: Any = None, **options: Any) -> Any:
        if out is not None or options:
            return with_options(call, (x, y), out, **options)
        if (result := active().shortcut(op, NO_ATTRIBUTES, x, y)) is not None:
            return result
        if type(x) is Tensor:
            if x._view is not None:
                x = operand(x)
            if type(y) is Tensor:
                return run(op, (x, y if y._view is None else operand(y)), {})
            if (type(y) is float or type(y) is int) and x._data.dtype.kind == "f":
                return run(op, (x, wrap(np.array(y, x._data.dtype), BORROWED)), {})
        elif type(y) is Tensor and (type(x) is float or type(x) is int) and y._data.dtype.kind == "f":
            return run(op, (wrap(np.array(x, y._data.dtype), BORROWED), operand(y)), {})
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
        return run_binary(op, *inputs)

    return _named(call, op, aliases, doc)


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
        result = broadcast_to(result, out.shape).copy()
    if where is not True:
        result = where_op(where, *promote((result, np.zeros((), result.dtype) if out is None else out)))
    return deliver(result, out)


def _named(call: Any, op: Op, aliases: Sequence[str], doc: str) -> Any:
    call.op, name = op, op.name
    call.__name__ = call.__qualname__ = name.rpartition(".")[2]
    call.__module__ = sys._getframe(2).f_globals["__name__"]  # the declaring file, where pickle looks
    call.__doc__ = doc or f"NumPy's `{name}`, on tensors."
    return public(name, *aliases)(call)
