"""Says in plain words how a gradient flows through a tape, or where it stops."""

import dis
import itertools
import traceback
from collections.abc import Iterable, Sequence
from typing import Any

from autotape.core.graph import Graph
from autotape.core.history import History
from autotape.core.paths import find_gap, reached_from
from autotape.core.prune import prune
from autotape.core.record import CUT, FLAT, UNWATCHED, Cut, Entry, as_ids
from autotape.core.registry import ZERO_SLOPE
from autotape.core.tensor import Tensor
from autotape.core.tree import flatten, leaf_names
from autotape.core.variable import Variable
from autotape.errors import Line, user_frame

_MOST_OPS, _MOST_CUTS, _MOST_FRAMES = 12, 3, 3
_FLAT_IN_PLACES = ("relu", "maximum", "minimum", "clip", "where")


def explain(history: History, target: Any, sources: Any) -> str:
    targets, (leaves, structure) = flatten(target)[0], flatten(sources)
    paragraphs = []
    for name, source in zip(leaf_names(structure, "sources"), leaves, strict=True):
        name = name if structure.num_nodes > 1 else "the source"
        name += "" if getattr(source, "name", None) is None else f" ({source.name})"
        paragraphs.append(_about(history, targets, source, name))
    return "\n\n".join(paragraphs)


def _about(history: History, targets: list[Any], source: Any, name: str) -> str:
    if not isinstance(source, Tensor):
        remedy = (
            "Pass its .trainable_variables."
            if hasattr(source, "trainable_variables")
            else "Make it one with at.tensor or at.Variable, watch it, and compute with that."
        )
        return f"No gradient for {name}: it is a {type(source).__name__}, not a tensor. {remedy}"
    ends = [y._id for y in targets if isinstance(y, Tensor)]
    if source._id in history.tracked and find_gap(history.entries, [source._id], ends):
        return f"No gradient for {name}: {why_missing(history, targets, source)}"
    path = _path(history, source._id, ends) if source._id in history.tracked else None
    if path is None:
        return f"No gradient for {name}: {why_missing(history, targets, source)}"
    for entry in path:
        if entry.op and any(rule is None for rule, _ in entry.plan.steps):
            return (
                f"No gradient for {name}: its path crosses {entry.op.name!r}, which has no gradient for an "
                f"input. Register one with at.register_gradient({entry.op.name!r})."
            )
    names = [entry.op.name for entry in path if entry.op]
    sentences = [f"The gradient flows to {name}. One path from it to the target is: {_listed(names)}."]
    if not path:
        sentences = [f"The gradient flows to {name}, which is the target itself."]
    if flat := [name for name in _FLAT_IN_PLACES if name in names]:
        sentences.append(f"It is zero for the elements that {' or '.join(flat)} does not pass on.")
    if maker := _maker(history, source._id):
        sentences.append(
            f"The source is not a tensor that you watched, but a result of {maker!r}. If its name was "
            "rebound, as in `x = x * 2`, this is the gradient for the new value. Keep the first under a name "
            "of its own."
        )
    sentences += [f"Another path {stop}" for stop in _stops(history, source._id, ends)]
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
    reached = reached_from(history.entries, [source._id])
    last = max(ends, default=history.closed_at)
    exits = [cut for i, cut in record.cuts.items() if i < last and _is_exit(cut) and cut.detail in reached]
    if stops := _stops(history, source._id, ends):
        return " ".join([f"its path to the target {stops[0]}", *[f"Another {stop}" for stop in stops[1:]]])
    if ends and not any(history.opened_at < end < history.closed_at for end in ends):
        return (
            f"the target was computed {'before' if last < history.opened_at else 'after'} the tape was open, "
            "and so not recorded. Compute it inside the `with` block, up to the last op."
        )
    if exits:
        return (
            f"a value computed from it left the tape through {exits[-1].how} at {exits[-1].line.quoted()}, "
            "and what is made from that is a constant. Keep it a tensor: NumPy's functions take tensors."
        )
    if len(ends) < len(targets):
        kind = next(type(y).__name__ for y in targets if not isinstance(y, Tensor))
        return f"the target is a {kind}, not a tensor. Compute it from the source, inside the `with` block."
    if maker := _maker(history, source._id):
        return (
            f"it is a result of {maker!r} that the target does not use, and not a tensor that you "
            f"watched.{_rebinding(source) or ' Its name may have been rebound to a new tensor.'} Keep the "
            "watched tensor under a name of its own, and ask for the gradient of that."
        )
    if not any(source._id in entry.input_ids for entry in history.entries):
        return (
            "no op inside the `with` block used it. Ops before the block "
            "are not recorded, so run the whole forward pass inside, on this very tensor and not a copy."
        )
    return "the ops that use it lead elsewhere, and not to the target. Check what the target is made of."


def _why_unwatched(history: History, source: Tensor) -> str:
    if source._id in history.record.strays:
        return "it was computed or written where the tape did not record. Ask for the gradient before that."
    if isinstance(source, Variable):
        cause = "watch_accessed_variables is off" if source.trainable else "the Variable is not trainable"
        return f"it was never watched, since {cause}. Call tape.watch on it before using it."
    rebound = _rebinding(source)
    if not rebound and history.record.watched and history.opened_at < source._id:
        rebound = " It is newer than the tape, so its name may have been rebound to a new tensor."
    if rebound:
        return (
            f"it was never watched.{rebound} Change a Variable with assign or assign_sub, which keep it one, "
            "and call tape.watch on any other tensor after its last rebinding."
        )
    return "it was never watched. Call tape.watch on it before using it, or make it an at.Variable."


