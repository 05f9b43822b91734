"""Says in plain words how a gradient flows through a tape, or where it stops."""

import itertools
from collections.abc import Sequence
from typing import Any

from autotape.core.op import Op
from autotape.core.primitives import ASTYPE
from autotape.core.tensor import Tensor
from autotape.core.tree import flatten, leaf_names
from autotape.core.variable import Variable
from autotape.diagnosis.gradient_paths import GradientPaths
from autotape.diagnosis.history import History
from autotape.ops.custom import custom_op
from autotape.ops.nn.activations import relu
from autotape.ops.numpy.elementwise import maximum, minimum
from autotape.ops.numpy.ufuncs import where_op
from autotape.tape.paths import find_gap
from autotape.tape.query import how_to_watch, source_title
from autotape.tape.record import CUT, FLAT, UNWATCHED, Cut, as_ids

_MOST_OPS, _MOST_CUTS = 12, 3
_FLAT_IN_PLACES = (relu, maximum, minimum, where_op)


def explain(history: History, target: Any, sources: Any) -> str:
    targets, (leaves, structure) = flatten(target)[0], flatten(sources)
    named = zip(leaf_names(structure, "sources"), leaves, strict=True)
    return "\n\n".join(_paragraph(history, targets, x, source_title(structure, name, x)) for name, x in named)


def _paragraph(history: History, targets: list[Any], source: Any, name: str) -> str:
    if not isinstance(source, Tensor):
        return (
            f"No gradient for {name}: it is a {type(source).__name__}, not a tensor. {how_to_watch(source)}"
        )
    ends = [y._id for y in targets if isinstance(y, Tensor)]
    paths = GradientPaths(history, source._id)
    path = paths.path(ends)
    if path is None or source._id not in history.tracked or find_gap(history.entries, [source._id], ends):
        return f"No gradient for {name}: {why_missing(history, targets, source)}"
    for entry in path:
        if entry.op and any(rule is None for rule, _ in entry.plan.steps):
            return (
                f"No gradient for {name}: its path crosses {entry.op.name!r}, which has no gradient for an "
                f"input. Register one with at.register_gradient({entry.op.name!r})."
            )
    ops = [entry.op for entry in path if entry.op]
    names = [op.name for op in ops]
    sentences = [f"The gradient flows to {name}. One path from it to the target is: {_listed(names)}."]
    if not path:
        sentences = [f"The gradient flows to {name}, which is the target itself."]
    if flat := list(dict.fromkeys(op.name for op in ops if op.is_(*_FLAT_IN_PLACES))):
        sentences.append(f"It is zero for the elements that {' or '.join(flat)} does not pass on.")
    if any(op.is_(custom_op) for op in ops):
        sentences.append("The tape cannot see what a custom gradient or recompute_grad lets through.")
    if maker := _maker(history, source._id):
        sentences.append(
            f"The source is not a tensor that you watched, but a result of {maker!r}. If its name was "
            "rebound, as in `x = x * 2`, this is the gradient for the new value. Keep the first under a name "
            "of its own."
        )
    sentences += [f"Another path {cause}" for cause, _ in _stops(paths, ends)]
    return " ".join(sentences)


def why_missing(history: History, targets: Sequence[Any], source: Tensor) -> str:
    """The cause and the remedy, to follow "no gradient for the source:"."""
    record, ends = history.record, [y._id for y in targets if isinstance(y, Tensor)]
    if source.dtype.kind not in "fc":
        kind = "boolean" if source.dtype.kind == "b" else "an integer"
        return (
            f"its dtype is {source.dtype}, which is {kind} and not floating point. Cast it to a float first, "
            "or write 1.0 in place of 1."
        )
    is_trainable = isinstance(source, Variable) and source.trainable and record.watches_variables
    if source._id not in history.tracked and not is_trainable:
        return _why_unwatched(history, source)
    if gap := find_gap(history.entries, [source._id], ends):
        first = next(entry for entry in history.entries if source._id in entry.input_ids)
        return gap[1] + (f" That use is in {first.op.name!r}." if gap[1] is UNWATCHED and first.op else "")
    paths, last = GradientPaths(history, source._id), max(ends, default=history.closed_at)
    exits = _exits(history, paths, last)
    if stops := _stops(paths, ends):
        others = [f"Another {cause}" for cause, _ in stops[1:]] + [f"Also, {exits}"] * bool(exits)
        return " ".join(["its path to the target", *stops[0], *others])
    if any(end in record.watched and GradientPaths(history, end).path([source._id]) for end in ends):
        return "it was computed from the target. The target comes first in the call, and then the source."
    if ends and not any(history.opened_at < end < history.closed_at for end in ends):
        return (
            f"the target was computed {'before' if last < history.opened_at else 'after'} the tape was open, "
            "and so not recorded. Compute it inside the `with` block, up to the last op."
        )
    if exits:
        return exits
    if len(ends) < len(targets):
        kind = next(type(y).__name__ for y in targets if not isinstance(y, Tensor))
        return f"the target is a {kind}, not a tensor. Compute it from the source, inside the `with` block."
    if maker := _maker(history, source._id):
        return (
            f"it is a result of {maker!r} that the target does not use, and not a tensor that you "
            "watched. Its name may have been rebound to a new tensor. Keep the "
            "watched tensor under a name of its own, and ask for the gradient of that."
        )
    if not any(source._id in entry.input_ids for entry in history.entries):
        return (
            "no op inside the `with` block used its values. Ops before the block are not "
            "recorded, so run the whole forward pass inside, on this very tensor and not a copy."
        )
    return "the ops that use it lead elsewhere, and not to the target. Check what the target is made of."


