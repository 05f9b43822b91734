"""`check_gradients` and `check_op`."""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from hypothesis import strategies as st

from autotape.core.op import ALL_MAGNITUDES, Domain
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.testing.cases import Cases
from autotape.testing.derivatives import compare_derivatives
from autotape.testing.foreign import require_wrapper, wrapper_hint
from autotape.testing.large import LARGE_PROPERTIES
from autotape.testing.point import Point
from autotape.testing.properties import PROPERTIES, require_repeatable
from autotape.testing.report import Failure, Report, errors_as_failures, name_of, source
from autotape.testing.search import Search
from autotape.testing.subject import input_names, subject_of
from autotape.transforms.opaque import REPEATING

PROPERTY_NAMES = tuple([check.__name__ for check in (*PROPERTIES, *LARGE_PROPERTIES)])


def check_gradients(f: Callable[..., Any], *args: Any, order: int | None = None) -> Report:
    """Compare the derivatives of `f` at `args`, up to `order`, with finite differences.

    Arguments and results may be trees. Their floating-point leaves and the trainable Variables that `f`
    uses are differentiated, in double precision. By default the second order is checked if it exists.
    """
    __tracebackhide__ = True
    if order is not None and order < 1:
        raise ArgumentError(f"order must be at least 1, but is {order}")
    point = Point.of(f, args, input_names(f, len(args))).in_precision(np.float64)
    report, highest = Report(getattr(f, "__name__", repr(f))), order or 2
    with _quietly():
        require_wrapper(f, lambda: point.with_variables().results())
        try:
            point = point.with_variables()
        except Exception as error:
            if hint := wrapper_hint(f):
                error.add_note(hint.strip())
            raise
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
                compared = compare_derivatives(point, highest, report, may_stop=order is None)
        except Failure as failure:
            case = f"check_gradients({', '.join([name_of(f), *map(source, args)])}, order={highest})"
            raise failure.report(report.subject, case) from failure.__cause__
    report.skipped |= point.captured.skipped()
    report.skipped["compiled, batched and forward modes"] = "only check_op tries them"
    if not compared and any(v.size for v in values) and any(x.size for x in point.arrays):
        warnings.warn("nothing was checked: no result is smooth at this point", RuntimeWarning, stacklevel=2)
    return report


def check_op(
    op: str | Callable[..., Any],
    strategy: st.SearchStrategy[Any] | None = None,
    order: int | None = None,
    *,
    attributes: Mapping[str, Any] | None = None,
    max_examples: int = 25,
    domain: Domain = None,
    magnitudes: tuple[float, float] | None = None,
    properties: Collection[str] | None = None,
    seed: int | None = None,
) -> Report:
    """Test every property of an op, given by name, or of a function of tensors, on generated inputs.

    `strategy` draws the tuple of inputs. By default they follow from the op's declaration, or from the
    shapes on which it runs, and lie in `domain` and within `magnitudes`. `attributes` fixes keyword
    arguments. By default `order` is 2 if there is a second derivative. A failure is shrunk to a small case.
    """
    __tracebackhide__ = True
    if order is not None and order < 0:
        raise ArgumentError(f"order must be at least 0, but is {order}")
    if not isinstance(strategy, st.SearchStrategy | None):
        raise ArgumentTypeError(
            f"strategy must come from Hypothesis, as st.just(inputs) does, not be {strategy!r}"
        )
    subject = subject_of(op)
    magnitudes = magnitudes or (subject.op.magnitudes if subject.op else ALL_MAGNITUDES)
    if len(magnitudes) != 2 or not 0 <= magnitudes[0] <= 1 <= magnitudes[1]:
        raise ArgumentError(
            f"magnitudes is (least, most) with least <= 1 <= most, but this is {magnitudes!r}"
        )
    properties = PROPERTY_NAMES if properties is None else properties
    if isinstance(properties, str) or not properties or set(properties) - set(PROPERTY_NAMES):
        raise ArgumentError(
            f"properties is {properties!r}, but must list some of {', '.join(PROPERTY_NAMES)}"
        )
    cases = Cases(subject, dict(attributes or {}), domain, magnitudes[1], seed or 0)
    search = Search(cases, order, max_examples, properties, seed)
    with _quietly():
        if strategy is None:
            search.through_cases(magnitudes)
        else:
            search.through_strategy(strategy)
    if search.found:
        failure, (inputs, used) = search.found
        options = f"order={search.order}" + (f", attributes={source(used)}" if used else "")
        case = f"inputs = {source(inputs)}\ncheck_op({subject.source}, st.just(inputs), {options})"
        failure.remedy = failure.remedy or cases.remedy(used)
        if failure.__cause__:
            failure.remedy += wrapper_hint(subject.call)
        raise failure.report(subject.name, case)
    if search.needs_derivatives and not search.compared_derivatives:
        raise AssertionError(
            f"{subject.name}: no result was finite and smooth on any input, so no derivative was checked. "
            "Declare domain= in define_op, or pass strategy=."
        )
    report = search.report
    report.skipped |= cases.skipped()
    for name in sorted(search.refused):
        warnings.warn(f"{subject.name} {report.skipped[name]}", RuntimeWarning, stacklevel=2)
    return report


@contextmanager
def _quietly() -> Iterator[None]:
    """The checks step outside domains on purpose."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        token = REPEATING.set(True)
        try:
            yield
        finally:
            REPEATING.reset(token)
