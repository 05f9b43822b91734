"""The shapes and attributes on which a subject is tried when the caller gives no strategy."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from autotape.core.op import Attributes, Case, Family
from autotape.core.tensor import Shape, wrap
from autotape.testing.domains import FAR, NEAR, per_input, spread_over
from autotape.testing.strategies import broadcastable_shapes, shapes, tensors
from autotape.testing.subject import Subject, input_counts

_EQUAL_SHAPES: list[Shape] = [(), (3,), (2, 3), (3, 3), (2, 3, 2), (2, 1, 2, 3), (0,), (2, 0)]
_BROADCAST: list[tuple[Shape, ...]] = [((3,), ()), ((2, 3), (3,)), ((2, 1), (1, 3)), ((2, 1, 3), (2, 1))]
_MATRICES: list[tuple[Shape, ...]] = [
    ((3, 3), (3,), (3,)),
    ((2, 3), (2,), (3,)),
    ((3,), (3, 2), (2,)),
    ((2, 3), (3, 4), (4,)),
    ((2, 3), (3, 4), (4, 2)),
]
# Past the size at which built-in ops go from NumPy to their kernels, and no multiple of a vector's width.
_LARGE = (67, 71)


class Example(NamedTuple):
    inputs: tuple[Any, ...]
    attributes: Attributes


class Cases:
    """A subject's cases, from its declaration if that settles them, and otherwise by trial."""

    def __init__(self, subject: Subject, attributes: Attributes) -> None:
        self.subject, self.attributes, op = subject, attributes, subject.op
        self.family = op.family if op and not op.cases else None
        self.last_error: Exception | None = None

    @functools.cached_property
    def listed(self) -> list[Case]:
        if self.subject.op and self.subject.op.cases:
            return sorted(self.subject.op.cases, key=_size)
        if self.family in _SETTLED:
            return sorted(_SETTLED[self.family](self.subject), key=_size)
        runs = sorted(filter(self.runs, _guesses(self.subject)), key=_size)
        return runs if runs and not _size(runs[0])[0] else []  # empty inputs alone would prove nothing

    def sweep(self) -> Iterator[tuple[Case, Example]]:
        """Each case twice, smallest first, so that no rank and no sign is left to chance."""
        rng = np.random.default_rng(0)
        for case, seed in zip(self.listed, rng.integers(2**32, size=len(self.listed)), strict=True):
            yield case, self.filled(case, seed, NEAR)
            yield case, self.filled(case, seed, FAR)

    def large(self) -> Iterator[Example]:
        op = self.subject.op
        if not op or not op.is_built_in or self.family not in _SETTLED:
            return
        for axis in (0, 1):
            attributes: dict[Family, Attributes] = {
                Family.REDUCTION: {"axis": (axis,), "keepdims": False},
                Family.ALONG_AXIS: {"axis": axis},
            }
            inputs = [_LARGE, *[_LARGE[axis:]] * (len(op.inputs) - 1)]
            if not axis or len(inputs) > 1 or op.family in attributes:
                yield self.filled(Case(*inputs, **attributes.get(op.family, {})), axis, NEAR)

    def examples(self, case: Case | None = None) -> st.SearchStrategy[Example]:
        """Examples of one case, or of all."""
        if case is None:
            return self._cases().flatmap(self.examples)
        inputs = [
            tensors(item, domain=domain) if type(item) is tuple else st.just(np.array(item))
            for item, domain in zip(case.inputs, self._domains(case), strict=True)
        ]
        factors = st.sampled_from([1.0, 0.75, 1.5])
        return st.builds(Example, st.tuples(*inputs), factors.map(lambda f: self._attributes(case, f)))

    def examples_with(self, drawn: Any) -> st.SearchStrategy[Example]:
        """Inputs from the caller's strategy, with attributes to go with them."""
        inputs, op = drawn if type(drawn) is tuple else (drawn,), self.subject.op
        if self.family in (Family.REDUCTION, Family.ALONG_AXIS):
            cases = self._with_axes(np.shape(inputs[0]))
        else:
            cases = st.just(op.cases[0] if op and op.cases else Case())
        return cases.map(lambda case: Example(inputs, self._attributes(case)))

    def _cases(self) -> st.SearchStrategy[Case]:
        if self.family is Family.ELEMENTWISE:
            return broadcastable_shapes(input_counts(self.subject)[0]).map(lambda group: Case(*group))
        if self.family in _SETTLED:
            rank = int(self.family is Family.ALONG_AXIS)
            return shapes(min_dims=rank, min_side=1).flatmap(self._with_axes)
        return st.sampled_from(self.listed)

    def _with_axes(self, shape: Shape) -> st.SearchStrategy[Case]:
        if self.family is Family.ALONG_AXIS:
            return st.integers(0, len(shape) - 1).map(lambda axis: Case(shape, axis=axis))
        chosen = st.tuples(*[st.booleans()] * len(shape))
        axes = chosen.map(lambda flags: tuple(axis for axis, flag in enumerate(flags) if flag))
        return st.builds(Case, st.just(shape), axis=axes, keepdims=st.booleans())

    def _domains(self, case: Case) -> list[Any]:
        return per_input(self.subject.op and self.subject.op.domain, len(case.inputs))

    def _attributes(self, case: Case, factor: float = 1.0) -> Attributes:
        # A default of 1.0 would hide a rule that forgets the attribute.
        defaults = self.subject.op.defaults if self.subject.op else {}
        varied = {name: v * factor if type(v) is float else v for name, v in defaults.items()}
        return {**varied, **case.attributes, **self.attributes}

    def filled(self, case: Case, seed: int = 0, reach: float = NEAR) -> Example:
        rng = np.random.default_rng(seed)
        inputs: list[Any] = []
        for item, domain in zip(case.inputs, self._domains(case), strict=True):
            if type(item) is tuple:
                shares = np.asarray(rng.uniform(size=item))
                inputs.append(wrap(spread_over(domain, shares if reach == NEAR else 1 - shares, reach)))
            else:
                inputs.append(np.array(item))
        return Example(tuple(inputs), self._attributes(case, 1.0 if reach == NEAR else 0.75))

    def call(self, example: Example) -> object:
        # numba does not check indices, so its Python original goes first.
        original = getattr(self.subject.op and self.subject.op.body, "py_func", None)
        if original and self.family is not Family.ELEMENTWISE:
            original(*map(np.array, example.inputs), **example.attributes)
        return self.subject.call(*example.inputs, **example.attributes)

    def runs(self, case: Case) -> bool:
        for seed in range(3):  # it may be the values that the body refuses
            try:
                self.call(self.filled(case, seed))
            except Exception as error:
                self.last_error = error
            else:
                return True
        return False


