"""Optimisers. Their updates follow PyTorch's formulas, and all that changes is kept in Variables."""

import functools
import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.dispatch import unobserved
from autotape.core.fusing import Tensors, fused
from autotape.core.tensor import Placeholder, Tensor, TensorLike
from autotape.core.tree import flatten, flatten_like, leaf_names, tree_map
from autotape.core.variable import Variable
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.nn.module import Module, by_name
from autotape.ops.elementwise import sqrt, stop_gradient_op

__all__ = ["SGD", "Adam"]

Dtype = np.dtype[Any]


class _Slot(NamedTuple):
    """A Variable, and what the optimiser keeps for it."""

    variable: Variable
    dtype: Dtype  # of the update: at least 32 bits, since eps and squared gradients vanish in float16
    real_dtype: Dtype  # of the scalars
    state: dict[str, Variable]


class Optimizer:
    """Checks Variables and gradients. A subclass makes the state of a slot, and updates it."""

    def __init__(self, variables: Any, learning_rate: TensorLike, constants: Sequence[float]) -> None:
        tree = tree_map(lambda x: x.trainable_variables if isinstance(x, Module) else x, variables)
        leaves, self._structure = flatten(tree)
        _check_variables(leaves, leaf_names(self._structure, "variables"))
        self._learning_rate = Variable(0.0, trainable=False, name="learning_rate")
        self.learning_rate = learning_rate
        self._slots = []
        for variable in leaves:
            dtype = np.promote_types(variable.dtype, np.float32)
            state = {
                name: Variable(value, trainable=False, name=name)
                for name, value in self._initial_state(np.zeros(variable.shape, dtype)).items()
            }
            self._slots.append(_Slot(variable, dtype, np.finfo(dtype).dtype, state))
        dtypes = {slot.real_dtype for slot in self._slots}
        self._constants = {dtype: [np.array(value, dtype) for value in constants] for dtype in dtypes}

    @property
    def learning_rate(self) -> Tensor:
        """The present rate, as a 0-d tensor. Assign a number or a tensor to change it."""
        return self._learning_rate.copy()

    @learning_rate.setter
    def learning_rate(self, value: TensorLike) -> None:
        if not (isinstance(value, Tensor) and isinstance(operand(value)._data, Placeholder)):
            _setting(value, "learning_rate")
        self._learning_rate.assign(value)

    def step(self, gradients: Any) -> None:
        """Update the Variables from `gradients`, a tree like theirs in which None skips a Variable.

        A Module stands for the list of its trainable Variables. No gradient flows through a step.
        """
        work = self._checked(gradients)
        scalars = {
            dtype: (cast(self._learning_rate, dtype), *map(operand, constants))
            for dtype, constants in self._constants.items()
        }
        observed = not unobserved()
        for slot, gradient in work:
            value: Tensor = slot.variable
            if observed:  # an open tape would record the update, and then refuse to have it assigned
                value, gradient = stop_gradient_op(value), stop_gradient_op(gradient)
            self._update(slot, value, cast(gradient, slot.dtype), scalars[slot.real_dtype])

    def _initial_state(self, zeros: Any) -> dict[str, Any]:
        raise NotImplementedError

    def _update(self, slot: _Slot, value: Tensor, gradient: Tensor, scalars: Sequence[Tensor]) -> None:
        """`scalars` are the learning rate and the constants."""
        raise NotImplementedError

    def _checked(self, gradients: Any) -> list[tuple[_Slot, Tensor]]:
        leaves = flatten_like(self._structure, gradients, "the gradients")
        work = []
        for position, (slot, leaf) in enumerate(zip(self._slots, leaves, strict=True)):
            if leaf is None:
                continue
            gradient, variable = operand(leaf), slot.variable
            if gradient.shape != variable.shape:
                raise ArgumentError(self._mismatch(position, f"shape {gradient.shape}"))
            if gradient.dtype != slot.dtype and not np.can_cast(gradient.dtype, slot.dtype, "same_kind"):
                raise ArgumentTypeError(self._mismatch(position, f"dtype {gradient.dtype}"))
            work.append((slot, gradient))
        return work

    def _mismatch(self, position: int, found: str) -> str:
        return (
            f"{leaf_names(self._structure, 'gradients')[position]} has {found}, but is for "
            f"{self._slots[position].variable._title()}. Ask the tape for the gradients of the same "
            "Variables, in the same order, as the optimiser was given."
        )

    def _named_variables(self) -> dict[str, Variable]:
        """The optimiser's own state by dotted names, such as `mean.0`, without the Variables it trains."""
        pairs = [("learning_rate", self._learning_rate)]
        for path, slot in zip(self._structure.paths(), self._slots, strict=True):
            pairs += [(".".join(map(str, (name, *path))), state) for name, state in slot.state.items()]
        return by_name(pairs)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self._slots)} Variables, learning_rate={self._learning_rate}>"


