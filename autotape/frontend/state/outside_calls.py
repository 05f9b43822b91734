"""Calls with effects, such as draws, which must happen once however often a call is traced or rerun."""

from collections.abc import Callable, Iterator
from types import BuiltinMethodType, MethodType, MethodWrapperType
from typing import Any

from autotape.frontend.state.kinds import UNSET

_METHODS = (MethodType, BuiltinMethodType, MethodWrapperType)


class OutsideCalls:
    """Those of one call of a compiled function. A second attempt gets the results of the first again."""

    def __init__(self) -> None:
        self._made: list[tuple[object, Any, Exception | None]] = []
        self._position = 0

    def rewind(self) -> None:
        self._position = 0

    def is_next(self, function: object) -> bool:
        if self._position == len(self._made):
            return False
        made = self._made[self._position][0]
        return made is function or (
            type(made) is type(function) and isinstance(made, _METHODS) and made == function
        )

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self.is_next(function):
            del self._made[self._position :]
            try:
                self._made.append((function, function(*args, **kwargs), None))
            except Exception as error:
                self._made.append((function, None, error))
        _, result, failure = self._made[self._position]
        self._position += 1
        if failure:
            raise failure
        return result

    def next(self, iterator: Iterator[Any]) -> Any:
        try:
            return self.call(iterator.__next__)
        except StopIteration:
            return UNSET
