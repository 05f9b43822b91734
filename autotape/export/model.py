"""The whole model: finds sizes to trace with, and puts names and checks around the graph."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from autotape.core.dispatch import EAGER, interpreting
from autotape.errors import UnsupportedError
from autotape.export import rules as _rules  # noqa: F401 (fills the tables)
from autotape.export.arguments import Arguments
from autotape.export.builder import Names, Wire
from autotape.export.guards import Question, Questions, add_checks
from autotape.export.scope import Scope, require_storable
from autotape.export.sizes import NoOperator, Sizes
from autotape.export.tracing import Traced, refuse, trace
from autotape.sizes.symbolic import NeedsNumber, Values, assuming, symbol, symbols_in


class _Attempt(NamedTuple):
    model: Scope
    questions: list[Question]

    @property
    def coincidences(self) -> int:
        """Equal sizes that the library has made use of, and which other examples might not have."""
        return sum(x.is_equality and not x.by_user for x in self.questions)


def model_of(f: Callable[..., Any], arguments: Arguments) -> Scope:
    """That of the most general trace which serves the examples."""
    best: _Attempt | None = None
    errors: list[Exception] = []
    for sizes in _candidates(arguments.sizes):
        try:
            attempt = _attempt(f, arguments, sizes)
            _require_dynamic(f, arguments, attempt.questions)
        except Exception as error:  # which may be the fault of sizes that the user did not choose
            errors.append(error)
            if isinstance(error, UnsupportedError) and not isinstance(error, _OtherSizes):
                break
            continue
        best = attempt if best is None or attempt.coincidences < best.coincidences else best
        if not best.coincidences:
            break
    if best is None:
        raise errors[0]
    return best.model


class _OtherSizes(UnsupportedError):
    """A trace with other sizes may do."""


def _candidates(sizes: Sequence[int]) -> Iterator[list[int]]:
    """Sizes 0 and 1 have code of their own, and equal sizes hide which is which."""
    found = [
        [n if n > 1 else 3 + 2 * i for i, n in enumerate(sizes)],
        [max(n, 1) * (3 + i) for i, n in enumerate(sizes)],
        [max(n, 1) + 1 + i for i, n in enumerate(sizes)],
        [n - 1 if n > 3 else 2 for n in sizes],
        [n if n > 1 else 67 + 4 * i for i, n in enumerate(sizes)],
    ]
    return (each for i, each in enumerate(found) if each not in found[:i])


def _require_dynamic(f: Callable[..., Any], arguments: Arguments, questions: Sequence[Question]) -> None:
    examples = Values([max(n, 1) for n in arguments.sizes])
    for question in questions:
        if (is_fixed := question.fixes()) or not question.holds(examples):
            number = min(symbols_in(question.size))
            start = f"the code at {question.line.quoted()}"
            axis, size = arguments.axis_names[number], arguments.sizes[number]
            raise _OtherSizes(
                f"{start} works for only one size of the axis {axis!r}. Leave that out of dynamic_axes."
                if is_fixed
                else f"{start} treats size {size} of the axis {axis!r} unlike larger ones, so one model "
                "cannot serve both. Pass a larger example, or leave the axis out of dynamic_axes."
            )


def _attempt(f: Callable[..., Any], arguments: Arguments, sizes: Sequence[int]) -> _Attempt:
    questions = Questions(sizes)
    with interpreting(EAGER), assuming(questions):
        try:
            traced = trace(f, arguments)
        except NeedsNumber:
            assert questions.needed
        for number, line in questions.needed.items():
            refuse(
                f,
                f"the code at {line.quoted()} needs the size of the axis {arguments.axis_names[number]!r} as "
                "a Python number. Compute with the size, or with at.arange of it, and loop with at.scan; or "
                "leave the axis out of dynamic_axes.",
            )
        try:
            return _translated(traced, arguments, questions)
        except NoOperator as error:
            refuse(f, f"ONNX Runtime has no operator for {error}.")


def _translated(traced: Traced, arguments: Arguments, questions: Questions) -> _Attempt:
    b, sizes = Scope(Names()), list(map(symbol, range(len(arguments.sizes))))
    named = [x for x in arguments.inputs if x.name is not None]
    b.inputs = [b.wire(x.name or "", x.example.dtype, x.shape(sizes)) for x in named]
    names = [b.names.unique(name or "output") for name, _ in traced.outputs]
    weights, further = ([_weight(b, *pair) for pair in some] for some in (traced.weights, traced.further))
    places: list[list[tuple[Wire, int]]] = [[] for _ in sizes]
    for wire, x in zip(b.inputs, named, strict=True):
        for axis, number in x.axes.items():
            places[number].append((wire, axis))
    b.sizes = Sizes(b, [first for first, *_ in places])
    rest = iter(b.inputs)
    given = [b.constant(x.example._data) if x.name is None else next(rest) for x in arguments.inputs]
    results = iter(b.translated(traced.graph, [*weights, *given, *further]))
    outputs = [next(results) if fixed is None else b.constant(fixed) for _, fixed in traced.outputs]
    for wire in (*b.inputs, *outputs):
        require_storable(wire.dtype)

    # A runtime does not compare the axes that share a name, and would broadcast one of size 1.
    for size, name, (_, *others) in zip(sizes, arguments.axis_names, places, strict=True):
        for other in others:
            b.require(
                b("Equal", b.sizes.measured(*other), b.sizes(size)), f"the axes {name!r} differ in size"
            )
    kept = questions.kept(b.mapped)
    add_checks(b, kept, arguments.axis_names)
    for wire, name in zip(b.tied(outputs), names, strict=True):
        b.give(wire, name)
    b.prune()
    return _Attempt(b, kept)


def _weight(b: Scope, name: str, array: Any) -> Wire:
    wire = b.wire(name, array.dtype, array.shape)
    b.initializers[wire.name] = array
    return wire
