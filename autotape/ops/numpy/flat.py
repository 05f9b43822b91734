"""`tensor.flat`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autotape.core.convert import operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.core.tree import tree_map
from autotape.errors import UnsupportedError


class FlatView:
    """The elements of a tensor in C order, to read and to write."""

    def __init__(self, base: Tensor) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def _place_of(self, index: object) -> tuple[int, ...] | None:
        """One element is reached without touching the others."""
        if type(index) is not int or not -len(self) <= index < len(self):
            return None
        return tuple(map(int, np.unravel_index(index % len(self), self.base.shape)))

    def __getitem__(self, index: Any) -> Tensor:
        place = self._place_of(index)
        return (self.base[place] if place else self.base.flatten()[index]).copy()

    def __setitem__(self, index: Any, value: TensorLike) -> None:
        count = operand(value).size
        if count == 1 and (place := self._place_of(index)):
            self.base[place] = operand(value).reshape(())
        elif count:
            elements = self.base.flatten()
            if count > 1:  # too few values are repeated, and too many are cut off
                target = elements[index]
                value = operand(value).ravel()[np.arange(target.size).reshape(target.shape) % count]
            elements[index] = value
            self.base[...] = elements.reshape(self.base.shape)

    def copy(self) -> Tensor:
        return self.base.flatten()

    def __array_function__(
        self, function: Callable[..., Any], types: object, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if function in (np.copyto, np.put, np.putmask, np.place, np.put_along_axis) and args[0] is self:
            raise UnsupportedError(f"np.{function.__name__} cannot write into .flat. Pass the tensor itself.")
        return _on_copies(function, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "at" and inputs[0] is self:
            raise UnsupportedError("ufunc.at cannot write into .flat. Pass the tensor itself.")
        return _on_copies(getattr(ufunc, method), inputs, options)


def _on_copies(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    out = kwargs.get("out")
    if any(type(x) is FlatView for x in (out if type(out) is tuple else [out])):
        raise UnsupportedError("out= cannot write into .flat. Assign the result: t.flat[:] = ...")
    args, kwargs = tree_map(lambda x: x.copy() if type(x) is FlatView else x, (args, kwargs))
    return function(*args, **kwargs)
