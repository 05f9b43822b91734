"""What must hold for every op. A property takes a Trial, and raises Failure or Skipped, or holds there."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotape.core.convert import operand
from autotape.core.dispatch import run
from autotape.core.op import Family
from autotape.core.tensor import Array, Spec, Tensor, wrap
from autotape.core.tree import flatten
from autotape.errors import GradientError
from autotape.graph.shape_rules import infer
from autotape.ops.numpy.shapes import broadcast_arrays
from autotape.testing import modes
from autotape.testing.derivatives import compare_derivatives, element_at, packed
from autotape.testing.domains import NEAR
from autotape.testing.kinks import kinks_have_subgradients
from autotape.testing.overflow import results_stay_finite
from autotape.testing.point import Point, random_like
from autotape.testing.report import Failure, Report, Skipped
from autotape.testing.trial import NO_GRADIENT, Trial, largest, require_within


def inputs_are_left_unchanged(trial: Trial) -> None:
    op, point = trial.subject.op, trial.point
    if op and not op.scalar_code:  # scalar code has nothing to write into
        names, before, after = trial.names, trial.arrays(), trial.arrays()
        (op.body or op.compute)(*after, **trial.example.attributes)
    else:
        tensors = [wrap(array.copy()) for array in point.arrays]
        point.function(tensors)
        names, before, after = list(point.names), list(point.arrays), [t.numpy() for t in tensors]
    for name, old, new in zip(names, before, after, strict=True):
        if not np.array_equal(old, new, equal_nan=True):
            details = {"before": str(old.tolist()), "after": str(new.tolist())}
            raise Failure(f"it mutates its input {name}. Write into a copy.", details)


def calls_are_repeatable(trial: Trial) -> None:
    require_repeatable(trial.point)


def require_repeatable(point: Point) -> None:
    for first, second in zip(point.values(), point.values(), strict=True):
        # A threaded library may sum in another order each time.
        rounding = 200 * np.finfo(first.dtype).eps * largest(first) if first.dtype.kind in "fc" else 0
        require_within("result", first, second, rounding, ("one call", "the next call"))


def results_are_numpys(trial: Trial) -> None:
    if trial.subject.reference is None:
        raise Skipped("NumPy has no counterpart")
    on_arrays, compared = trial.point_of(trial.subject.reference).function, False
    for label, arrays in _dtypes_and_extremes(trial):
        try:
            expected = on_arrays([array.copy() for array in arrays])
        except Exception:  # NumPy has no answer: the function needs tensors, or another dtype
            continue
        if not any(isinstance(leaf, Tensor) for leaf in flatten(expected)[0]):
            theirs = Point(lambda _: expected, arrays, trial.point.names)  # noqa: B023 (used at once)
            trial.require_same(theirs, label, point=trial.point.moved_to(arrays), gradients=False)
            compared = True
    if not compared:
        raise Skipped("it does not run on plain arrays")


def _dtypes_and_extremes(trial: Trial) -> Iterator[tuple[str, Sequence[Array]]]:
    arrays = trial.point.arrays
    yield "NumPy", arrays
    yield "NumPy, in float32,", trial.point.in_precision(np.float32).arrays
    if trial.subject.is_builtin_op and arrays and all(array.dtype.kind == "f" for array in arrays):
        # Other primitives may rely on their public function to cast integers.
        if trial.subject.op and trial.subject.op.family is Family.ELEMENTWISE:
            yield "NumPy, on integers,", [array.astype(np.int64) for array in arrays]
        extremes = [
            np.resize([np.nan, np.inf, -np.inf, -0.0, 1.0][i:], x.shape) for i, x in enumerate(arrays)
        ]
        yield "NumPy, on NaN and infinities,", extremes


def shapes_are_inferred(trial: Trial) -> None:
    op = trial.subject.op
    if op is None or (op.shape_rule is None and not op.is_built_in):
        raise Skipped("it is no op")
    inferred = infer(op, trial.arrays(), trial.example.attributes)
    specs = [inferred] if isinstance(inferred, Spec) else list(inferred)
    actual = [Spec(value.shape, value.dtype) for value in trial.values]
    if specs != actual:
        raise Failure("its shape function is wrong", {"it says": str(specs), "the op gives": str(actual)})


def expansion_agrees(trial: Trial) -> None:
    if not ((op := trial.subject.op) and (expand := op.expand)):
        raise Skipped("only some built-in ops have an expansion")

    def where_it_expands(*inputs: Tensor, **attributes: object) -> object:
        tensors = tuple(map(operand, inputs))
        found = expand(*tensors, **attributes)
        return run(op, tensors, attributes) if found is None else found

    expanded = trial.point_of(where_it_expands)
    # An opaque op expands into calls of kernels, which have no gradients of their own.
    trial.require_same(expanded, "its expansion", gradients=op.family is not Family.OPAQUE)


def gradients_fit_their_inputs(trial: Trial) -> None:
    if not trial.upstreams:
        raise Skipped(NO_GRADIENT)
    for point in (trial.point, trial.point.in_precision(np.float32)):
        if point is trial.point or _is_safe_in_float32(trial):
            for name, x, g in zip(point.names, point.arrays, point.gradients(trial.upstreams), strict=True):
                if (g.shape, g.dtype) != (x.shape, x.dtype):
                    details = {"input": f"{x.dtype} {x.shape}", "gradient": f"{g.dtype} {g.shape}"}
                    raise Failure(f"the gradient of {name} has the wrong shape or dtype", details)


def derivatives_match_finite_differences(trial: Trial) -> None:
    if not trial.upstreams:
        raise Skipped(NO_GRADIENT)
    trial.compared_derivatives = _compare(trial, trial.point)
    if not trial.compared_derivatives:
        raise Skipped("no result was finite and smooth")


def _compare(trial: Trial, point: Point) -> bool:
    own = Report("")
    compared = compare_derivatives(point, trial.order, own, trial.may_stop)
    trial.skipped.update({key: why for key, why in own.skipped.items() if key == "derivatives of order 2"})
    return compared


def variables_get_their_gradients(trial: Trial) -> None:
    point = trial.point if trial.subject.is_builtin_op or not trial.order else trial.point.with_variables()
    trial.skipped.update(point.captured.skipped())
    if not point.captured.trained:
        raise Skipped("it uses no trainable Variable, or the order is 0")
    _compare(trial, point)


def the_rule_agrees_with_the_body(trial: Trial) -> None:
    """Which tells even where finite differences cannot, as beside a large offset."""
    op, point = trial.subject.op, trial.point.in_precision(np.float64)
    if not (op and op.scalar_code and trial.upstreams) or all(rule.is_derived for rule in op.gradient.rules):
        raise Skipped("it is no elementwise op of yours with a rule")
    body = trial.point_of(trial.subject.by_its_body.call).in_precision(np.float64)
    try:
        # At a kink both may be right, so they must differ on both sides too.
        shifts = [[x + side * 1e-7 * (1 + abs(x)) for x in point.arrays] for side in (0, -1, 1)]
        ours, theirs = (
            np.array([packed(each.moved_to(x).gradients(trial.upstreams)) for x in shifts])
            for each in (point, body)
        )
    except GradientError as error:
        raise Skipped(str(error)) from None
    differ = (abs(ours - theirs) > 1e-5 * (abs(ours) + abs(theirs)) + 1e-9).all(0)
    if differ.any() and all(np.isfinite(y).all() for y in trial.floating_values):
        try:
            compare_derivatives(body, 1, Report(""))
        except Failure:
            raise Skipped("the body's own derivative is not its slope, as that of a search is not") from None
        worst = int(differ.argmax())
        name, where = element_at(point.names, point.arrays, worst)
        details = {
            "worst element": where,
            "the rule gives": str(ours[0, worst]),
            "the body gives": str(theirs[0, worst]),
        }
        raise Failure(f"the rule for {name} differs from the derivative of the body", details)


def gradients_are_linear_in_the_upstream(trial: Trial) -> None:
    if not trial.upstreams:
        raise Skipped(NO_GRADIENT)
    point, first = trial.point, trial.upstreams
    second = random_like(np.random.default_rng(0), first)
    pairs = list(zip(point.gradients(first), point.gradients(second), strict=True))
    eps = max(float(np.finfo(array.dtype).eps) for array in (*first, *point.arrays))
    size = max([1.0, *[largest(g) for pair in pairs for g in pair]])
    # Large and small weights expose a rule that clips or thresholds.
    for a, b in ((-700.0, 300.0), (0.0, -1e-4), (0.0, 0.0)):
        mixed = point.gradients([np.asarray(a * u + b * v) for u, v in zip(first, second, strict=True)])
        labels = f"the upstream {a:g} u + {b:g} v", "the same sum of gradients (is the rule linear?)"
        for (name, got), (g, h) in zip(trial.named_gradients(mixed).items(), pairs, strict=True):
            expected = np.where(np.isfinite(got) & np.isfinite(g + h), a * g + b * h, got)
            require_within(name, got, expected, 4 * eps**0.5 * size * (abs(a) + abs(b)), labels)


def broadcasting_changes_nothing(trial: Trial) -> None:
    op = trial.subject.op
    if not (op and op.family is Family.ELEMENTWISE and len({x.shape for x in trial.arrays()}) > 1):
        raise Skipped("it is no elementwise op of several inputs")

    def stretched(*inputs: Any, **attributes: Any) -> Any:
        return trial.subject.call(*broadcast_arrays(*inputs), **attributes)

    trial.require_same(trial.point_of(stretched), "the op on inputs broadcast beforehand")


def float32_is_close_to_float64(trial: Trial) -> None:
    if not trial.point.arrays or not _is_safe_in_float32(trial):
        raise Skipped("it takes no float32, or no example lay well within that range")
    single = trial.point.in_precision(np.float32)
    double = single.in_precision(np.float64)
    exact, rounded = trial.outcome(double), trial.outcome(single)
    if [a.shape for a in exact.values()] != [a.shape for a in rounded.values()]:
        raise Failure("the shapes of the results differ between float64 and float32")
    if trial.subject.is_builtin_op and trial.subject.reference is None:
        for name, value in rounded.items():
            if value.dtype in (np.float64, np.complex128):
                raise Failure(f"the {name} is {value.dtype} for inputs in single precision")
    # Far from zero, `results_stay_finite` judges what overflows.
    if any(largest(array) > NEAR for array in single.arrays):
        rounded = {
            name: np.where(np.isfinite(a), a, exact[name].astype(a.dtype)) for name, a in rounded.items()
        }
    trial.require_close(double, exact, rounded, ("float64", "float32"))


def _is_safe_in_float32(trial: Trial) -> bool:
    """Whether it takes float32, and all the values lie well within that range."""
    if not trial.subject.is_builtin_op:
        try:
            trial.point.in_precision(np.float32).values()
        except Exception:
            return False
    arrays = [*trial.point.arrays, *trial.outcome(trial.point).values()]
    sizes = np.concatenate([np.abs(a).ravel() for a in arrays if a.dtype.kind in "fc"])
    tiny = any(((abs(x) > 0) & (abs(x) < 1e-15)).any() for x in trial.point.arrays)
    return bool((sizes < 1e15).all()) and not tiny


def memory_layout_changes_nothing(trial: Trial) -> None:
    point = trial.point
    if not any(array.size > 1 for array in point.arrays):
        raise Skipped("no input had two elements")
    trial.require_same(replace(point, arrays=list(map(_strided, point.arrays))), "the op on strided inputs")
    if any(array.ndim > 1 for array in point.arrays):
        reordered = point.moved_to([a.T.copy().T for a in point.arrays])
        trial.require_same(reordered, "the op on Fortran-ordered inputs")


def _strided(array: Array) -> Array:
    """The same values, stored backwards with NaN between them."""
    padded = np.full([2 * size for size in array.shape], np.nan, array.dtype)
    backwards: Any = (*[slice(None, None, -2)] * array.ndim, ...)
    view = padded[backwards]
    view[...] = array
    return view


# In this order, since the first failure is the one reported.
PROPERTIES: list[modes.Property] = [
    inputs_are_left_unchanged,
    calls_are_repeatable,
    results_are_numpys,
    shapes_are_inferred,
    gradients_fit_their_inputs,
    derivatives_match_finite_differences,
    variables_get_their_gradients,
    the_rule_agrees_with_the_body,
    kinks_have_subgradients,
    gradients_are_linear_in_the_upstream,
    expansion_agrees,
    broadcasting_changes_nothing,
    float32_is_close_to_float64,
    results_stay_finite,
    memory_layout_changes_nothing,
    modes.compiling_changes_nothing,
    modes.batching_changes_nothing,
    modes.forward_mode_is_the_transpose,
]
