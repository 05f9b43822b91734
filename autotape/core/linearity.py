"""Forward mode transposes the backward pass, which is right only if each rule is linear in its upstream.

Built-in rules are. A user's rule is watched while it runs.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np

from autotape.core.dispatch import Inputs, Interpreter, active, interpreting
from autotape.core.record import as_ids, ids_of
from autotape.core.registry import ZERO_SLOPE, Attributes, Family, Op, overriding
from autotape.core.tensor import HOOKS, Tensor
from autotape.core.tree import flatten
from autotape.errors import GradientError

# Whether the backward pass under way runs on a dummy upstream, only in order to be transposed.
TRANSPOSING: ContextVar[bool] = ContextVar("autotape_transposing", default=False)

# Ops that such a pass records with other rules than the registered ones.
TRANSPOSED_OPS: dict[str, Op] = {}

# Linear in all their floating-point inputs together, but not in some of them.
_ADDITIVE = {"add", "subtract", "where", "concatenate", "stack", "add_slices", "setitem", "scatter"}
_UNARY = {
    "negative",
    "positive",
    "copy",
    "astype",
    "real",
    "imag",
    "conjugate",
    "sum",
    "mean",
    "gather",
    "scatter_add",
}


class NotLinear(GradientError):
    pass


@contextmanager
def transposing(value: bool) -> Iterator[None]:
    token = TRANSPOSING.set(value)
    try:
        with overriding(TRANSPOSED_OPS) if value else nullcontext():
            yield
    finally:
        TRANSPOSING.reset(token)


def call_rule(title: str, upstream: Any, call: Callable[[], Any]) -> Any:
    """The result of `call`, which runs a user's rule on `upstream`."""
    if not TRANSPOSING.get():
        return call()
    watch = _Linearity(active(), [g for g in flatten(upstream)[0] if g.dtype.kind in "fc"], title)
    with transposing(False), interpreting(watch):
        result = call()
    for part in flatten(result)[0]:
        if not (isinstance(part, Tensor) and part._id in watch.dependent) and not _is_zero(part):
            raise watch.refusal("returns a gradient that does not come from its upstream")
    return result


def _is_zero(value: Any) -> bool:
    data = value._data if isinstance(value, Tensor) else np.asarray(value)
    return type(data) is np.ndarray and not data.any()


class _Linearity(Interpreter):
    """Follows what is computed from the upstream, and raises at the first op that is not linear in it."""

    def __init__(self, below: Interpreter, tensors: Iterable[Tensor], title: str) -> None:
        super().__init__(below)
        self.dependent = {tensor._id for tensor in tensors}
        self.title = title

    def refusal(self, fault: str) -> NotLinear:
        return NotLinear(
            f"forward mode cannot pass through {self.title}, whose backward rule {fault}. It needs a rule "
            "that is linear in its upstream, and made of differentiable ops. Use at.vjp or at.jacobian."
        )

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        marks = [tensor._id in self.dependent for tensor in inputs]
        if any(marks) and not self._is_linear(op, inputs, attributes, marks):
            raise self.refusal(f"is not linear in its upstream (at {op.name!r})")
        result = self.below.apply(op, inputs, attributes)
        if any(marks):
            self.dependent.update(as_ids(ids_of(result)))
        return result

    def release(self, tensor: Tensor, action: str, on_purpose: bool) -> None:
        if tensor._id in self.dependent:
            raise self.refusal("takes its upstream off the tape, for NumPy or SciPy")
        self.below.release(tensor, action, on_purpose)

    def _is_linear(self, op: Op, inputs: Inputs, attributes: Attributes, marks: list[bool]) -> bool:
        name = None if op.body else op.name
        if op.gradient is ZERO_SLOPE or (name == "astype" and attributes["dtype"].kind not in "fc"):
            return False
        if name in _ADDITIVE:
            terms = list(zip(inputs, marks, strict=True))[name == "where" : 2 if name == "scatter" else None]
            return all(marked or _is_zero(term) for term, marked in terms)
        if name in ("multiply", "matmul", "divide"):
            return not marks[1] or not (marks[0] or name == "divide")
        if name == "custom_gradient":  # a user's may be a surrogate, whose transpose is something else
            return getattr(attributes["backward"], "is_exact", False)
        if name in _UNARY or name == "zero_rule" or op.family is Family.VIEW:
            return True
        return HOOKS["acts_linearly"](op, inputs, attributes, marks)
