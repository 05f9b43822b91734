"""A hand-written rule may take values off the tape. Its result is then right, but its derivative is not."""

from collections.abc import Sequence
from typing import Any

from autotape.core.interpreter import GuardLink, Interpreter
from autotape.core.tensor import Tensor
from autotape.errors import GradientError
from autotape.ops.custom import CustomRule, custom_op


class LeakWatch(GuardLink):
    """Lets values leave the tape, and notes whose they were."""

    def __init__(self, below: Interpreter) -> None:
        super().__init__(below)
        self.leaked: list[Tensor] = []

    def release(self, tensor: Tensor, action: str, on_purpose: bool) -> None:
        if tensor.dtype.kind in "fc":
            self.leaked.append(tensor)


def first_order_only(gradient: Tensor, leaked: Sequence[Tensor], title: str) -> Tensor:
    """`gradient`, which raises if it is differentiated with respect to what leaked into it."""

    def backward(upstreams: Sequence[Tensor], wanted: Sequence[bool]) -> list[Any]:
        if any(wanted[1:]):
            raise GradientError(
                f"the gradient of {title} cannot be differentiated, since it was computed from values that "
                "left the tape, through NumPy arrays or Python numbers. For higher derivatives and forward "
                "mode, write it with ops on the inputs and on the returned tensors. If those values are only "
                "looked at, take them from at.stop_gradient(t)."
            )
        return [first_order_only(upstreams[0], leaked, title), *[None] * len(leaked)]

    if not leaked:
        return gradient
    return custom_op(gradient, *leaked, count=1, backward=CustomRule(backward, is_exact=True))[0]
