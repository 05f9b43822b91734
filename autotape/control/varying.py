"""Which sizes of a function's inputs have been seen to vary, and which of them always together."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from autotape.core.tensor import Shape

Numbers = tuple[int, ...]
# A later axis this short holds coordinates or channels, and code for its exact size is several times faster.
SHORT_AXIS = 4
# Before an axis that varies, a first axis this long is taken for a batch's. The last batch is smaller.
LEAST_BATCH = 8


class Axes(NamedTuple):
    """For all sizes of all inputs, in a row: each that is fixed, and for the others `~symbol`."""

    sizes: Numbers

    def symbols(self, shapes: Sequence[Shape]) -> Numbers | None:
        """Their values, if the shapes fit. Sizes 0 and 1 mean something of their own, and fit no symbol."""
        found: dict[int, int] = {}
        for own, size in zip(self.sizes, _flat(shapes), strict=True):
            if size != (own if own >= 0 else found.setdefault(own, max(size, 2))):
                return None
        return tuple(found.values())

    def shapes(self, models: Sequence[Shape], symbols: Sequence[Any]) -> list[Shape]:
        sizes = (own if own >= 0 else symbols[~own] for own in self.sizes)
        return [tuple([next(sizes) for _ in model]) for model in models]


class History:
    """Of inputs with given ranks."""

    def __init__(self) -> None:
        self._seen: list[Numbers] = []

    def __len__(self) -> int:
        return len(self._seen)

    def noted(self, shapes: Sequence[Shape]) -> Axes:
        """With a symbol for each size that has varied."""
        if (sizes := tuple(_flat(shapes))) not in self._seen:
            self._seen = [*self._seen[:8], *self._seen[8:][-23:], sizes]
        least = [SHORT_AXIS + 1 if axis else 2 for shape in shapes for axis in range(len(shape))]
        columns = list(zip(*self._seen, strict=True))
        varying = {
            column
            for column, size, bound in zip(columns, sizes, least, strict=True)
            if len(set(column)) > 1 and size > 1 and max(column) >= bound
        }
        own = iter(columns)
        for first, *rest in filter(None, [[next(own) for _ in shape] for shape in shapes]):
            if first[-1] >= LEAST_BATCH and not varying.isdisjoint(rest):
                varying.add(first)
        symbols = {column: i for i, column in enumerate(filter(varying.__contains__, dict.fromkeys(columns)))}
        return Axes(
            tuple([~symbols[x] if x in symbols else size for x, size in zip(columns, sizes, strict=True)])
        )


def _flat(shapes: Sequence[Shape]) -> Iterator[int]:
    return (size for shape in shapes for size in shape)
