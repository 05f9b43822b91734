"""Generated code in which a Size serves wherever a number does."""

from collections.abc import Callable
from typing import Any

from autotape.kernels import Dtype
from autotape.kernels.codegen.builder import INT64, Code, Lanes, Pointer
from autotape.sizes.symbolic import Size, is_size


class SizedCode(Code):
    """Each Size is read once, at the function's start, from the word that `place_of` gives it."""

    def __init__(self, builder: Any) -> None:
        super().__init__(builder)
        self._read: dict[int, tuple[Size, Lanes]] = {}

    def take_sizes_from(self, words: Pointer, place_of: Callable[[Size], int]) -> None:
        self._words, self._place_of, self._start = words, place_of, self.builder.block
        self.builder.branch(rest := self.builder.append_basic_block())
        self.builder.position_at_end(rest)

    def constant(self, number: Any, dtype: Dtype, width: int = 0) -> Lanes:
        if type(number) is not Size:
            return super().constant(number, dtype, width)
        if number.serial not in self._read:
            with self.builder.goto_block(self._start):
                self._read[number.serial] = number, self._words[self._place_of(number)]
        return self._read[number.serial][1].astype(dtype).spread(width)

    def ramp(self, width: int, step: Any = 1, dtype: Dtype = INT64) -> Lanes:
        return (
            super().ramp(width, 1, dtype) * step if type(step) is Size else super().ramp(width, step, dtype)
        )

    def first_lanes(self, count: Any, width: int) -> Lanes:
        return super().first_lanes(self._if_size(count), width)

    def vector_loop(
        self, start: Any, stop: Any, width: int, body: Callable[[Lanes, Lanes | None], None]
    ) -> None:
        super().vector_loop(self._if_size(start), self._if_size(stop), width, body)

    def _if_size(self, number: Any) -> Any:
        return self.integer(number) if is_size(number) else number