def _why_unwatched(history: History, source: Tensor) -> str:
    if source._id in history.record.strays:
        return "it was computed or written where the tape did not record. Ask for the gradient before that."
    if isinstance(source, Variable):
        cause = "watch_accessed_variables is off" if source.trainable else "the Variable is not trainable"
        return f"it was never watched, since {cause}. Call tape.watch on it before using it."
    if history.record.watched and history.opened_at < source._id:
        return (
            "it was never watched. It is newer than the tape, so its name may have been rebound to a new "
            "tensor. Change a Variable with assign or assign_sub, which keep it one, "
            "and call tape.watch on any other tensor after its last rebinding."
        )
    return (
        "it was never watched. Call tape.watch on it before using it, or make it an at.Variable. If it was "
        "one before a line like `w = w - step`, write w.assign_sub(step) there."
    )


def _maker(history: History, tensor_id: int) -> str | None:
    """The op that made a tensor which is tracked, but was not watched."""
    makers = (entry.op for entry in history.entries if tensor_id in as_ids(entry.output_ids))
    op = None if tensor_id in history.record.watched else next(makers, None)
    return op.name if op else None


def _listed(names: list[str]) -> str:
    runs = [(name, len(list(run))) for name, run in itertools.groupby(names)]
    shown = [name if count == 1 else f"{name} ({count} times)" for name, count in runs]
    half = _MOST_OPS // 2
    if len(shown) > _MOST_OPS + 1:
        shown[half:-half] = [f"({sum(count for _, count in runs[half:-half])} more ops)"]
    return " -> ".join(shown)


def _stops(paths: GradientPaths, targets: list[int]) -> list[tuple[str, str]]:
    return list(dict.fromkeys(itertools.starmap(_stop, paths.stops(targets))))[:_MOST_CUTS]


def _place(cut: Cut) -> str:
    return f" at {cut.line.quoted()}" if cut.line else ""


def _stop(op: Op, cut: Cut) -> tuple[str, str]:
    """The end of a sentence on a path, and a remedy."""
    name, place = op.name, _place(cut)
    if cut.how == "paused":
        return f"crosses {name!r}{place}, which ran under stop_recording.", "Move it out of that block."
    if cut.how is CUT:
        return f"crosses stop_gradient{place}.", "Remove that if the gradient should flow."
    if cut.how is FLAT:
        return (
            f"crosses {name!r}{place}, which has zero slope.",
            "Use a smooth function, or pass the gradient straight through from its result y to its input x "
            "with `x + at.stop_gradient(y - x)`.",
        )
    if cut.how == "inside":
        return f"ends inside the compiled code{place}, at {name!r}.", "Run it uncompiled to learn the line."
    if op.is_(ASTYPE):
        return f"crosses a cast to integers ('astype' to {cut.detail}){place}.", "Keep it floating point."
    kind = "booleans" if cut.detail.kind == "b" else "integers"
    return (
        f"crosses {name!r}{place}, whose results are {kind} and have no gradient.",
        "If one should flow, use a smooth function, such as softmax or sigmoid.",
    )


def _exits(history: History, paths: GradientPaths, before: float) -> str:
    """The tape cannot know what became of such values, so it names them as possible causes."""
    cuts = [cut for i, cut in history.record.cuts.items() if i < before and cut.how.startswith(".")]
    places = list(dict.fromkeys(cut.how + _place(cut) for cut in cuts if cut.detail in paths.reached))
    return (
        f"a value computed from it left the tape through {' and '.join(places[:_MOST_CUTS])}. If the target "
        "was made from that, it is a constant to the tape. Keep it a tensor: NumPy's functions take tensors."
    ) * bool(places)
