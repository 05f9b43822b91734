"""Forward mode transposes a backward rule, which is right only if the rule is linear in its upstream.

Built-in rules are. A user's rule is watched while it runs.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from autotape.core.dispatch import EAGER, active, interpreting, run
from autotape.core.interpreter import GuardLink, Interpreter
from autotape.core.op import ZERO_SLOPE, Attributes, Inputs, Op
from autotape.core.primitives import ASTYPE
from autotape.core.tensor import Tensor, arrays_in, wrap
from autotape.core.tree import flatten
from autotape.errors import GradientError
from autotape.graph.marks import chosen
from autotape.ops.custom import custom_rule
from autotape.tape.record import as_ids, ids_of
from autotape.tape.rule_calls import checking_rules
from autotape.tape.tape import Tape


class NotLinear(GradientError):
    pass


def not_linear(title: str, fault: str) -> NotLinear:
    return NotLinear(
        f"forward mode cannot pass through {title}, whose backward rule {fault}. It needs a rule that is "
        "linear in its upstream, and made of differentiable ops. Use at.vjp or at.jacobian, or give an op a "
        "forward rule with at.register_jvp."
    )


class LinearityCheck:
    """If its caller `may_compare` the rule with its transpose, a user's op in the rule is left `unproven`.

    That spares the op, which may be a costly solver, its trial runs.
    """

    def __init__(self, may_compare: bool) -> None:
        self._may_compare = may_compare
        self.unproven: list[tuple[str, str]] = []  # the arguments of `not_linear`

    def call_rule(self, title: str, upstream: Any, call: Callable[[], Any]) -> Any:
        dummies = [g for g in flatten(upstream)[0] if g.dtype.kind in "fc"]
        watch = _Linearity(active(), dummies, title, self.unproven if self._may_compare else None)
        with checking_rules(None), interpreting(watch):
            result = call()
        for part in flatten(result)[0]:
            if not (isinstance(part, Tensor) and part._id in watch.dependent) and not _is_zero(part):
                raise not_linear(title, "returns a gradient that does not come from its upstream")
        return result


def _is_zero(value: Any) -> bool:
    data = value._data if isinstance(value, Tensor) else np.asarray(value)
    return type(data) is np.ndarray and not data.any()


class _Linearity(GuardLink):
    """Follows what is computed from the upstream, and raises at the first op that is not linear in it."""

    def __init__(
        self,
        below: Interpreter,
        tensors: Iterable[Tensor],
        title: str,
        unproven: list[tuple[str, str]] | None,
    ) -> None:
        super().__init__(below)
        self.dependent = {tensor._id for tensor in tensors}
        self.title, self._unproven = title, unproven

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        marks = [tensor._id in self.dependent for tensor in inputs]
        if any(marks) and not self._is_linear(op, inputs, attributes, marks):
            raise not_linear(self.title, _fault(op))
        result = self.below.apply(op, inputs, attributes)
        if any(marks):
            self.dependent.update(as_ids(ids_of(result)))
        return result

    def release(self, tensor: Tensor, action: str, on_purpose: bool) -> None:
        if tensor._id in self.dependent:
            raise not_linear(self.title, "takes its upstream off the tape, for NumPy or SciPy")
        self.below.nearest(GuardLink).release(tensor, action, on_purpose)

    def _is_linear(self, op: Op, inputs: Inputs, attributes: Attributes, marks: list[bool]) -> bool:
        if op.gradient is ZERO_SLOPE or (op.is_(ASTYPE) and attributes["dtype"].kind not in "fc"):
            return False
        if op.bilinear:
            return not all(marks)
        if op.linear_in:
            terms = list(zip(inputs, marks, strict=True))[op.linear_in]
            # Another input may depend on the upstream only if it just says what to select.
            is_alone = op.selects or sum(marks) == sum(marks[op.linear_in])
            return is_alone and all(marked or _is_zero(term) for term, marked in terms)
        if rule := custom_rule(op, attributes):
            return rule.is_exact
        if self._unproven is not None and not op.is_built_in and all(arrays_in(x._data) for x in inputs):
            self._unproven.append((self.title, _fault(op)))
            return True
        return _acts_linearly(op, inputs, attributes, marks)


def _fault(op: Op) -> str:
    return f"is not linear in its upstream (at {op.name!r})"


def _acts_linearly(op: Op, inputs: Sequence[Tensor], attributes: Attributes, marks: Sequence[bool]) -> bool:
    """Whether the op's gradient at one point predicts its values at a small and at a large one."""
    rng = np.random.default_rng(0)

    def drawn(model: Any, scale: float = 1.0) -> Tensor:
        values = (
            np.asarray(scale * rng.normal(size=model.shape))
            if model.dtype.kind in "fc"
            else np.zeros(model.shape)
        )
        return wrap(values.astype(model.dtype))

    def inner(first: Sequence[Tensor], second: Sequence[Tensor]) -> Any:
        return np.concatenate(
            [(a._data.conj() * b._data).real.ravel() for a, b in zip(first, second, strict=True)]
        )

    def function(*marked: Tensor) -> list[Tensor]:
        given = iter(marked)
        result = run(
            op, tuple([next(given) if mark else x for x, mark in zip(others, marks, strict=True)]), attributes
        )
        return [y for y in flatten(result)[0] if y.dtype.kind in "fc"]

    others = [wrap(x._data) if type(x._data) is np.ndarray else drawn(x) for x in inputs]
    moving = chosen(inputs, marks)
    with interpreting(EAGER), np.errstate(all="ignore"):
        try:
            with Tape(watch_accessed_variables=False) as tape:
                tape.watch(sources := list(map(drawn, moving)))
                results = function(*sources)
            upstreams = list(map(drawn, results))
            slopes = tape.gradient(results, sources, upstreams, "zero")
            for scale in (1e-3, 1e3):
                point = [drawn(x, scale) for x in moving]
                terms = np.concatenate([inner(upstreams, function(*point)), -inner(slopes, point)])
                if not abs(terms.sum()) <= np.finfo(terms.dtype).eps ** 0.5 * abs(terms).sum():
                    return False
        except Exception:  # it has no rule, or refuses made-up values
            return False
    return True
