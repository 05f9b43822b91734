"""A subject at one example, and the comparisons that its properties are made of."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.core.convert import operand
from autotape.core.tensor import Array
from autotape.testing.cases import Example
from autotape.testing.point import Point, random_like
from autotape.testing.report import Failure, element
from autotape.testing.subject import Subject

NO_GRADIENT = "it has no gradient, or the order is 0"


class Trial:
    def __init__(
        self, subject: Subject, example: Example, order: int, may_compile: bool, terms: int = 0
    ) -> None:
        self.may_compile = may_compile
        self.terms = terms  # in a large example: how many numbers a result may be the sum of
        self.subject, self.example, self.order = subject, example, order
        self.names = subject.input_names(len(example.inputs))
        self.point = self.point_of(subject.call)
        self.compared_derivatives = False
        self.may_stop = False  # at a higher derivative that does not exist
        self.skipped: dict[str, str] = {}  # what a property has left out, with the reason

    def point_of(self, function: Any) -> Point:
        """Another way to compute the subject, at the same example."""
        inputs, attributes = self.example
        return Point.of(functools.partial(function, **attributes), inputs, self.names)

    def arrays(self) -> list[Array]:
        """Copies of all of an op's inputs, integers included."""
        return [operand(item).numpy() for item in self.example.inputs]

    @functools.cached_property
    def values(self) -> list[Array]:
        return self.point.values()

    @property
    def floating_values(self) -> list[Array]:
        return [value for value in self.values if value.dtype.kind in "fc"]

    @functools.cached_property
    def upstreams(self) -> list[Array]:
        """One for each floating-point result, or none if there is nothing to differentiate."""
        if not (self.subject.differentiable and self.point.arrays and self.order):
            return []
        return random_like(self.point.random(), self.floating_values)

    def outcome(self, point: Point, gradients: bool = True) -> dict[str, Array]:
        """The results at `point`, and then the gradients, under the names that a report gives them."""
        if point is self.point and gradients:
            return self._own_outcome
        return self._outcome(point, gradients)

    @functools.cached_property
    def _own_outcome(self) -> dict[str, Array]:
        return self._outcome(self.point, True)

    def _outcome(self, point: Point, gradients: bool) -> dict[str, Array]:
        values = self.values if point is self.point else point.values()
        found = {"result" if len(values) == 1 else f"result {i}": value for i, value in enumerate(values)}
        if gradients and self.upstreams:
            found |= self.named_gradients(point.gradients(self.upstreams))
        return found

    def named_gradients(self, gradients: Sequence[Array]) -> dict[str, Array]:
        return {f"gradient of {name}": g for name, g in zip(self.point.names, gradients, strict=True)}

    def require_same(
        self, other: Point, label: str, *, point: Point | None = None, gradients: bool = True
    ) -> None:
        """`other` must give the subject's shapes, dtypes, results and gradients, but for rounding."""
        self.require_outcome(
            point or self.point, list(self.outcome(other, gradients).values()), label, gradients
        )

    def require_outcome(
        self, point: Point, found: Sequence[Array], label: str, gradients: bool = True
    ) -> None:
        ours = self.outcome(point, gradients)
        if len(ours) != len(found):
            raise Failure(f"the number of results differs from that of {label}")
        theirs = dict(zip(ours, found, strict=True))
        for (name, a), b in zip(ours.items(), theirs.values(), strict=True):
            if (a.shape, a.dtype) != (b.shape, b.dtype):
                details = {"the op gives": f"{a.dtype} {a.shape}", f"{label} gives": f"{b.dtype} {b.shape}"}
                raise Failure(f"the shape or dtype of the {name} differs from that of {label}", details)
        self.require_close(point, ours, theirs, ("the op", label))

    def require_close(
        self, point: Point, ours: dict[str, Array], theirs: dict[str, Array], labels: tuple[str, str]
    ) -> None:
        """Allow for rounding, and for as much as rounding the inputs changes the outcome at `point`."""
        floats = [a for a in (*point.arrays, *ours.values(), *theirs.values()) if a.dtype.kind in "fc"]
        eps = max([float(np.finfo(a.dtype).eps) for a in floats], default=0.0)
        size = max([1.0, *map(largest, point.arrays)])
        for name, a in ours.items():
            b = theirs[name]
            if np.array_equal(a, b):
                continue
            tolerance: Any = 0
            if a.dtype.kind in "fc":
                tolerance = 200 * eps * (np.abs(a) + size)
                if self.terms:  # the rounding of a long sum depends on its order
                    tolerance = tolerance + 4 * eps * self.terms**0.5 * (largest(a) + size)
            if _mismatches(a, b, tolerance).any():
                tolerance = tolerance + 8 * self.sensitivity(point, name, a, eps)
                require_within(name, a, b, tolerance, labels)

    def sensitivity(self, point: Point, name: str, centre: Array, eps: float) -> Array:
        """How far rounding the inputs can move one part of the outcome."""
        rng, change = point.random(), np.zeros(centre.shape)
        for _ in range(4):
            noise = random_like(rng, point.arrays)
            for step in (8 * eps, -8 * eps):
                moved = [
                    (x + step * n * abs(x)).astype(x.dtype) for x, n in zip(point.arrays, noise, strict=True)
                ]
                try:
                    near = self.outcome(point.moved_to(moved), not name.startswith("result"))[name]
                    distance = np.abs(near.astype(complex) - centre)
                except Exception:  # the edge of the domain, where anything may happen
                    return change + np.inf
                change = np.maximum(
                    change, np.where(np.isnan(near) != np.isnan(centre), np.inf, np.nan_to_num(distance))
                )
        return change


def largest(array: Array) -> float:
    return float(np.abs(array).max(where=np.isfinite(array), initial=0))


def require_within(name: str, a: Array, b: Array, tolerance: Any, labels: tuple[str, str]) -> None:
    wrong = _mismatches(a, b, tolerance)
    if wrong.any():
        gaps = np.nan_to_num(np.abs(a.astype(complex) - b), nan=np.inf)
        worst = int(np.where(wrong, gaps, -1).argmax())
        raise Failure(
            f"the {name} differs between {labels[0]} and {labels[1]}",
            {
                "worst element": element(name, a.shape, worst),
                f"{labels[0]} gives": str(a.flat[worst]),
                f"{labels[1]} gives": str(b.flat[worst]),
            },
        )


def _mismatches(a: Array, b: Array, tolerance: Any) -> Array:
    differ = (a != b) & ~(np.isnan(a) & np.isnan(b))
    # Integers beyond 2 ** 53 may differ at a distance of zero.
    close = np.isfinite(a) & (np.abs(a.astype(complex if a.dtype.kind == "c" else float) - b) < tolerance)
    return np.asarray(differ & ~close & ~(np.isposinf(tolerance) & np.isfinite(a)))
