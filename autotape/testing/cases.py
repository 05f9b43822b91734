"""The shapes and attributes on which a subject is tried when the caller gives no strategy."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from autotape.core.op import Attributes, Case, Family
from autotape.core.tensor import Shape, wrap
from autotape.graph.reruns import results_agree
from autotape.testing.attributes import variants
from autotape.testing.domains import FAR, NEAR, Domain, coinciding, per_input, spread_over, within
from autotape.testing.foreign import require_wrapper
from autotape.testing.point import arrays_of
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
_ODD_SHAPES: list[Shape] = [(4,), (2,), (3,), (), (6,), (2, 4), (4, 2), (2, 2), (4, 4), (2, 4, 3), (8, 8)]
_MOST_ODD = 8
_FOR_VARIANTS = (2, 3), (3, 3), (7,), (2, 3, 2), (4, 6)
# Past the size at which built-in ops go from NumPy to their kernels, and no multiple of a vector's width.
_LARGE = (67, 71)


class Example(NamedTuple):
    inputs: tuple[Any, ...]
    attributes: Attributes


class Cases:
    """A subject's cases, from its declaration if that settles them, and otherwise by trial."""

    def __init__(
        self,
        subject: Subject,
        attributes: Attributes,
        domain: Any = None,
        most: float = math.inf,
        seed: int = 0,
    ) -> None:
        self.subject, self.attributes, op = subject, attributes, subject.op
        self._domain, self._most, self._seed = op.domain if op and domain is None else domain, most, seed
        self._defaults = {p.name: p.default for p in subject.keywords}
        free = {name: value for name, value in self._defaults.items() if name not in attributes}
        self._variants = variants(free, {p.name: p.annotation for p in subject.keywords})
        self._tried: set[str] = set()  # the attributes that it has taken other values of
        self.family = op.family if op and not op.cases else None
        self.last_error: Exception | None = None

    @functools.cached_property
    def listed(self) -> list[Case]:
        if self.subject.op and self.subject.op.cases:
            return sorted(self.subject.op.cases, key=_size)
        if self.family in _SETTLED:
            return sorted(_SETTLED[self.family](self.subject), key=_size)
        self.require_wrapper(self.filled(_guesses(self.subject)[1]))
        runs = sorted(filter(self.runs, _guesses(self.subject)), key=_size)
        if runs and not _size(runs[0])[0]:  # empty inputs alone would prove nothing
            return runs
        return sorted(itertools.islice(filter(self.runs, _odd_guesses(self.subject)), _MOST_ODD), key=_size)

    @functools.cached_property
    def varied(self) -> list[Case]:
        """For each variant of the attributes, a few cases that take it: a square hides a wrong shape."""
        if not self._variants:
            return []
        usable = [case for case in self.listed if _size(case)[1] > 1]
        usable.sort(key=lambda case: case.inputs[0] not in _FOR_VARIANTS)
        found = list[Case]()
        for variant in self._variants:
            tried = (Case(*case.inputs, **variant) for case in usable or self.listed)
            taken = (x for x in tried if any(self._takes(self.filled(x, seed), variant) for seed in range(3)))
            by_shape = dict[Shape, Case]()
            for case in taken:
                by_shape.setdefault(case.inputs[0], case)
                if len(by_shape) == (len(_FOR_VARIANTS) if len(variant) == 1 else 2):
                    break
            found += by_shape.values()
        return found

    def _takes(self, example: Example, variant: Attributes) -> bool:
        """A flag may well turn on something random."""
        try:
            first, second = (arrays_of(self.call(example)) for _ in range(2))
        except Exception:
            return False
        if is_repeatable := all(map(results_agree, first, second)):
            self._tried.update(variant)
        return is_repeatable

    def skipped(self) -> dict[str, str]:
        kept = [name for name, value in self._defaults.items() if type(value) is not float or not value]
        varied = {name for variant in self._variants for name in variant}
        return {
            f"other values of {name}": "it takes none that was tried"
            if name in varied
            else "pass attributes="
            for name in kept
            if name not in self._tried and name not in self.attributes
        }

    def remedy(self, attributes: Attributes) -> str:
        """For a failure under these attributes."""
        changed = {
            name: value
            for name, value in self._defaults.items()
            if name not in self.attributes and attributes.get(name, value) is not value
            if type(value) is not float or attributes[name] != value
        }
        return f"If only the defaults need to work, pass attributes={changed!r}." if changed else ""

    def sweep(self) -> Iterator[tuple[Case, Example]]:
        """Each case twice, smallest first, so that no rank and no sign is left to chance."""
        rng = np.random.default_rng(self._seed)
        for case in self.listed:
            seed = int(rng.integers(2**32))
            yield case, self.filled(case, seed, NEAR)
            yield case, self.filled(case, seed, FAR)
        for case in self.varied:
            example = self.filled(case, int(rng.integers(2**32)), NEAR)
            yield case, example
            # An integer may be a label with a meaning, which must then be among the inputs.
            for label in (value for value in case.attributes.values() if type(value) is int):
                inputs = [
                    wrap(np.full(x.shape, label)) if isinstance(domain, range) and label in domain else x
                    for x, domain in zip(example.inputs, self.domains(case), strict=True)
                ]
                if any(map(operator.is_not, inputs, example.inputs)):
                    yield case, Example(tuple(inputs), example.attributes)

    def kinks(self) -> Iterator[tuple[Case, Example]]:
        rng = np.random.default_rng(self._seed)
        for case in self._typical():
            example = self.filled(case)
            for inputs in coinciding(example.inputs, self.domains(case), example.attributes, rng):
                yield case, Example(inputs, example.attributes)

    def _typical(self) -> list[Case]:
        """The smallest case with a few elements in each input, if there is one."""
        filled = [case for case in self.listed if not _size(case)[0]]
        shapes = [[item for item in case.inputs if type(item) is tuple] for case in filled]
        roomy = [case for case, some in zip(filled, shapes, strict=True) if min(map(math.prod, some)) > 2]
        return roomy[:1] or filled[-1:]

    def for_extremes(self) -> list[Case]:
        """A flag may turn on a clamp."""
        flags = {
            str(case.attributes): case
            for case in reversed(self.varied)
            if [type(value) for value in case.attributes.values()] in ([bool], [str])
        }
        return [*self._typical(), *list(flags.values())[:2]]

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
            for item, domain in zip(case.inputs, self._ordinary_domains(case), strict=True)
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

        def example(case: Case, variant: Attributes) -> Example:
            varied = Example(inputs, self._attributes(case) | variant)
            return (
                varied
                if variant and self._takes(varied, variant)
                else Example(inputs, self._attributes(case))
            )

        return st.builds(example, cases, st.sampled_from([{}, *self._variants]))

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

    def domains(self, case: Case) -> list[Domain]:
        return per_input(self._domain, len(case.inputs))

    def _ordinary_domains(self, case: Case) -> list[Domain]:
        return [within(domain, self._most) for domain in self.domains(case)]

    def _attributes(self, case: Case, factor: float = 1.0) -> Attributes:
        # A default of 1.0 would hide a rule that forgets the attribute.
        floats = {name: value for name, value in self._defaults.items() if type(value) is float}
        defaults = self.subject.op.defaults if self.subject.op else floats
        varied = {name: v * factor if type(v) is float else v for name, v in defaults.items()}
        return {**varied, **case.attributes, **self.attributes}

    def filled(self, case: Case, seed: int = 0, reach: float = NEAR) -> Example:
        rng = np.random.default_rng(seed)
        inputs: list[Any] = []
        for item, domain in zip(case.inputs, self._ordinary_domains(case), strict=True):
            if type(item) is tuple:
                shares = np.asarray(rng.uniform(size=item))
                inputs.append(wrap(spread_over(domain, shares if reach == NEAR else 1 - shares, reach)))
            else:
                inputs.append(np.array(item))
        return Example(tuple(inputs), self._attributes(case, 1.0 if reach == NEAR else 0.75))

    def require_wrapper(self, example: Example) -> None:
        if self.subject.op is None:
            require_wrapper(self.subject.call, lambda: self.call(example))

    def call(self, example: Example) -> object:
        self.check_indices(example)
        return self.subject.call(*example.inputs, **example.attributes)

    def check_indices(self, example: Example) -> None:
        """numba does not, so its Python original goes first."""
        original = getattr(self.subject.op and self.subject.op.body, "py_func", None)
        if original and self.family is not Family.ELEMENTWISE:
            original(*map(np.array, example.inputs), **example.attributes)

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
    groups += [
        (shape,) * count for shape in ((2,), (4,), (7,), (2, 2), (4, 6), (1, 4, 4, 2)) for count in counts
    ]
    groups += [group[:count] for group in _MATRICES for count in counts if 1 < count <= 3]
    return [Case(*group) for group in dict.fromkeys(groups)]


def _odd_guesses(subject: Subject) -> Iterator[Case]:
    """Inputs whose shapes are related in some other way."""
    groups = itertools.product(_ODD_SHAPES, repeat=input_counts(subject)[0])
    return itertools.starmap(Case, itertools.islice(groups, len(_ODD_SHAPES) ** 3))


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
