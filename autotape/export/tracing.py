"""Traces the function with symbols for its dynamic axes, and refuses what a model could not do."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from autotape.core.tensor import Array, Tensor
from autotape.core.variable import Position, Stateful
from autotape.errors import UnsupportedError, user_line
from autotape.export.arguments import Arguments, dotted_names
from autotape.frontend.effects.draws import Unrepeatable
from autotape.frontend.state.outside_calls import OutsideCalls
from autotape.frontend.state.reads import Memory
from autotape.graph.ir import Graph
from autotape.introspection.libraries import title_of
from autotape.sizes.symbolic import symbol
from autotape.transforms.compiled import Compiled
from autotape.transforms.retracing import MakesState, traced


class Traced(NamedTuple):
    graph: Graph  # it takes the weights, the arguments, and the further arrays
    weights: list[tuple[str, Array]]
    further: list[tuple[str, Array]]
    outputs: list[tuple[str, Array | None]]  # with the value of each that is no output of the graph


class _NoCalls(OutsideCalls):
    """Stops a draw, or any other call with effects, before it is made."""

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unrepeatable(
            f"it calls {getattr(function, '__name__', function)} at {user_line().quoted()}, whose result may "
            "differ from call to call. Call that outside, and pass the result as an argument."
        )


def trace(f: Callable[..., Any], arguments: Arguments) -> Traced:
    """Under the assumptions that give the symbols their values."""
    sizes = list(map(symbol, range(len(arguments.sizes))))
    shapes = [x.shape(sizes) for x in arguments.inputs] if sizes else ()
    call, memory = arguments.call._replace(shapes=shapes), Memory()
    try:
        compiled, owners = traced(f, call, memory, _NoCalls())
        if memory.needed & arguments.paths:  # this time it fails, and says where
            call = arguments.as_tensors()._replace(shapes=shapes)
            compiled, owners = traced(f, call, Memory(), _NoCalls())
    except Unrepeatable as error:
        refuse(f, str(error))
    except MakesState:
        refuse(f, _MAKES_STATE)
    names = _variable_names([f, getattr(f, "__self__", None), *call.leaves, *owners])
    _refuse_effects(f, compiled, names)
    found = compiled.check(call.args, call.kwargs, _NoCalls())
    if not isinstance(found, tuple):
        refuse(f, "it reads something that changes from call to call. Pass that as an argument.")
    staged, graph = compiled._staged, compiled.graph
    weights = [("captured", x._data) for x in staged.captured]
    weights += [(names.get(v._id) or v.name or "weight", v._data) for v in staged.read]
    values = graph.inputs[len(graph.inputs) - len(found[0]) :]
    further = [
        (compiled._input_names.get(value, "captured"), x._data if isinstance(x, Tensor) else np.asarray(x))
        for value, x in zip(values, found[0], strict=True)
    ]
    return Traced(graph, weights, further, _outputs(f, compiled))


def refuse(f: Callable[..., Any], reason: str) -> NoReturn:
    raise UnsupportedError(f"{title_of(f)} cannot be exported: {reason}") from None


_MAKES_STATE = (
    "it makes a Variable, a layer or a generator. Make those outside. If it builds them in its first call, "
    "call it once before."
)


def _variable_names(candidates: Sequence[object]) -> dict[int, str]:
    """By the outermost module that has each."""
    modules = {id(x): x for x in candidates if isinstance(x, Stateful)}
    names: dict[int, str] = {}
    for named in sorted((x._named_variables() for x in modules.values()), key=len, reverse=True):
        for name, variable in named.items():
            names.setdefault(variable._id, name)
    return names


def _refuse_effects(f: Callable[..., Any], compiled: Compiled, names: dict[int, str]) -> None:
    written, ending = compiled._staged.written, compiled.ending
    if compiled.makes_calls or any(isinstance(v, Position) for v in written):
        refuse(
            f,
            "it draws random numbers. For dropout, call .eval() on the model. Pass any other noise as an "
            "argument.",
        )
    if compiled.makes_state:
        refuse(f, _MAKES_STATE)
    if written:
        refuse(
            f,
            f"it assigns the Variable {names.get(written[0]._id) or written[0].name or '(unnamed)'}, and a "
            "model has no state. For batch norm, call .eval() on the model. Take any other state as an "
            "argument, and return its new value.",
        )
    if ending.structure is None:
        refuse(
            f,
            "its result must be an array, or a tuple, list, dict or dataclass of arrays that it has made. "
            "To return a size, use at.asarray of it.",
        )
    if compiled.has_effects:
        refuse(
            f,
            "it prints, or changes an argument, an attribute, a container or a global, which a model cannot "
            "do. Remove that, or return the value. To write into an argument, copy it first.",
        )


def _outputs(f: Callable[..., Any], compiled: Compiled) -> list[tuple[str, Array | None]]:
    structure, fixed = compiled.ending.structure, dict(compiled.ending.fixed)
    assert structure is not None
    names = dotted_names(structure, "output")
    if structure.type is dict:
        names = [name.removeprefix("output.") for name in names]
    for leaf in fixed.values():
        if not isinstance(leaf, int | float):
            refuse(f, f"it returns {leaf!r}, which is no array. Leave that out of the result.")
    if not names:
        refuse(f, "it returns no array.")
    return [(name, np.array(fixed[i]) if i in fixed else None) for i, name in enumerate(names)]
