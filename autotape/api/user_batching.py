"""A user's op on a whole batch, from the function that `at.register_batching` was given."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from autotape.api.user_ops import guarded_body
from autotape.core.convert import owned
from autotape.core.dispatch import is_tracing
from autotape.core.op import ZERO_SLOPE, Gradient, Op, Result, Rule
from autotape.core.tensor import Array, Spec, Tensor
from autotape.core.tree import flatten, tree_map
from autotape.errors import ArgumentError, TraceError
from autotape.ops.batching import Batch
from autotape.ops.numpy.shapes import stack
from autotape.tape.user_rules import called


@dataclass(frozen=True)
class UsersBatchingRule:
    """It runs another op, whose derivatives are those of one example, batched."""

    function: Callable[..., Any]

    def __call__(self, batch: Batch, op: Op, /, *inputs: Tensor, **attributes: object) -> Result:
        if batch.placement or not batch.size:
            return None
        marks, size = tuple(map(batch.holds, inputs)), batch.size
        body = guarded_body(op.name, functools.partial(self.function, marks))

        def compute(*arrays: Array, **attributes: object) -> Any:
            result = body(*arrays, **attributes)
            if any(part.shape[:1] != (size,) for part in flatten(result)[0]):
                shapes = tree_map(lambda part: str(part.shape), result)
                raise ArgumentError(
                    f"the batching rule for {op.name!r} returned shape {shapes} for {size} examples. "
                    "Put the examples along the first axis of each result."
                )
            return result

        def specs(*_: Spec, **attributes: object) -> Any:
            assert op.shape_rule is not None
            found = op.shape_rule(*examples, **attributes)
            wholes = [
                Spec((size, *x.shape), x.dtype) for x in ([found] if isinstance(found, Spec) else found)
            ]
            return wholes[0] if isinstance(found, Spec) else wholes

        examples, gradient = [Spec(x.shape, x.dtype) for x in inputs], op.gradient
        if gradient is not ZERO_SLOPE:
            rules = [_batched(batch.another(), op, rule, marks, False) for rule in gradient.rules]
            forward = gradient.forward and _batched(batch.another(), op, gradient.forward, marks, True)
            gradient = Gradient(tuple(rules), forward)
        whole = replace(
            op,
            compute=compute,
            shape_rule=specs,
            batching_rule=None,
            gradient=gradient,
            overridden=0,
            original=None,
        )
        return batch.run(whole, batch.wholes(inputs, marks), **attributes)


def _batched(batch: Batch, op: Op, rule: Rule, marks: Sequence[bool], is_forward: bool) -> Rule:
    last = len(op.inputs) - 1

    def on_example(pick: Callable[[Tensor], Tensor], first: Any, named: dict[str, Any]) -> Any:
        def picked(item: Any, own: Sequence[bool]) -> Any:
            parts = item if isinstance(item, tuple) else (item,)
            found = tuple(
                [pick(x) if marked and x is not None else x for x, marked in zip(parts, own, strict=False)]
            )
            return found if isinstance(item, tuple) else found[0]

        given = {
            name: picked(item, marks[min(op.inputs.index(name), last) :])
            if name in op.inputs
            else tree_map(pick, item)
            if name == "out"
            else item
            for name, item in named.items()
        }
        returned = called(
            rule, picked(first, marks) if is_forward else tree_map(pick, first), list(given.values())
        )
        if isinstance(returned, tuple | list):
            return tuple([None if part is None else owned(part) for part in returned])
        return None if returned is None else owned(returned)

    def function(first: Any, **named: Any) -> Any:
        try:
            found = tree_map(batch.whole, batch.call(on_example, batch.example, first, named))
        except TraceError:  # the rule needs values
            if is_tracing():
                raise
            each = [on_example(lambda x, i=i: x[i], first, named) for i in range(batch.size)]  # type: ignore[misc]
            found = tree_map(lambda *parts: stack(parts), *each)
        if is_forward:
            return found
        parts, own = (
            found if type(found) is tuple else (found,),
            [*marks[rule.wrt or 0 :], *[True] * len(flatten(found)[0])],
        )
        summed = tuple(
            [g if g is None or marked else g.sum(0) for g, marked in zip(parts, own, strict=False)]
        )
        return summed if type(found) is tuple else summed[0]

    return replace(rule, function=function, by_keyword=True)
