"""The search for an example on which a property fails."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import hypothesis
import numpy as np
from hypothesis import strategies as st

from autotape.core.op import Family
from autotape.testing import extremes, growth
from autotape.testing.cases import Cases, Example
from autotape.testing.foreign import wrapper_hint
from autotape.testing.kinks import kinks_have_subgradients
from autotape.testing.large import LARGE_PROPERTIES, large_gradients_are_right
from autotape.testing.modes import Property
from autotape.testing.overflow import results_stay_finite
from autotape.testing.point import arrays_of
from autotape.testing.properties import PROPERTIES, derivatives_match_finite_differences
from autotape.testing.rays import Ray, rays_through
from autotape.testing.report import Failure, Refused, Report, Skipped, errors_as_failures, in_words
from autotape.testing.trial import Trial
from autotape.testing.watchdog import Watchdog

_COMPILED_ONE_IN = 13
# In seconds: for one call at an extreme input, and for each search among such inputs.
PATIENCE, SEARCH_TIME = 10.0, 10.0
_EXTREMES = "large and tiny inputs"
_AT_KINKS: list[Property] = [derivatives_match_finite_differences, kinks_have_subgradients]


class _OutOfTime(Exception):
    pass


class Search:
    """Tries examples, and keeps the last that failed: as Hypothesis shrinks, that is the smallest."""

    def __init__(
        self, cases: Cases, order: int | None, max_examples: int, names: Collection[str], seed: int | None
    ) -> None:
        self.cases, self.subject, self.max_examples = cases, cases.subject, max_examples
        self.names, self.seed = names, seed
        self.order, self.insists_on_order = 2 if order is None else order, order is not None
        self.report = Report(self.subject.name)
        self.found: tuple[Failure, Example] | None = None
        self.tried, self._passes = 0, Counter[str]()
        self.refused: set[str] = set()  # the properties of modes in which the subject cannot run
        self.may_refuse = self.needs_derivatives = self.compared_derivatives = False

    def through_cases(self, magnitudes: tuple[float, float]) -> None:
        cases = self.cases
        if not cases.listed:
            raise AssertionError(
                f"{self.subject.name}: it raised on every shape of input that was tried, so pass strategy= "
                f"(or attributes=, if it needs some). The last error was {cases.last_error!r}."
                + wrapper_hint(self.subject.call)
            ) from cases.last_error
        # Nobody promised that a user's function takes the values that we make up.
        self.may_refuse = not self.subject.is_builtin_op
        for case, example in cases.sweep():
            if self._fails(example):
                return self._shrink(cases.examples(case))
        for case, example in cases.kinks():
            if self._failure(self._trial(example, False), _AT_KINKS):
                return self._shrink(cases.examples(case))
        self._shrink(cases.examples())
        for example in cases.large():
            # An elementwise op is compiled at a greater size next.
            if self.found or self._fails(example, compiles=cases.family is not Family.ELEMENTWISE):
                return
        if not self.found:
            self._through_extremes(magnitudes)
        if not self.found and self._chosen(LARGE_PROPERTIES):
            self._through_sizes()

    def through_strategy(self, strategy: st.SearchStrategy[object]) -> None:
        self._shrink(strategy.flatmap(self.cases.examples_with))
        for name in (_EXTREMES, *map(in_words, self._chosen(LARGE_PROPERTIES))):
            self.report.skipped[name] = "the strategy chooses the inputs"

    def _shrink(self, examples: st.SearchStrategy[Example]) -> None:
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
            (holds if self.seed is None else hypothesis.seed(self.seed)(holds))()

    def _through_sizes(self) -> None:
        grown = False
        for example, is_largest in growth.examples(self.cases, self.order):
            arrays, grown = arrays_of(example.inputs), True
            trial = self._trial(example, True, max(x.size for x in arrays))
            if failure := self._failure(
                trial, LARGE_PROPERTIES if is_largest else [large_gradients_are_right]
            ):
                failure.details = {**failure.details, "input shapes": ", ".join(str(x.shape) for x in arrays)}
                return
        for check in () if grown else self._chosen(LARGE_PROPERTIES):
            self.report.skipped[in_words(check)] = "it takes only small inputs"

    def _through_extremes(self, magnitudes: tuple[float, float]) -> None:
        rng = np.random.default_rng(self.seed or 0)
        rays = [
            ray
            for case in self.cases.for_extremes()
            for ray in rays_through(self.cases.filled(case, self.seed or 0), self.cases.domains(case), rng)
        ]
        self.may_refuse = True
        self._along(rays, extremes.overflow_candidates, [results_stay_finite], magnitudes)
        if self.order and self.subject.differentiable and not self.found:
            self._along(rays, extremes.branch_candidates, _AT_KINKS, magnitudes)
        self.may_refuse = not self.subject.is_builtin_op

    def _along(
        self,
        rays: Sequence[Ray],
        candidates: Callable[..., Iterator[extremes.Extreme]],
        properties: list[Property],
        magnitudes: tuple[float, float],
    ) -> None:
        if not (rays and self._chosen(properties)):
            return
        watchdog, deadline, last = Watchdog(PATIENCE), time.monotonic() + SEARCH_TIME, list[Trial]()
        subject = replace(self.subject, call=watchdog.fed_by(self.subject.call))

        def trial_at(example: Example | None) -> Trial | None:
            if example is None:
                return None
            if last and last[0].example is example:
                return last[0]
            if time.monotonic() > deadline:
                raise _OutOfTime
            last[:] = [trial := Trial(subject, example, min(self.order, 1), False)]
            try:
                self.cases.check_indices(example)
                return trial if trial.values else None
            except Exception:
                return None

        def work() -> None:
            for example, (least, most) in candidates(rays, magnitudes, trial_at):
                if (trial := trial_at(example)) and (failure := self._failure(trial, properties)):
                    failure.remedy = (
                        f"If it need not work there, pass magnitudes=({least:.3g}, {most:.3g}), "
                        "or narrow domain=."
                    )
                    return

        try:
            with errors_as_failures("its gradient", _OutOfTime):
                if not watchdog.finishes(work):
                    remedy = "If it need not work there, narrow the check with magnitudes= or domain=."
                    raise Failure(f"it did not return within {PATIENCE:g} s", {}, remedy)
        except Failure as failure:
            self.found = failure, last[0].example
        except _OutOfTime:
            self.report.skipped[f"some {_EXTREMES}"] = f"the search stopped after {SEARCH_TIME:g} s"
        else:
            self.report.checked[_EXTREMES] = "magnitudes from {:g} to {:g}".format(*magnitudes)

    def _trial(self, example: Example, compiles: bool, terms: int = 0) -> Trial:
        trial = Trial(self.subject, example, self.order, compiles, terms)
        trial.may_stop, trial.skipped = not self.insists_on_order, self.report.skipped
        return trial

    def _chosen(self, properties: Sequence[Property]) -> list[Property]:
        return [check for check in properties if check.__name__ in self.names]

    def _fails(self, example: Example, compiles: bool = False) -> bool:
        # Compiling takes longer than all else, so few examples get it, but all do once one has failed.
        compiles |= bool(self.found) or (self.tried % _COMPILED_ONE_IN == 0 and self.tried < 60)
        self.tried += 1
        if self.tried == 1:
            self.cases.require_wrapper(example)
        return self._failure(self._trial(example, compiles), PROPERTIES) is not None

    def _failure(self, trial: Trial, properties: Sequence[Property]) -> Failure | None:
        try:
            with errors_as_failures("calling it"):
                if self._is_refused(trial):
                    return None
            for check in self._chosen(properties):
                with errors_as_failures(f"checking that {in_words(check)}"):
                    self._check(check, trial)
        except Failure as failure:
            self.found = failure, trial.example
            return failure
        if derivatives_match_finite_differences in self._chosen(properties):
            has_inputs = any(x.size for x in trial.point.arrays)
            self.needs_derivatives |= has_inputs and any(g.size for g in trial.upstreams)
            self.compared_derivatives |= trial.compared_derivatives
        return None

    def _check(self, check: Property, trial: Trial) -> None:
        """A property counts as skipped if it never applied, or if the subject ever refused its mode."""
        name, report = in_words(check), self.report
        try:
            check(trial)
        except Refused as refusal:
            self.refused.add(name)
            report.skipped[name] = str(refusal)
            report.checked.pop(name, None)
        except Skipped as skipped:
            if name not in report.checked:
                report.skipped.setdefault(name, str(skipped))
        else:
            self._passes[name] += 1
            if name not in self.refused:
                report.checked[name] = f"on {self._passes[name]} example(s)"
                report.skipped.pop(name, None)

    def _is_refused(self, trial: Trial) -> bool:
        """Whether the subject raises, and is entitled to: a built-in op is where NumPy raises too."""
        try:
            trial.values  # noqa: B018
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
