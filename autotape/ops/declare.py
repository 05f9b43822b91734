"""How built-in ops and public functions are declared."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

import numpy as np

from autotape.core.convert import operand, owned, values
from autotape.core.dispatch import run, run_unary
from autotape.core.op import FIRST_INPUT, ZERO_SLOPE, Declared, Family, Gradient, Op, Result
from autotape.core.registry import add_op
from autotape.core.tensor import BORROWED, Tensor, TensorLike
from autotape.core.views import note_view, overwrite
from autotape.errors import UnsupportedError
from autotape.kernels.runtime.pool import NativeCall

F = TypeVar("F", bound=Callable[..., Any])
POSITIVE, UNIT, ANY = (0.0, math.inf), (-1.0, 1.0), (-math.inf, math.inf)
INTEGERS = range(-100, 100)  # as a domain, a range asks for integers
# From this many elements on, a kernel of ours measures faster than one NumPy call.
LARGE = 4096

# The counterparts of NumPy's and SciPy's functions, by the names of those.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


class Primitive(Declared, Protocol):
    """The function that runs an op on anything array-like."""

    def __call__(self, *inputs: TensorLike, **attributes: object) -> Result: ...


def public(*names: str) -> Callable[[F], F]:
    """Make a function the counterpart of NumPy's functions of these names, or of its own name."""

    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(names or [function.__name__], function))
        return function

    return register


def publish(functions: Iterable[Callable[..., Any]], prefix: str = "") -> None:
    """`public` for all functions of a namespace, each under its own name."""
    FUNCTIONS.update({prefix + function.__name__: function for function in functions})


def signature_of(signature: inspect.Signature) -> dict[str, Any]:
    """An op's inputs are its body's positional parameters, and its attributes the keyword-only ones."""
    parameters = signature.parameters.values()
    return {
        "inputs": tuple(p.name for p in parameters if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)),
        "variadic": any(p.kind is p.VAR_POSITIONAL for p in parameters),
        "attributes": tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY),
    }


def declared(
    name: str, compute: Callable[..., Any], family: Family, differentiable: bool = True, **fields: Any
) -> Op:
    """A registered op. `fields` are those of `Op`. An elementwise op's formula has the op's own name."""
    implied = {Family.ELEMENTWISE: {"formula": name}, Family.VIEW: {"linear_in": FIRST_INPUT}}
    fields = {**implied.get(family, {}), "moves_values": family in (Family.VIEW, Family.GATHER), **fields}  # type: ignore[dict-item]
    return add_op(Op(name, compute, family, gradient=Gradient() if differentiable else ZERO_SLOPE, **fields))


def primitive(name: str, family: Family, **fields: Any) -> Callable[[Callable[..., Any]], Primitive]:
    """Declare the decorated function of arrays as an op, and replace it by a function of tensors."""
    return lambda body: function_of(
        declared(name, body, family, **signature_of(inspect.signature(body)), **fields)
    )


def natively(load: Callable[..., NativeCall]) -> Callable[..., Callable[[], NativeCall]]:
    """The `native` of an op that has a kernel for any inputs."""
    return lambda *inputs, **attributes: functools.partial(load, *inputs, **attributes)


def function_of(op: Op) -> Primitive:
    convert = owned if op.selects else operand  # the result of an op that selects may be its input

    def call(*inputs: TensorLike, **attributes: object) -> Result:
        return run(op, tuple(map(convert, inputs)), attributes)

    def call_view(x: TensorLike, **attributes: object) -> Tensor:
        source = x if type(x) is Tensor and x._view is None and x._id else owned(x)
        result = run_unary(op, source, attributes)
        if isinstance(x, Tensor) and x._id != BORROWED and result._data.shape and source._data.shape:
            note_view(result, x, source, op, attributes)
        return result

    def call_reduction(x: TensorLike, **attributes: object) -> Tensor:
        return run_unary(op, x if type(x) is Tensor and x._view is None and x._id else convert(x), attributes)

    chosen: Any = {Family.VIEW: call_view, Family.REDUCTION: call_reduction}.get(op.family, call)
    chosen.op = op
    return chosen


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