def _size(case: Case) -> tuple[bool, int]:
    size = sum(math.prod(item) for item in case.inputs if type(item) is tuple)
    return size == 0, size


def _elementwise(subject: Subject) -> list[Case]:
    groups: list[tuple[Shape, ...]] = []
    for count in input_counts(subject):
        groups += [(shape,) * count for shape in _EQUAL_SHAPES]
        # Each input takes a turn as the one that is stretched.
        for (wide, narrow), odd in itertools.product(_BROADCAST, range(count) if count > 1 else ()):
            groups.append(tuple(narrow if position == odd else wide for position in range(count)))
    return [Case(*group) for group in groups]


def _guesses(subject: Subject) -> list[Case]:
    counts = input_counts(subject)
    groups = [case.inputs for case in _elementwise(subject)]
    groups += [(shape,) * count for shape in ((2,), (4,), (2, 2), (1, 4, 4, 2)) for count in counts]
    groups += [group[:count] for group in _MATRICES for count in counts if 1 < count <= 3]
    return [Case(*group) for group in dict.fromkeys(groups)]


def _reductions(subject: Subject) -> list[Case]:
    groups = [((), ()), ((3,), (0,)), ((2, 3), ()), ((2, 3), (0,)), ((2, 3), (1,)), ((2, 3, 2), (0, 2))]
    groups += [((2, 1, 2, 3), (1, 2)), ((2, 0), (0,))]
    # NumPy says what a reduction of nothing gives. Other primitives leave that to their public function.
    if hasattr(np, subject.name):
        groups.append(((2, 0), (1,)))
    return [Case(shape, axis=axis, keepdims=keep) for shape, axis in groups for keep in (False, True)]


def _along_axis(subject: Subject) -> list[Case]:
    listed = [(1,), (3,), (2, 3), (2, 3, 2), (2, 1, 2, 3)]
    return [Case(shape, axis=axis) for shape in listed for axis in range(len(shape))] + [Case((0, 2), axis=1)]


_SETTLED: dict[Family | None, Callable[[Subject], list[Case]]] = {
    Family.ELEMENTWISE: _elementwise,
    Family.REDUCTION: _reductions,
    Family.ALONG_AXIS: _along_axis,
}
