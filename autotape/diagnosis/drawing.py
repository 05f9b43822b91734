"""Turns ops and their inputs into a Graphviz picture."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from autotape.diagnosis.report import counted
from autotape.errors import ArgumentError, MissingExtraError

_MOST_INPUTS, _LONGEST_LINE = 12, 60
_STYLES = {
    "op": {"fillcolor": "white"},
    "source": {"fillcolor": "#cfe3fa", "color": "#1f5fa8", "penwidth": "2", "style": "filled"},
    "input": {"fillcolor": "#eeeeee", "style": "filled"},
    "idle": {"fillcolor": "white", "color": "#999999", "fontcolor": "#666666"},
    "cut": {"fillcolor": "#fde3e0", "color": "#b3261e", "style": "filled,rounded,dashed"},
    "more": {"shape": "note", "fillcolor": "#fff6d6", "style": "filled"},
}


class Box(NamedTuple):
    """An op, or with no `inputs`, where a value comes from."""

    lines: Sequence[str]
    style: str
    inputs: Sequence[tuple[Hashable, str]] = ()  # the key of a box, and the label of the edge from it
    group: str | None = None


def drawn(ops: dict[Hashable, Box], leaves: dict[Hashable, Box], most_ops: int) -> Any:
    """The ops are in order. A leaf is drawn only if an op that is shown uses it."""
    try:
        import graphviz
    except ImportError as error:
        raise MissingExtraError(
            "pictures need the extra `graphviz`, as in pip install 'autotape[graphviz]', and Graphviz itself."
        ) from error
    if not isinstance(most_ops, int) or most_ops < 2:
        raise ArgumentError(f"most_ops must be an integer of 2 or more, but is {most_ops!r}")
    ops = _abridged(ops, most_ops)
    used = {key: leaves[key] for box in ops.values() for key, _ in box.inputs if key in leaves}
    boxes = used | ops
    names = {key: f"n{number}" for number, key in enumerate(boxes)}
    font = {"fontname": "Helvetica", "fontsize": "11"}
    shape = {"shape": "box", "style": "filled,rounded", "height": "0.28", "margin": "0.08,0.04"}
    picture = graphviz.Digraph(
        graph_attr={**font, "ranksep": "0.22", "nodesep": "0.2", "newrank": "true"},
        node_attr={**font, **shape},
        edge_attr={**font, "fontsize": "9", "color": "#777777", "fontcolor": "#444444", "arrowsize": "0.6"},
    )
    groups: dict[str | None, Any] = {None: picture}
    for key, box in boxes.items():
        if box.group not in groups:
            frame = {"style": "filled,rounded", "color": "#3c8a4e", "fillcolor": "#eaf6ec", "labeljust": "l"}
            label = graphviz.nohtml(_label([str(box.group)]))
            groups[box.group] = graphviz.Digraph(
                f"cluster{len(groups)}", graph_attr={**frame, "label": label}
            )
        groups[box.group].node(names[key], graphviz.nohtml(_label(box.lines)), **_STYLES[box.style])
    for group in list(groups.values())[1:]:
        picture.subgraph(group)
    for key, box in boxes.items():
        for origin, label in dict.fromkeys(box.inputs):
            picture.edge(names[origin], names[key], f" {label}")
    return picture


def _label(lines: Sequence[str]) -> str:
    """Graphviz reads backslashes and entities in labels, and SVG has no control characters."""
    plain = ["".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines]
    pieces = [line[i : i + _LONGEST_LINE] for line in plain for i in range(0, len(line), _LONGEST_LINE)]
    return "\\n".join(piece.replace("\\", "\\\\").replace("&", "&amp;") for piece in pieces)


def _abridged(ops: dict[Hashable, Box], most: int) -> dict[Hashable, Box]:
    hidden = dict(itertools.islice(ops.items(), most // 2, max(len(ops) - (most - most // 2), 0)))
    shown: dict[Hashable, Box] = {}
    for key, box in ops.items():
        if key not in hidden:
            inputs = list(dict.fromkeys(("more" if k in hidden else k, label) for k, label in box.inputs))
            extra = [f"and {len(inputs) - _MOST_INPUTS} more inputs"] * (len(inputs) > _MOST_INPUTS)
            shown[key] = box._replace(lines=[*box.lines, *extra], inputs=inputs[:_MOST_INPUTS])
        elif "more" not in shown:
            feeding = [edge for op in hidden.values() for edge in op.inputs if edge[0] in shown]
            lines = [f"{len(hidden):,} more ops", counted(op.lines[0] for op in hidden.values())]
            shown["more"] = Box(lines, "more", list(dict.fromkeys(feeding))[-_MOST_INPUTS:])
    return shown
