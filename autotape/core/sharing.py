"""Arrays whose owner may still write into them. Whoever keeps a tensor over such memory takes a copy."""

import weakref

import numpy as np

from autotape.core.tensor import Array

# The arrays that own such memory, by their id().
SHARED: dict[int, weakref.ref[Array]] = {}


def memory_owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def shared_view(array: Array) -> Array:
    """A view, which `copy` ops never pass on as it is."""
    key = id(owner := memory_owner(array))
    if key not in SHARED:
        SHARED[key] = weakref.ref(owner, lambda _: SHARED.pop(key, None))
    return array.view()


def is_shared(data: object) -> bool:
    return type(data) is np.ndarray and data.base is not None and id(memory_owner(data)) in SHARED


def private(data: Array) -> Array:
    return data.copy("K") if is_shared(data) else data
