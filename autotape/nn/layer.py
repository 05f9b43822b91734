"""The base of the built-in layers, which refuses settings that a layer would ignore or misread."""

import functools
import re
from collections.abc import Callable
from types import UnionType
from typing import ClassVar, ParamSpec

from autotape.core.variable import Variable
from autotape.errors import ArgumentTypeError, UnsupportedError
from autotape.nn.module import FREEZING_FLAGS, Module
from autotape.transforms.function import Function

P = ParamSpec("P")
# What PyTorch and Keras call a layer's parts. Whoever assigns one of these expects it to be used.
_FOREIGN_PARTS = re.compile(
    r"p|gamma|beta|embeddings|(recurrent_)?kernel|moving_(mean|variance)|(in|out)_proj.*|(weight|bias)(_[ih]h.*)?"
)


class Layer(Module):
    """Takes only the settings that it reads, so that `dropout.p = 0` cannot pass unnoticed.

    Further Variables and modules may be attached. A user's subclass may read any setting, and so takes any.
    """

    _attributes: ClassVar[tuple[str, ...]] = ()

    def __setattr__(self, name: str, value: object) -> None:
        is_known = name in self._attributes or name.startswith("_") or hasattr(type(self), name)
        is_known |= isinstance(value, Function)  # as in `layer.step = at.function(...)`
        if not (is_known or self._can_attach(name, value)) and type(self).__module__.startswith("autotape."):
            remedy = (
                "To freeze it, set `v.trainable = False` for each of its variables."
                if name in FREEZING_FLAGS
                else f"Assign one of those that it reads ({', '.join(self._attributes)}), or subclass it."
            )
            raise UnsupportedError(f"{type(self).__name__} would ignore the attribute {name!r}. {remedy}")
        super().__setattr__(name, value)

    def _can_attach(self, name: str, value: object) -> bool:
        return isinstance(value, Variable | Module) and not _FOREIGN_PARTS.fullmatch(name)


def refuses_positional_seed(
    position: int, kind: type | UnionType, other_meaning: str
) -> Callable[[Callable[P, None]], Callable[P, None]]:
    """For a constructor whose `rng` has the place where another library takes a value of this kind."""

    def decorate(constructor: Callable[P, None]) -> Callable[P, None]:
        @functools.wraps(constructor)
        def checked(*args: P.args, **kwargs: P.kwargs) -> None:
            if len(args) > position and isinstance(seed := args[position], kind):
                raise ArgumentTypeError(
                    f"argument {position} of {type(args[0]).__name__} is rng, so {seed!r} would be a seed. "
                    f"If it is one, pass rng={seed!r}. {other_meaning}"
                )
            constructor(*args, **kwargs)

        return checked

    return decorate
