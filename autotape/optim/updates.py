"""The optimisers. Each update is one fused kernel, and follows PyTorch's formula."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.control.composite import composite
from autotape.core.options import flag
from autotape.core.tensor import Tensor
from autotape.errors import ArgumentError
from autotape.graph.elementwise_kernel import Elementwise
from autotape.kernels.library.gathers import subtracting
from autotape.ops.numpy.elementwise import absolute, maximum, sqrt, square, stop_gradient_op, where
from autotape.ops.rows import Rows
from autotape.optim.base import Optimizer, Scalars, setting_property
from autotape.optim.rates import Group
from autotape.optim.schedules import Rate
from autotape.optim.settings import Setting


class SGD(Optimizer):
    """Gradient descent. `weight_decay` adds that multiple of each Variable to its gradient."""

    def __init__(
        self,
        variables: Any,
        learning_rate: Rate,
        momentum: float = 0,
        nesterov: bool = False,
        weight_decay: float = 0,
        *,
        groups: Sequence[Group] = (),
    ) -> None:
        self._configure(momentum, nesterov)
        super().__init__(variables, learning_rate, weight_decay, groups)

    momentum = setting_property("momentum", "_has_momentum")

    def _configure(self, momentum: float, nesterov: bool) -> None:
        self._settings = {"momentum": [Setting("momentum", momentum)]}
        self._has_momentum, self._nesterov = bool(momentum), flag(nesterov, "nesterov")
        if nesterov and not momentum:
            raise ArgumentError("nesterov=True has no effect without momentum. Pass momentum=0.9, say.")

    def _flags(self) -> dict[str, bool]:
        return {"nesterov": self._nesterov}

    def _initial_state(self, zeros: Any) -> dict[str, Any]:
        return {"velocity": zeros} if self._has_momentum else {}

    def _updated(
        self, value: Tensor, gradient: Tensor, state: Sequence[Tensor], scalars: Scalars
    ) -> Sequence[Tensor]:
        return _sgd(self._nesterov, scalars.decays)(value, gradient, *scalars.values, *state)

    def _spares_zeros(self, scalars: Scalars) -> bool:
        return not (self._has_momentum or scalars.decays)

    def _in_one_pass(self, rows: Rows, scalars: Scalars) -> Any:
        return subtracting(scalars.values[0]._data, rows.sums._data, rows.places._data)


@functools.cache
def _sgd(nesterov: bool, decays: bool) -> Elementwise:
    @composite(elementwise=True)
    def sgd_update(
        w: Tensor, g: Tensor, rate: Tensor, decay: Tensor, momentum: Tensor, velocity: Tensor | None = None
    ) -> Sequence[Tensor]:
        if decays:
            g = g + decay * w
        if velocity is None:
            return (w - rate * g,)
        velocity = momentum * velocity + g
        return w - rate * (g + momentum * velocity if nesterov else velocity), velocity

    return sgd_update


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015). `weight_decay` adds that multiple of each Variable to its gradient.

    If it is `lazy`, a row whose gradient is zero keeps its value and its moments, and does not decay.
    """

    _decoupled = _lazy = False

    def __init__(
        self,
        variables: Any,
        learning_rate: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        groups: Sequence[Group] = (),
        lazy: bool = False,
    ) -> None:
        self._configure(betas, eps)
        self._lazy = flag(lazy, "lazy")
        super().__init__(variables, learning_rate, weight_decay, groups)

    betas, eps = setting_property("betas"), setting_property("eps")

    def _configure(self, betas: tuple[float, float], eps: float) -> None:
        if np.shape(betas) != (2,):
            raise ArgumentError(f"betas must be two numbers, such as (0.9, 0.999), not {betas!r}")
        self._settings = {
            "betas": [Setting("each of betas", x, 1, True) for x in betas],
            "eps": [Setting("eps", eps)],
        }

    def _initial_state(self, zeros: Any) -> dict[str, Any]:
        # A count for each Variable, so that one that was skipped keeps the right bias correction.
        return {"count": np.int64(0), "mean": zeros, "mean_square": zeros}

    def _updated(
        self, value: Tensor, gradient: Tensor, state: Sequence[Tensor], scalars: Scalars
    ) -> Sequence[Tensor]:
        (count, mean, mean_square), (first, second) = state, self._settings["betas"]
        new_count, *corrections = _bias_corrections(count, scalars.values[0], first.value, second.value)
        kernel = _adam(scalars.decays, self._decoupled)
        tensors = value, gradient, mean, mean_square
        results = _by_parts(kernel, tensors, (*corrections, *scalars.values))
        if self._lazy:
            is_touched = (gradient != 0).any(tuple(range(1, gradient.ndim)), keepdims=True)
            if type(is_touched._data) is not np.ndarray or not is_touched._data.all():
                pairs = zip(results, (value, mean, mean_square), strict=True)
                results = [where(is_touched, new, stop_gradient_op(old)) for new, old in pairs]
        return results[0], new_count, *results[1:]

    def _spares_zeros(self, scalars: Scalars) -> bool:
        return self._lazy

    def _flags(self) -> dict[str, bool]:
        return {"lazy": self._lazy}


