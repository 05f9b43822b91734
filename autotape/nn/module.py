"""The Module: an object that finds the Variables among its attributes."""

import inspect
import textwrap
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from autotape.core.identity_list import IdentityList
from autotape.core.options import flag
from autotape.core.variable import Variable
from autotape.core.versions import Versioned
from autotape.errors import ArgumentTypeError, UnsupportedError
from autotape.introspection.libraries import words
from autotape.nn.contents import Container, contents, members

FREEZING_FLAGS = ("trainable", "requires_grad")  # those of Keras and PyTorch


class Module(Versioned, Container):
    """Base class of layers and models. A subclass defines `forward` or `__call__`.

    Variables and modules are found in attributes, and in the containers and plain objects there.
    `untracked` names the attributes that are neither searched nor saved, such as a cache or a data set.
    """

    _training = True  # on the class, so that subclasses need not call __init__
    _opaque_methods = words(
        "variables named_variables trainable_variables train eval __init__ __setattr__ __delattr__ __repr__"
    )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        forward = getattr(self, "forward", None)
        if forward is None:
            raise UnsupportedError(f"{type(self).__name__} cannot be called. Define forward or __call__.")
        return forward(*args, **kwargs)

    def __setattr__(self, name: str, value: object) -> None:
        if name in FREEZING_FLAGS and isinstance(value, int | np.bool) and not _declares(type(self), name):
            raise UnsupportedError(
                f"{type(self).__name__} would ignore the attribute {name!r}. To freeze it, set "
                "`v.trainable = False` for each of its variables. If your own code reads it, declare "
                f"`{name}: bool` in the class."
            )
        super().__setattr__(name, value)

    @property
    def variables(self) -> list[Variable]:
        """Each Variable once, in the order in which the attributes were first set, and plain objects last."""
        return IdentityList([found.node for found in contents(self) if isinstance(found.node, Variable)])

    def named_variables(self) -> dict[str, Variable]:
        """`variables` by dotted names, such as `layers.0.weight`. A shared one goes by its first name."""
        return by_name(
            (found.name, found.node) for found in contents(self) if isinstance(found.node, Variable)
        )

    @property
    def trainable_variables(self) -> list[Variable]:
        """Those of `variables` that tapes watch: the trainable ones of a floating-point dtype."""
        return IdentityList([v for v in self.variables if v.trainable and v.dtype.kind in "fc"])

    @property
    def training(self) -> bool:
        """Whether the module is in training mode, as it is at first. `train` and `eval` change this."""
        return self._training

    def train(self, mode: bool = True) -> Self:
        """Put this module, and all modules within it, in training mode."""
        mode = flag(mode, "mode")
        for found in contents(self):
            if isinstance(node := found.node, Module):
                Versioned.__setattr__(node, "_training", mode)  # it may be a frozen dataclass
        return self

    def eval(self) -> Self:
        """Put this module, and all modules within it, in evaluation mode."""
        return self.train(False)

    def _named_variables(self) -> dict[str, Variable]:
        return self.named_variables()

    def _settings(self) -> str:
        """What `repr` shows between the parentheses."""
        return ""

    def __repr__(self) -> str:
        return self._outline(set())

    def _outline(self, shown: set[int]) -> str:
        title = f"{type(self).__name__}({self._settings()})"
        if id(self) in shown:
            return f"{title}, as above"
        shown.add(id(self))
        count = sum(variable.size for variable in self.trainable_variables)
        lines = [f"{title}, {count:,} parameter{'' if count == 1 else 's'}"]
        for found in members(self):
            if isinstance(node := found.node, Module) and node is not self:
                lines.append(textwrap.indent(f"{found.name}: {node._outline(shown)}", "  "))
            elif callable(node) and hasattr(node, "__name__"):
                lines.append(f"  {found.name}: {node.__name__}")
        return "\n".join(lines)


def _declares(kind: type, name: str) -> bool:
    return hasattr(kind, name) or any(name in inspect.get_annotations(base) for base in kind.__mro__)


def by_name(pairs: Iterable[tuple[str, Variable]]) -> dict[str, Variable]:
    """A dict from which no Variable is dropped, as one would be by the keys 1 and "1"."""
    named: dict[str, Variable] = {}
    for name, variable in pairs:
        if named.setdefault(name, variable) is not variable:
            raise ArgumentTypeError(f"two Variables would both be named {name!r}. Rename one of the keys.")
    return named
