"""The op that carries a hand-written backward function."""

from collections.abc import Callable
from typing import Any

from autotape.core.registry import Case, Family
from autotape.core.tensor import Array
from autotape.ops.declare import primitive


@primitive(
    "custom_gradient",
    Family.OPAQUE,
    selects=True,
    holomorphic=False,
    infer=lambda *inputs, count, backward: list(inputs[:count]),
    placement=lambda marks, count, backward: marks[:count],
    cases=[Case((2,), (3,), count=2, backward=lambda upstreams, wanted: upstreams)],
)
def custom_op(*inputs: Array, count: int, backward: Callable[..., Any]) -> tuple[Array, ...]:
    """The first `count` inputs. `backward(upstreams, wanted)` gives the gradients of all of them."""
    return inputs[:count]
