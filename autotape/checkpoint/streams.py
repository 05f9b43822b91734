"""The state of NumPy's and Python's random generators, as the bytes of its JSON."""

import copy
import json
import random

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


def fits(stream: Stream, array: Array) -> bool:
    try:
        assign(stream if isinstance(stream, random.SystemRandom) else copy.deepcopy(stream), array)
    except (ValueError, TypeError, LookupError, OverflowError):
        return False
    return True