class SGD(Optimizer):
    """Gradient descent. `weight_decay` adds that multiple of each Variable to its gradient."""

    def __init__(
        self,
        variables: Any,
        learning_rate: TensorLike,
        momentum: float = 0,
        nesterov: bool = False,
        weight_decay: float = 0,
    ) -> None:
        constants = _setting(momentum, "momentum"), _setting(weight_decay, "weight_decay")
        if nesterov and not momentum:
            raise ArgumentError("nesterov=True has no effect without momentum. Pass momentum=0.9, say.")
        self._has_momentum, self._nesterov, self._decays = bool(momentum), bool(nesterov), bool(weight_decay)
        super().__init__(variables, learning_rate, constants)

    def _initial_state(self, zeros: Any) -> dict[str, Any]:
        return {"velocity": zeros} if self._has_momentum else {}

    def _update(self, slot: _Slot, value: Tensor, gradient: Tensor, scalars: Sequence[Tensor]) -> None:
        state = slot.state.values()
        results = _sgd(self._nesterov, self._decays)(value, gradient, *scalars, *state)
        for variable, result in zip((slot.variable, *state), results, strict=True):
            variable.assign(result)


@functools.cache
def _sgd(nesterov: bool, decays: bool) -> Tensors:
    @fused
    def update(
        w: Tensor, g: Tensor, rate: Tensor, momentum: Tensor, decay: Tensor, velocity: Tensor | None = None
    ) -> Sequence[Tensor]:
        if decays:
            g = g + decay * w
        if velocity is None:
            return (w - rate * g,)
        velocity = momentum * velocity + g
        return w - rate * (g + momentum * velocity if nesterov else velocity), velocity

    return update


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015). `weight_decay` adds that multiple of each Variable to its gradient."""

    def __init__(
        self,
        variables: Any,
        learning_rate: TensorLike = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        if np.shape(betas) != (2,):
            raise ArgumentError(f"betas must be two numbers, such as (0.9, 0.999), not {betas!r}")
        first, second = (_setting(beta, "each of betas", below=1) for beta in betas)
        self._betas, self._decays = (np.array(first), np.array(second)), bool(weight_decay)
        # The complements are taken here, since float32 would lose most of their digits.
        constants = 1 - first, 1 - second, _setting(eps, "eps"), _setting(weight_decay, "weight_decay")
        super().__init__(variables, learning_rate, constants)

    def _initial_state(self, zeros: Any) -> dict[str, Any]:
        # A count for each Variable, so that one that was skipped keeps the right bias correction.
        return {"count": np.int64(0), "mean": zeros, "mean_square": zeros}

    def _update(self, slot: _Slot, value: Tensor, gradient: Tensor, scalars: Sequence[Tensor]) -> None:
        count, mean, mean_square = slot.state.values()
        new_count, *corrections = _bias_corrections(count, scalars[0], *self._betas)
        kernel, tensors = _adam(self._decays), (value, gradient, mean, mean_square)
        scalars = (*corrections, *scalars[1:])
        if slot.dtype.kind == "c":  # a complex number counts as two real ones
            real = kernel(*[x.real for x in tensors], *scalars)
            imaginary = kernel(*[x.imag for x in tensors], *scalars)
            results: Sequence[Tensor] = [x + 1j * y for x, y in zip(real, imaginary, strict=True)]
        else:
            results = kernel(*tensors, *scalars)
        for variable, result in zip((slot.variable, mean, mean_square), results, strict=True):
            variable.assign(result)
        count.assign(new_count)


@fused
def _bias_corrections(count: Tensor, rate: Tensor, beta1: Tensor, beta2: Tensor) -> Sequence[Tensor]:
    """The next count, the corrected rate, and the factor that corrects the root mean square."""
    count = count + 1
    corrections = rate / (1 - beta1**count), 1 / sqrt(1 - beta2**count)
    return count, *[x.astype(rate.dtype) for x in corrections]


@functools.cache
def _adam(decays: bool) -> Tensors:
    @fused
    def update(w: Tensor, g: Tensor, mean: Tensor, mean_square: Tensor, *scalars: Tensor) -> Sequence[Tensor]:
        rate, correction, share1, share2, eps, decay = scalars
        if decays:
            g = g + decay * w
        mean = mean + share1 * (g - mean)
        mean_square = (1 - share2) * mean_square + share2 * g * g
        return w - rate * mean / (sqrt(mean_square) * correction + eps), mean, mean_square

    return update


def _setting(value: Any, name: str, below: float = math.inf) -> float:
    if not isinstance(value, numbers.Real) and getattr(value, "shape", None) != ():
        raise ArgumentTypeError(f"{name} must be one real number, not {value!r}")
    if not 0 <= float(value) < below:
        raise ArgumentError(f"{name} must lie in [0, {below}), but is {value}")
    return float(value)


def _check_variables(leaves: list[Any], names: list[str]) -> None:
    if not leaves:
        raise ArgumentError("there is nothing to optimise. Pass Variables, or a Module with trainable ones.")
    first_names: dict[int, str] = {}
    for leaf, name in zip(leaves, names, strict=True):
        if not isinstance(leaf, Variable):
            raise ArgumentTypeError(
                f"{name} is of type {type(leaf).__name__}, which an optimiser cannot assign. "
                "Pass a tree of at.Variable, or a Module."
            )
        if leaf.dtype.kind not in "fc":
            raise ArgumentTypeError(
                f"{name} has dtype {leaf.dtype}, and so no gradient. Leave it out, or make it floating point."
            )
        if first_names.setdefault(leaf._id, name) != name:
            raise ArgumentError(
                f"{name} is also {first_names[leaf._id]}, and would be updated twice. List each Variable "
                "once, as the trainable_variables of one Module that holds them all does."
            )
