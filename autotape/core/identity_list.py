"""The list in which modules give their Variables."""

import sys
from typing import Any, SupportsIndex, TypeVar

T = TypeVar("T")


class IdentityList(list[T]):
    """It finds an item by identity, since `==` compares the values of tensors. In a tree it is a list."""

    def __contains__(self, item: object) -> bool:
        return id(item) in map(id, self)

    def count(self, item: T) -> int:
        return list(map(id, self)).count(id(item))

    def index(self, item: T, start: SupportsIndex = 0, stop: SupportsIndex = sys.maxsize) -> int:
        try:
            return list(map(id, self)).index(id(item), start, stop)
        except ValueError:
            raise ValueError("this Variable is not in the list") from None

    def remove(self, item: T) -> None:
        del self[self.index(item)]

    def copy(self) -> "IdentityList[T]":
        return IdentityList(self)

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return IdentityList(found) if isinstance(index, slice) else found

    def __add__(self, other: Any) -> Any:
        return IdentityList([*self, *other]) if isinstance(other, list) else NotImplemented
