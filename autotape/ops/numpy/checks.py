"""Checks on the values of arguments, which also hold in compiled and batched code."""

from collections.abc import Callable

from autotape.core.op import Case, Family
from autotape.core.tensor import Array, Tensor
from autotape.errors import ArgumentError
from autotape.ops.declare import primitive
from autotape.ops.numpy.ufuncs import where_op


@primitive(
    "checks.require",
    Family.ELEMENTWISE,
    formula="require",
    differentiable=False,
    may_raise=True,
    cases=[Case([True, True], message="a check failed", error=ArgumentError)],
)
def require(valid: Array, *, message: str, error: Callable[[str], Exception]) -> Array:
    if not valid.all():
        raise error(message)
    return valid.copy()


def checked(x: Tensor, valid: Tensor, message: str, error: type[Exception] = ArgumentError) -> Tensor:
    """`x`, or an error unless `valid` is true throughout. Using the result keeps the check in a graph."""
    return where_op(require(valid, message=message, error=error), x, x.dtype.type(0))


class Again:
    """Makes copies of an error, which do not keep the frames of its traceback alive."""

    def __init__(self, error: Exception) -> None:
        self.__qualname__, self._kind = type(error).__qualname__, type(error)
        self._args, self._attributes = error.args, dict(vars(error))

    def __call__(self, message: str) -> Exception:
        error = self._kind.__new__(self._kind, *self._args)
        vars(error).update(self._attributes)
        error.args = self._args
        return error
