"""How few bits does training need? A device rounds the result of every op, forward and backward."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import autotape as at
from autotape import nn


class LowPrecision(at.Device):
    """Emulates floats with `bits` bits after the point. bfloat16 has 7, and float16 has 10."""

    def __init__(self, bits: int) -> None:
        self.bits = bits

    def execute(self, op_name: str, inputs: Sequence[at.Tensor], attributes: dict[str, Any]) -> Any:
        result = super().execute(op_name, inputs, attributes)
        return tuple(map(self.rounded, result)) if isinstance(result, tuple) else self.rounded(result)

    def rounded(self, x: at.Tensor) -> at.Tensor:
        if x.dtype != np.float32:
            return x
        # Veltkamp's splitting: adding and removing a large multiple of x drops its low bits.
        large = x * (2.0 ** (23 - self.bits) + 1)
        return np.where(np.isfinite(large), large - (large - x), x)


def final_loss(device: at.Device) -> float:
    x = np.linspace(-3, 3, 64, dtype=np.float32)[:, None]
    rng = at.random.Generator(0)
    model = nn.Sequential(nn.Linear(1, 32, rng), at.tanh, nn.Linear(32, 1, rng))
    optimizer = at.optim.SGD(model, 0.02, momentum=0.9)

    @at.function
    def step() -> None:
        with at.GradientTape() as tape:
            loss = nn.mse_loss(model(x), np.sin(x))
        optimizer.step(tape.gradient(loss, model.trainable_variables))

    with device:
        for _ in range(3000):
            step()
    return nn.mse_loss(model(x), np.sin(x)).item()


def main() -> None:
    print(f"float32: loss {final_loss(at.Device()):.1e}")
    for bits in (10, 7, 3):
        print(f"{bits} bits: loss {final_loss(LowPrecision(bits)):.1e}")


if __name__ == "__main__":
    main()