class AdamW(Adam):
    """Adam, in which each step first shrinks each Variable by the fraction `learning_rate * weight_decay`."""

    _decoupled = True

    def __init__(
        self,
        variables: Any,
        learning_rate: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        groups: Sequence[Group] = (),
        lazy: bool = False,
    ) -> None:
        super().__init__(variables, learning_rate, betas, eps, weight_decay, groups=groups, lazy=lazy)


@composite(elementwise=True)
def _bias_corrections(count: Tensor, rate: Tensor, beta1: Tensor, beta2: Tensor) -> Sequence[Tensor]:
    """The next count, the corrected rate, and the factor that corrects the root mean square."""
    count = count + 1
    corrections = rate / (1 - beta1**count), 1 / sqrt(1 - beta2**count)
    return count, *[x.astype(rate.dtype) for x in corrections]


@functools.cache
def _adam(decays: bool, decoupled: bool) -> Elementwise:
    @composite(elementwise=True)
    def adam_update(
        w: Tensor, g: Tensor, mean: Tensor, mean_square: Tensor, *scalars: Tensor
    ) -> Sequence[Tensor]:
        rate, correction, plain_rate, decay, share1, share2, eps = scalars
        if decays and decoupled:
            w = w - plain_rate * decay * w
        elif decays:
            g = g + decay * w
        mean = mean + share1 * (g - mean)
        mean_square, root = _running_square(mean_square, g, share2)
        return w - rate * mean / (root * correction + eps), mean, mean_square

    return adam_update


class RMSprop(Optimizer):
    """Divides each gradient by its running root mean square, or if `centered`, by its running deviation."""

    def __init__(
        self,
        variables: Any,
        learning_rate: Rate = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        groups: Sequence[Group] = (),
    ) -> None:
        self._configure(alpha, eps, momentum, centered)
        super().__init__(variables, learning_rate, weight_decay, groups)

    alpha, eps = setting_property("alpha"), setting_property("eps")
    momentum = setting_property("momentum", "_has_momentum")

    def _configure(self, alpha: float, eps: float, momentum: float, centered: bool) -> None:
        self._settings = {
            "alpha": [Setting("alpha", alpha, 1, True)],
            "eps": [Setting("eps", eps)],
            "momentum": [Setting("momentum", momentum)],
        }
        self._centered, self._has_momentum = flag(centered, "centered"), bool(momentum)

    def _flags(self) -> dict[str, bool]:
        return {"centered": self._centered}

    def _initial_state(self, zeros: Any) -> dict[str, Any]:
        return dict.fromkeys(
            ["mean_square", *["mean"] * self._centered, *["velocity"] * self._has_momentum], zeros
        )

    def _updated(
        self, value: Tensor, gradient: Tensor, state: Sequence[Tensor], scalars: Scalars
    ) -> Sequence[Tensor]:
        kernel = _rmsprop(scalars.decays, self._centered, self._has_momentum)
        return _by_parts(kernel, (value, gradient, *state), scalars.values)


@functools.cache
def _rmsprop(decays: bool, centered: bool, has_momentum: bool) -> Elementwise:
    @composite(elementwise=True)
    def rmsprop_update(w: Tensor, g: Tensor, *rest: Tensor) -> Sequence[Tensor]:
        *state, rate, decay, share, eps, momentum = rest
        if decays:
            g = g + decay * w
        if centered:
            state[1] = state[1] + share * (g - state[1])
        state[0], root = _running_square(state[0], g, share, state[1] if centered else None)
        change = g / (root + eps)
        if has_momentum:
            state[-1] = change = momentum * state[-1] + change
        return w - rate * change, *state

    return rmsprop_update


def _running_square(
    stored: Tensor, g: Tensor, share: Tensor, mean: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The next running mean of `g ** 2`, and its root; or given the running `mean`, the deviation.

    A mean square of infinity would stop its weight for good. So one that overflows is stored times
    `shrink ** 2`, and negated to mark that.
    """
    half, one = np.finfo(g.dtype).maxexp // 2, g.dtype.type(1)
    decayed = (1 - share) * stored
    is_shrunk = decayed < 0
    is_large = is_shrunk | (absolute(g) > np.ldexp(one, half - 4))
    shrink, grow = (where(is_large, np.ldexp(one, power), one) for power in (-half - 1, half + 1))
    g = g * shrink
    shrunk = where(is_shrunk, -decayed, decayed * shrink * shrink) + share * g * g
    whole = shrunk * grow * grow
    # A steady gradient can round the variance below zero.
    variance = shrunk if mean is None else maximum(shrunk - square(mean * shrink), 0)
    return where(whole == np.inf, -shrunk, whole), sqrt(variance) * grow


def _by_parts(kernel: Elementwise, tensors: Sequence[Tensor], scalars: Sequence[Tensor]) -> Sequence[Tensor]:
    """A complex number counts as two real ones."""
    if tensors[0].dtype.kind != "c":
        return kernel(*tensors, *scalars)
    real = kernel(*[x.real for x in tensors], *scalars)
    imaginary = kernel(*[x.imag for x in tensors], *scalars)
    return [x + 1j * y for x, y in zip(real, imaginary, strict=True)]
