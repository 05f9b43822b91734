"""A function that is traced and compiled once for all the sizes that its guards admit."""

import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from autotape.control.callee import Callee
from autotape.core.locks import Lock
from autotape.core.tensor import Array, Spec
from autotape.core.tree import Structure
from autotape.errors import NotCompilableError
from autotape.graph.ir import specs_of
from autotape.graph.marks import chosen
from autotape.graph.resizing import is_resizable, resized
from autotape.kernels.library.strided import Strided
from autotape.sizes.symbolic import Assumptions, Values, assumed, formally, in_attempts, in_general

if TYPE_CHECKING:
    from autotape.compiler.program import Program

T = TypeVar("T")
Numbers = tuple[int, ...]
# Of the sizes that were met last, so many keep their tables, and within so many bytes.
MOST_KEPT, MOST_TABLE_BYTES = 512, 2**28


class Resizable:
    """`callee` has Sizes in its graph, and holds wherever its `assumptions` do."""

    def __init__(self, callee: Callee, assumptions: Assumptions) -> None:
        self.callee, self._assumptions = callee, assumptions
        self._sized: dict[Numbers, AtSizes] = {}
        self._made: dict[Hashable, list[tuple[Any, Assumptions]]] = {}
        self._table_bytes, self._lock = 0, Lock()

    def at(self, symbols: Numbers) -> "AtSizes | None":
        """The function for these values of the symbols, if it serves them."""
        if (found := self._sized.get(symbols)) is None:
            if not self._assumptions.hold(values := Values(symbols)):
                return None
            self.keep(found := AtSizes(self, values), 0)
        return found

    def keep(self, sized: "AtSizes", nbytes: int) -> None:
        """With tables of so many more bytes. The oldest others make room."""

        def update() -> None:
            if (earlier := self._sized.pop(sized.symbols, sized)) is not sized:
                self._table_bytes -= earlier.drop_tables()
            sized.table_bytes, self._table_bytes = sized.table_bytes + nbytes, self._table_bytes + nbytes
            while self._sized and (len(self._sized) >= MOST_KEPT or self._table_bytes > MOST_TABLE_BYTES):
                self._table_bytes -= self._sized.pop(next(iter(self._sized))).drop_tables()
            self._sized[sized.symbols] = sized

        self._lock.holding(update)

    def made(
        self, key: Hashable, symbols: Numbers, make: Callable[[list[Any]], T]
    ) -> tuple[T, Values] | None:
        """What an earlier `make` under this key has given, if that serves these values, or else a new one."""
        for thing, assumptions in self._made.setdefault(key, []):
            if assumptions.hold(values := Values(symbols)):
                return thing, values
        if (found := in_attempts(symbols, make)) is None:
            return None
        self._made[key].append(found)
        return found[0], Values(symbols)

    def with_sizes(self, sizes: Sequence[Any], may_guess: bool = True) -> Callee:
        values = Values(self._assumptions.unified(sizes))
        return self.callee.with_graph(resized(self.callee.graph(), values), may_guess)


class AtSizes(Callee):
    """Its programs and its gradients are those of `whole`, unless that needs these very numbers."""

    def __init__(self, whole: Resizable, values: Values) -> None:
        callee, self.symbols = whole.callee, tuple(values.symbols)
        results = [Spec(values(x.shape), x.dtype) for x in callee.results]
        build = functools.partial(resized, callee.graph(), values)
        super().__init__(callee.__name__, build, results, callee._follows_layout)
        self._whole, self._may_guess, self.table_bytes = whole, callee._may_guess, 0

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        return (self._programs.get(()) or self.program()).run(arrays)

    def drop_tables(self) -> int:
        """Gives their bytes. They are made again if they are needed."""
        nbytes, self._programs, self.table_bytes = self.table_bytes, {}, 0
        return nbytes

    def compiled(self, strided: Strided, may_guess: bool = True) -> "Program":
        """Strides are further symbols."""
        whole, count = self._whole, len(self.symbols)
        strides = [step for _, steps in strided for step in steps if step > 1]

        def with_strides(given: Sequence[Any]) -> Strided:
            rest = iter(given)
            return tuple([(i, tuple([next(rest) if x > 1 else x for x in steps])) for i, steps in strided])

        def make(sizes: list[Any]) -> "Program":
            callee, own = whole.with_sizes(sizes[:count], may_guess), with_strides(sizes[count:])
            with formally(), suppress(Exception):  # so as not to rely on sizes that happen to be equal
                return callee.compiled(own)
            with in_general():
                return callee.compiled(own)

        found = whole.made((may_guess, with_strides([None] * len(strides))), (*self.symbols, *strides), make)
        if found is None:
            return whole.with_sizes(self.symbols, may_guess).compiled(strided)
        program = found[0].for_sizes(found[1], functools.cache(lambda: self.compiled(strided, False)))
        leading = [x for result in found[1].results() for x in (result, *getattr(result, "leading", ()))]
        whole.keep(self, sum({id(x): x.nbytes for x in leading if type(x) is np.ndarray}.values()))
        return program

    def gradient(
        self,
        inputs: list[Spec],
        given: list[Spec],
        structure: Structure,
        wanted: tuple[bool, ...],
        used: tuple[bool, ...],
    ) -> Callee:
        width, key = len(given) // sum(used), (wanted, used, structure, *[x.dtype for x in given])

        def upstreams(results: Sequence[Spec]) -> list[Spec]:
            shapes = [x.shape for x in chosen(results, used) for _ in range(width)]
            return [Spec(shape, x.dtype) for shape, x in zip(shapes, given, strict=True)]

        def make(sizes: list[Any]) -> Resizable:
            callee = self._whole.with_sizes(sizes)
            own = specs_of(callee.graph().inputs)
            return resizable(callee.gradient(own, upstreams(callee.results), structure, wanted, used))

        if key not in self.derived:
            is_plain = upstreams(self.results) == given and inputs == specs_of(self.graph().inputs)
            found = self._whole.made(key, self.symbols, make) if is_plain else None
            if not (derived := found and found[0].at(self.symbols)):
                return super().gradient(inputs, given, structure, wanted, used)
            self.derived[key] = derived
        return self.derived[key]


def resizable(callee: Callee) -> Resizable:
    """Of a function that has just been traced with Sizes."""
    if (assumptions := assumed()) is None or not is_resizable(callee.graph()):
        raise NotCompilableError("an op in it holds sizes that cannot be changed")
    return Resizable(callee, assumptions)
