"""NumPy's arrays in rewritten code. A tensor takes one over when it is written with something traced.

Hooks then put that tensor wherever the array, or a view of it, is used.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from autotape.core.sharing import memory_owner
from autotape.core.tensor import Array, Tensor, wrap
from autotape.frontend.state.kinds import is_numeric_array, refuse
from autotape.frontend.state.session import Session
from autotape.ops.numpy.indexing import picked


def outside_root(session: Session, array: Array) -> Array | None:
    """The outside array that this one is, or was cut from."""
    if session.reads is None:
        return None
    if id(array) in session.reads.objects:
        return array
    if id(array) not in session.views and array.base is not None:  # a library may have cut it
        low, high = byte_bounds(array)
        for root in session.reads.by_owner.get(id(memory_owner(array)), ()):
            if byte_bounds(root)[0] <= low and high <= byte_bounds(root)[1]:
                return root
    return session.views[id(array)][1] if id(array) in session.views else None


def note_cut(session: Session, result: Any, array: Array) -> bool:
    """Whether `result` is a view of the outside `array`, and so tells nothing of its values."""
    root = outside_root(session, array)
    if (
        root is None
        or type(result) is not np.ndarray
        or memory_owner(result) is not memory_owner(array)
        or result.dtype != root.dtype
    ):
        return False
    if result is not root:
        session.views[id(result)] = result, root
    return True


def resolved(session: Session, value: Any) -> Any:
    """The tensor that has taken an array over, or else the value itself."""
    if type(value) is not np.ndarray or not (session.buffers or session.written):
        return value
    if (root := outside_root(session, value)) is not None:
        tensor = session.reads.lent.get(id(root))  # type: ignore[union-attr]
        return _view(value, root, tensor) if tensor is not None and id(tensor) in session.written else value
    if found := session.buffers.get(id(memory_owner(value))):
        return _view(value, *found)
    return value


def for_ops(session: Session, array: Array, by_choice: bool = True) -> Any:
    """The array as library code should get it. `by_choice` says that this code takes tensors as well."""
    if (value := resolved(session, array)) is not array:
        return value
    reads, root = session.reads, outside_root(session, array)
    if reads is None or root is None:
        return array
    if reads.is_input(root, by_choice) and (root is array or _steps(array, root)):
        return _view(array, root, _lent(session, root))
    reads.compare(root)
    return array


def _lent(session: Session, root: Array) -> Tensor:
    assert session.reads
    tensor = session.reads.array_input(root)
    session.borrow(tensor, session.reads.objects[id(root)].source, root)
    return tensor


def for_writing(session: Session, array: Array, with_tensor: bool) -> Any:
    """What to write into in the array's place."""
    if (value := resolved(session, array)) is not array or session.hooks is None:
        return value
    if not array.flags.writeable:
        return array  # which NumPy refuses
    root, owner = outside_root(session, array), memory_owner(array)
    if root is None and session.reads and id(owner) in session.reads.by_owner:
        refuse("writes into a view of an outside array that it got in an unknown way")
    if root is None and not with_tensor and not session.is_older(owner):
        if id(owner) in session.frozen or id(owner) in session.partners:
            refuse("changes an array that traced code has had to copy")
        return array
    if not is_numeric_array(array) or array.dtype not in (owner.dtype, owner.real.dtype):
        refuse(f"writes into an array of {array.dtype}")
    session.reruns = True
    return (
        _view(array, root, _lent(session, root))
        if root is not None
        else _view(array, owner, taken_over(session, owner))
    )


def taken_over(session: Session, array: Array) -> Tensor:
    """The tensor for all of the array's memory."""
    if (root := outside_root(session, array)) is not None:
        return _lent(session, root)
    owner = memory_owner(array)
    if id(owner) not in session.buffers:
        tensor = wrap(owner.copy("K"))
        session.buffers[id(owner)], session.ages[id(tensor)] = (owner, tensor), (tensor, session.age(owner))
        if id(owner) in session.frozen:
            session.frozen[id(tensor)] = tensor
    return session.buffers[id(owner)][1]


def _view(array: Array, root: Array, tensor: Tensor) -> Tensor:
    """The view of `tensor` that `array` is of `root`."""
    if array is root:
        return tensor
    step = _steps(array, root)
    if step is None:
        refuse("uses a view that cannot be followed, of an array that it writes traced values into")
    return step(tensor)


def _steps(array: Array, root: Array) -> Callable[[Tensor], Tensor] | None:
    if array.size and root.dtype.kind == "c" and array.dtype == root.real.dtype:
        return _steps_into_part(array, root)
    if array.dtype != root.dtype or not array.size:
        return (lambda tensor: wrap(array.copy())) if not array.size else None
    offset = array.__array_interface__["data"][0] - root.__array_interface__["data"][0]
    if sliced := _as_slices(array, root, offset):
        index, order = sliced
        return lambda tensor: tensor[(*index, ...)].transpose(order).reshape(array.shape)
    if not root.flags.c_contiguous or byte_bounds(array)[1] > byte_bounds(root)[1] or offset < 0:
        return None
    start = offset // root.itemsize
    if array.flags.c_contiguous:
        return lambda tensor: tensor.reshape(-1)[start : start + array.size].reshape(array.shape)
    places = start + np.tensordot(np.array(array.strides) // root.itemsize, np.indices(array.shape), 1)
    return lambda tensor: picked(tensor.reshape(-1), wrap(places))


def _steps_into_part(array: Array, root: Array) -> Callable[[Tensor], Tensor] | None:
    """For a view of the real or the imaginary parts."""
    is_imaginary = (array.ctypes.data - root.ctypes.data) % root.itemsize != 0
    part = np.imag if is_imaginary else np.real
    if step := _steps(array, part(root)):
        return lambda tensor: step(part(tensor))
    if root.flags.c_contiguous and (flat_step := _steps(array, part(root.reshape(-1)))):
        return lambda tensor: flat_step(part(tensor.reshape(-1)))
    return None


def _as_slices(array: Array, root: Array, offset: int) -> tuple[list[Any], list[int]] | None:
    """An index into the root, and the order of the axes that are left."""
    axes = sorted(
        (axis for axis, size in enumerate(root.shape) if size > 1), key=lambda axis: -root.strides[axis]
    )
    index: list[Any] = [0] * root.ndim
    for axis in axes:
        if root.strides[axis] <= 0:
            return None
        index[axis], offset = divmod(offset, root.strides[axis])
    if offset or not all(0 <= start < size for start, size in zip(index, root.shape, strict=True)):
        return None
    taken: list[int] = []
    for size, stride in zip(array.shape, array.strides, strict=True):
        if size == 1:
            continue
        found = next((axis for axis in axes if stride and stride % root.strides[axis] == 0), None)
        if found is None or found in taken:
            return None
        start, step = index[found], stride // root.strides[found]
        if not 0 <= start + step * (size - 1) < root.shape[found]:
            return None
        index[found] = slice(start, stop if (stop := start + step * size) >= 0 else None, step)
        taken.append(found)
    return index, [sorted(taken).index(axis) for axis in taken]
