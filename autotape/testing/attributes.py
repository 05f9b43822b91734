"""Other values for attributes that have defaults, since a rule may be right for the default alone."""

import itertools
import typing
from collections.abc import Mapping

import numpy as np

from autotape.core.op import Attributes

_AXES = frozenset(["axis", "axes", "dim", "dims"])
_MOST_PAIRS = 12


def variants(defaults: Attributes, annotations: Mapping[str, object]) -> list[Attributes]:
    """Each attribute changed by itself, and then some pairs of them."""
    single = [
        {name: value}
        for name, default in defaults.items()
        for value in _other_values(name, default, annotations.get(name))
        if (type(value), value) != (type(default), default)
    ]
    pairs = [a | b for a, b in itertools.combinations(single, 2) if a.keys() != b.keys()]
    return single + [pairs[i] for i in sorted(np.random.default_rng(0).permutation(len(pairs))[:_MOST_PAIRS])]


def _other_values(name: str, default: object, annotation: object) -> list[object]:
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    if type(default) is bool:
        return [not default]
    if name.rstrip("_0123456789") in _AXES or name.endswith("_axis"):
        if type(default) is tuple:
            return [(0,), (-1,), (0, 1), default[::-1]]
        return [0, 1, -1, -2] if default is None or type(default) is int else []
    if type(default) is int:
        if default < 0:  # such as a label to ignore, which must be one that occurs
            return [0, 1, default - 1]
        # Zero and negative counts are often outside of what an op is meant for.
        return [*dict.fromkeys([default + 1, default + 2, *[default - 1, default // 2] * (default > 1)])]
    return []
