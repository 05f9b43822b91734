"""The state of NumPy's and Python's random generators, as the bytes of its JSON."""

import copy
import gc
import json
import random
import threading
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, GeneratorType, ModuleType

import numpy as np

from autotape.core.tensor import Array

Stream = np.random.Generator | np.random.BitGenerator | np.random.RandomState | random.Random


def encode(stream: Stream) -> Array:
    state: object
    if isinstance(stream, random.Random):
        state = None if isinstance(stream, random.SystemRandom) else stream.getstate()
    elif isinstance(stream, np.random.RandomState):
        state = stream.get_state(legacy=False)
    else:
        state = (stream.bit_generator if isinstance(stream, np.random.Generator) else stream).state
    return np.frombuffer(json.dumps(state, default=np.ndarray.tolist).encode(), np.uint8)


def assign(stream: Stream, array: Array) -> None:
    state = json.loads(array.tobytes())
    if isinstance(stream, random.Random):
        if not isinstance(stream, random.SystemRandom):
            stream.setstate((state[0], tuple(state[1]), state[2]))
    elif isinstance(stream, np.random.RandomState):
        stream.set_state(state)
    else:
        (stream.bit_generator if isinstance(stream, np.random.Generator) else stream).state = state


def within_reach(source: object) -> set[int]:
    """The IDs of the streams that the code of `source` can draw from. Their draws cannot be watched."""
    seen: dict[int, object] = {}
    stack = [source]
    while stack:
        if id(node := stack.pop()) not in seen:
            seen[id(node)] = node
            stack += [part for part in _referents(node) if gc.is_tracked(part) or isinstance(part, Stream)]
    return {key for key, node in seen.items() if isinstance(node, Stream)}


def _referents(node: object) -> list[object]:
    if isinstance(node, GeneratorType) and (frame := node.gi_frame):
        used = [frame.f_globals.get(name) for name in _names(frame.f_code)]
        return [*frame.f_locals.values(), node.gi_yieldfrom, *used, *_gc_referents(node)]
    if isinstance(node, FunctionType):
        used = [node.__globals__.get(name) for name in _names(node.__code__)]
        return [node.__closure__, node.__defaults__, node.__kwdefaults__, *used]
    # These lead to the whole process.
    return [] if isinstance(node, type | ModuleType | FrameType | threading.Thread) else _gc_referents(node)


def _gc_referents(node: object) -> list[object]:
    return [part for part in gc.get_referents(node) if type(part) is not dict or "__builtins__" not in part]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names(constant) if isinstance(constant, CodeType) else ()


def fits(stream: Stream, array: Array) -> bool:
    try:
        assign(stream if isinstance(stream, random.SystemRandom) else copy.deepcopy(stream), array)
    except (ValueError, TypeError, LookupError, OverflowError):
        return False
    return True