def _rebinding(source: Tensor) -> str:
    """A sentence on the line of a caller that binds the source's name a second time, if there is one."""
    frames = [frame for frame, _ in itertools.islice(traceback.walk_stack(user_frame()), _MOST_FRAMES)]
    for frame, name in [(f, name) for f in frames for name, value in f.f_locals.items() if value is source]:
        numbers = [
            step.positions.lineno
            for step in dis.get_instructions(frame.f_code)
            if step.opname.startswith("STORE_")
            and step.opname != "STORE_ATTR"
            and step.positions
            and name
            in (step.argval[: step.opname.count("STORE")] if type(step.argval) is tuple else [step.argval])
        ]
        is_argument = name in frame.f_code.co_varnames[: frame.f_code.co_argcount]
        if again := list(filter(None, numbers[not is_argument :])):
            number = max([n for n in again if n <= frame.f_lineno] or again[:1])
            line = Line(frame.f_code.co_filename, number)
            return f" The name `{name}` is rebound to a new tensor at {line.quoted()}."
    return ""


def _maker(history: History, tensor_id: int) -> str | None:
    """The op that made a tensor which is tracked, but was not watched."""
    makers = (entry.op for entry in history.entries if tensor_id in as_ids(entry.output_ids))
    op = None if tensor_id in history.record.watched else next(makers, None)
    return op.name if op else None


def _path(history: History, source: int, targets: Iterable[int]) -> list[Entry] | None:
    """The shortest chain of entries that carries a gradient."""
    steps: dict[int, tuple[int, Any, int]] = {source: (0, None, source)}
    for entry in history.entries:
        if type(entry.plan) is not str and (known := [i for i in entry.input_ids if i in steps]):
            nearest = min(known, key=lambda i: steps[i][0])
            outputs = history.tracked.intersection(as_ids(entry.output_ids))
            steps.update(dict.fromkeys(outputs, (steps[nearest][0] + 1, entry, nearest)))
    place, path = next((target for target in targets if target in steps), None), []
    if place is None:
        return None
    while place != source:
        _, entry, place = steps[place]
        path.append(entry)
    return path[::-1]


def _listed(names: list[str]) -> str:
    runs = [(name, len(list(run))) for name, run in itertools.groupby(names)]
    shown = [name if count == 1 else f"{name} ({count} times)" for name, count in runs]
    half = _MOST_OPS // 2
    if len(shown) > _MOST_OPS + 1:
        shown[half:-half] = [f"({sum(count for _, count in runs[half:-half])} more ops)"]
    return " -> ".join(shown)


def _stops(history: History, source: int, targets: Iterable[int]) -> list[str]:
    """The cuts between the source and the targets, each as the end of a sentence and a remedy."""
    reached, leading, found = reached_from(history.entries, [source]), set(targets), []
    for entry in reversed(history.entries):
        if outputs := leading.intersection(as_ids(entry.output_ids)):
            leading.update(entry.input_ids)
            first = as_ids(entry.output_ids)[0]
            cut = next(
                filter(None, map(history.record.cuts.get, [first] if type(entry.plan) is str else outputs)),
                None,
            )
            if cut and entry.op and not reached.isdisjoint(entry.input_ids):
                found.append((cut.how == "integer" and cut.detail.kind == "b", _stop(entry.op.name, cut)))
    # Comparisons come last, since they are seldom the surprise.
    found.reverse()
    texts = [text for _, text in sorted(found, key=lambda pair: pair[0]) if text]
    return list(dict.fromkeys(texts))[:_MOST_CUTS]


def _is_exit(cut: Cut) -> bool:
    return cut.how.startswith(".")


def _stop(name: str, cut: Cut) -> str:
    place = cut.line.quoted()
    if cut.how == "paused":
        return (
            f"crosses {name!r} at {place}, which ran under stop_recording. Move it out of that block if the "
            "gradient should flow."
        )
    if cut.how is CUT:
        return f"crosses stop_gradient at {place}. Remove that if the gradient should flow."
    if cut.how is FLAT:
        return (
            f"crosses {name!r} at {place}, which has zero slope, so that the gradient is zero. Use a smooth "
            f"function, or pass the gradient straight through with `x + at.stop_gradient({name}(x) - x)`."
        )
    if cut.how == "integer" and name == "astype":
        return f"crosses a cast to integers ('astype' to {cut.detail}) at {place}. Keep it floating point."
    if cut.how == "integer":
        kind = "booleans" if cut.detail.kind == "b" else "integers"
        return (
            f"crosses {name!r} at {place}, whose results are {kind} and have no gradient. If one should "
            "flow, use a smooth function, such as softmax or sigmoid."
        )
    graphs, position = cut.detail
    inner = [prune(g, [i == position for i in range(len(g.outputs))]) for g in graphs]
    names = sorted({name for graph in inner for name in _cutting_ops(graph)})
    return (
        ""
        if not names
        else (
            f"ends inside the compiled code at {place}, where it meets {' or '.join(map(repr, names))}. "
            "Run that code without at.function to learn the line."
        )
    )


def _cutting_ops(graph: Graph) -> Iterable[str]:
    for node in graph.nodes:
        is_float = [any(x.dtype.kind in "fc" for x in some) for some in (node.inputs, node.outputs)]
        if is_float[0] and (node.op.gradient is ZERO_SLOPE or not is_float[1]):
            yield node.op.name
        for inner in node.inner():
            yield from _cutting_ops(inner) if isinstance(inner, Graph) else ()
