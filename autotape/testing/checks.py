"""`check_gradients` and `check_op`, and the search for a failing example."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st

from autotape.core.op import Family
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.testing.cases import Cases, Example
from autotape.testing.derivatives import compare_derivatives
from autotape.testing.growth import grown_examples
from autotape.testing.large import LARGE_PROPERTIES
from autotape.testing.modes import Property
from autotape.testing.point import Point, arrays_of
from autotape.testing.properties import PROPERTIES, require_repeatable
from autotape.testing.report import Failure, errors_as_failures, name_of, source
from autotape.testing.subject import Subject, input_names, subject_of
from autotape.testing.trial import Trial

_COMPILED_ONE_IN = 13


def check_gradients(f: Callable[..., Any], *args: Any, order: int = 2) -> None:
    """Compare the derivatives of `f` at `args`, up to `order`, with finite differences.

    Arguments and results may be trees. Floating-point leaves are differentiated, in double precision,
    and other leaves are passed as they are. Results that have no derivative at `args` are left out.
    """
    __tracebackhide__ = True
    if order < 1:
        raise ArgumentError(f"order must be at least 1, but is {order}")
    point = Point.of(f, args, input_names(f, len(args))).in_precision(np.float64)
    with _quietly():
        values = point.floating_values()
        try:
            if not point.arrays or not values:
                raise Failure(
                    "there is nothing to differentiate. Pass and return floats (1.0 in place of 1)."
                )
            if any(v.size for v in values) and not any(np.isfinite(v).any() for v in values):
                raise Failure("no result is finite at this point. Pick one inside the function's domain.")
            require_repeatable(point)
            with errors_as_failures("differentiating it"):
                compared = compare_derivatives(point, order)
        except Failure as failure:
            case = f"check_gradients({', '.join([name_of(f), *map(source, args)])}, order={order})"
            raise failure.report(getattr(f, "__name__", repr(f)), case) from failure.__cause__
    if not compared and any(v.size for v in values) and any(x.size for x in point.arrays):
        warnings.warn("nothing was checked: no result is smooth at this point", RuntimeWarning, stacklevel=2)


def check_op(
    op: str | Callable[..., Any],
    strategy: st.SearchStrategy[Any] | None = None,
    order: int = 2,
    *,
    attributes: Mapping[str, Any] | None = None,
    max_examples: int = 25,
) -> None:
    """Test every property of an op, given by name, or of a function of tensors, on generated inputs.

    `strategy` draws the tuple of inputs. By default they follow from the op's declaration, or from the
    shapes on which it runs. `attributes` fixes keyword arguments. A failure is shrunk to a small case.
    """
    __tracebackhide__ = True
    if order < 0:
        raise ArgumentError(f"order must be at least 0, but is {order}")
    if not isinstance(strategy, st.SearchStrategy | None):
        raise ArgumentTypeError(
            f"strategy must come from Hypothesis, as st.just(inputs) does, not be {strategy!r}"
        )
    subject = subject_of(op)
    cases, search = Cases(subject, dict(attributes or {})), _FailureSearch(subject, order, max_examples)
    with _quietly():
        if strategy is None:
            search.through_cases(cases)
        else:
            search.through(strategy.flatmap(cases.examples_with))
    if search.found:
        failure, (inputs, used) = search.found
        options = f"order={order}" + (f", attributes={source(used)}" if used else "")
        case = f"inputs = {source(inputs)}\ncheck_op({subject.source}, st.just(inputs), {options})"
        raise failure.report(subject.name, case)
    if search.needs_derivatives and not search.compared_derivatives:
        raise AssertionError(
            f"{subject.name}: no result was finite and smooth on any input, so no derivative was checked. "
            "Declare domain= in define_op, or pass strategy=."
        )


class _FailureSearch:
    """Tries examples, and keeps the last that failed: as Hypothesis shrinks, that is the smallest."""

    def __init__(self, subject: Subject, order: int, max_examples: int) -> None:
        self.subject, self.order, self.max_examples = subject, order, max_examples
        self.found: tuple[Failure, Example] | None = None
        self.tried = 0
        self.may_refuse = self.needs_derivatives = self.compared_derivatives = False

    def through_cases(self, cases: Cases) -> None:
        if not cases.listed:
            raise AssertionError(
                f"{self.subject.name}: it raised on every shape of input that was tried, so pass strategy= "
                f"(or attributes=, if it needs some). The last error was {cases.last_error!r}."
            ) from cases.last_error
        # Nobody promised that a user's function takes the values that we make up.
        self.may_refuse = not self.subject.is_builtin_op
        for case, example in cases.sweep():
            if self._fails(example):
                return self.through(cases.examples(case))
        self.through(cases.examples())
        for example in cases.large():
            # An elementwise op is compiled at a greater size next.
            if self.found or self._fails(example, compiles=cases.family is not Family.ELEMENTWISE):
                return
        for example in () if self.found else grown_examples(cases, self.order):
            if self._fails_when_grown(example):
                return

    def through(self, examples: st.SearchStrategy[Example]) -> None:
        @hypothesis.settings(
            max_examples=self.max_examples,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
        )
        @hypothesis.given(examples)
        def holds(example: Example) -> None:
            if self._fails(example):
                raise Failure("see `found`")

        # A failure that does not repeat is still one.
        with suppress(Failure, hypothesis.errors.FlakyFailure):
            holds()

    def _fails(self, example: Example, compiles: bool = False) -> bool:
        # Compiling takes longer than all else, so few examples get it, but all do once one has failed.
        compiles |= bool(self.found) or (self.tried % _COMPILED_ONE_IN == 0 and self.tried < 60)
        trial, self.tried = Trial(self.subject, example, self.order, compiles), self.tried + 1
        try:
            if not self._check(trial, PROPERTIES):
                return False
        except Failure as failure:
            self.found = failure, example
            return True
        has_inputs = any(x.size for x in trial.point.arrays)
        self.needs_derivatives |= has_inputs and any(g.size for g in trial.upstreams)
        self.compared_derivatives |= trial.compared_derivatives
        return False

    def _fails_when_grown(self, example: Example) -> bool:
        arrays = arrays_of(example.inputs)
        trial = Trial(self.subject, example, self.order, True, max(x.size for x in arrays))
        try:
            self._check(trial, LARGE_PROPERTIES)
        except Failure as failure:
            failure.details = {**failure.details, "input shapes": ", ".join(str(x.shape) for x in arrays)}
            self.found = failure, example
            return True
        return False

    def _check(self, trial: Trial, properties: list[Property]) -> bool:
        """Raises a Failure unless all hold. False if the subject refuses the example."""
        with errors_as_failures("calling it"):
            if self._is_refused(trial):
                return False
        for check in properties:
            with errors_as_failures(f"checking that {check.__name__.replace('_', ' ')}"):
                check(trial)
        return True

    def _is_refused(self, trial: Trial) -> bool:
        """Whether the subject raises, and is entitled to: a built-in op is where NumPy raises too."""
        try:
            trial.point.values()
        except Exception as error:
            if self.may_refuse:
                return True
            if self.subject.is_builtin_op and self.subject.reference:
                try:
                    self.subject.reference(*trial.arrays(), **trial.example.attributes)
                except ValueError:
                    if isinstance(error, ValueError):
                        return True
            raise
        return False


@contextmanager
def _quietly() -> Iterator[None]:
    """The checks step outside domains on purpose."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield
