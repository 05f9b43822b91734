"""Attention in its plain form for all sizes, since a runtime knows what to do with that."""

import math

from autotape.core.convert import cast
from autotape.core.tensor import Tensor
from autotape.export.builder import Wire
from autotape.export.scope import Scope, composite_rule, is_empty
from autotape.graph.ir import Node
from autotape.nn.attention import _attention
from autotape.ops.nn.softmax import softmax_op
from autotape.ops.numpy.creation import arange
from autotape.ops.numpy.elementwise import where
from autotape.ops.numpy.logic import isfinite


@composite_rule(_attention)
def _translate(
    b: Scope, node: Node, *inputs: Wire, isolates_nan: bool, **options: object
) -> list[Wire] | None:
    if any(map(is_empty, inputs)):
        return None
    return b.traced(_plain, inputs, **options)


def _plain(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *, causal: bool, are_last: bool, scale: float
) -> Tensor:
    scores, visible = (q * scale) @ k.mT, mask
    if mask is not None and mask.dtype.kind == "f":
        added = cast(mask, scores.dtype)
        scores, visible = scores + added, added != -math.inf
    if causal:
        length, count = q.shape[-2], k.shape[-2]
        earlier = arange(length)[:, None] + (count - length if are_last else 0) >= arange(count)
        visible = earlier if visible is None else visible & earlier
    if visible is None:
        return softmax_op(scores, axis=scores.ndim - 1) @ v
    scores = where(visible, scores, -math.inf)
    # A weight of zero would not hide a value that is not finite. So that spoils its key's score instead.
    is_finite = isfinite(v)
    scores = where(visible & ~is_finite.all(-1)[..., None, :], math.nan, scores)
    result = softmax_op(scores, axis=scores.ndim - 1) @ where(is_finite, v, 0)
    return result if mask is None and not are_last else where(visible.any(-1, keepdims=True), result, 0)
