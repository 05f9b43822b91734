"""A user's rule that needs values, as one op of a traced or batched program."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from autotape.core.convert import cast
from autotape.core.dispatch import active
from autotape.core.op import Rule
from autotape.core.tensor import Spec, Tensor, is_concrete
from autotape.core.variable import Variable
from autotape.introspection.environment import Environment
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.shapes import broadcast_to
from autotape.tape.user_rules import Results
from autotape.transforms.boundary import split_tensors
from autotape.transforms.opaque import TENSORS, OpaqueCall


def as_one_op(
    rule: Rule, name: str, function: Callable[..., Results], arguments: Any, specs: Sequence[Spec], sums: bool
) -> Callable[[], Results] | None:
    """None if the rule reads tensors whose values will not be at hand when the program runs.

    With `sums`, the results will be summed over the axes along which they are broadcast here.
    """
    held = [x for x in Environment(rule.function).objects.values() if isinstance(x, Tensor)]
    for x in held:
        is_recorded = any(record.is_recording(x) for record in active().records)
        if isinstance(x, Variable) or not is_concrete(x._data) or is_recorded:
            return None
    tensors, filled_with = split_tensors(arguments, lambda leaf: isinstance(leaf, Tensor))

    def fitted(part: Tensor | None, spec: Spec) -> Tensor:
        if part is None:
            return zeros(*spec)
        if sums and part.size != (size := math.prod(spec.shape)):
            part = part * (part.size / max(size, 1))
        return broadcast_to(cast(part.real if spec.dtype.kind == "f" else part, spec.dtype), spec.shape)

    def flat(*inputs: Tensor) -> list[Tensor]:
        return list(map(fitted, function(*filled_with(inputs)), specs))

    call = OpaqueCall(f"the rule for {name!r}", TENSORS, flat, rule.function, specs, is_repeat=True)
    return lambda: call(*tensors)
