"""Counts changes to modules, optimisers and flags, so that one test can stand for many guards."""

from typing import Any, ClassVar

import numpy as np

from autotape.core.tensor import Tensor, next_id

# Each gets a new number when something has changed: first any setting, and second which object is where.
VERSIONS = [0, 0]
_SETTINGS = frozenset([int, float, str, np.float64, np.float32, np.int64])


def note_change(old: object = None, new: object = None) -> None:
    """Call it after an attribute has changed. Guards on arrays never rely on versions."""
    if type(old) in (Tensor, np.ndarray) and type(new) in (Tensor, np.ndarray):
        return
    VERSIONS[0] = next_id()
    if type(old) not in _SETTINGS or type(new) not in _SETTINGS:
        VERSIONS[1] = next_id()


class _WithAttributes:
    pass


own_attributes = vars(_WithAttributes)["__dict__"].__get__


class Versioned(_WithAttributes):
    """An object that reports each change of its attributes."""

    # A trace runs these methods as they are, and reads the others as it does the user's. None stands for all.
    _opaque_methods: ClassVar[frozenset[str] | None] = None

    def __setattr__(self, name: str, value: object) -> None:
        old = own_attributes(self).get(name)
        super().__setattr__(name, value)
        note_change(old, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        note_change()

    @property
    def __dict__(self) -> dict[str, Any]:
        note_change()  # whoever asks may write into it
        return own_attributes(self)

    @__dict__.setter
    def __dict__(self, attributes: dict[str, Any]) -> None:
        vars(_WithAttributes)["__dict__"].__set__(self, attributes)
        note_change()
