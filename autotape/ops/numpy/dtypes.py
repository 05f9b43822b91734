"""Questions about dtypes, shapes and the namespace, and the exchange of arrays through DLPack."""

from typing import Any

import numpy as np

from autotape.core.convert import number_like, values
from autotape.core.tensor import Shape, Tensor, WeakTensor
from autotape.errors import AutotapeError
from autotape.ops.numpy.creation import asarray
from autotape.sizes.shapes import static_shape

__all__ = ["broadcast_shapes", "can_cast", "finfo", "from_dlpack", "iinfo", "isdtype", "result_type"]


def _dtype_of(x: Any) -> Any:
    return x.dtype if isinstance(x, Tensor | np.ndarray) else x


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The dtype to which these tensors, dtypes and Python numbers promote."""
    return np.result_type(
        *[number_like(x) if type(x) is WeakTensor else _dtype_of(x) for x in arrays_and_dtypes]
    )


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    """Whether the rule `casting` lets a tensor or a dtype become the dtype `to`."""
    return np.can_cast(_dtype_of(from_), to, casting)


def finfo(dtype: Any) -> "np.finfo[Any]":
    """The limits of a floating-point dtype, or of a tensor's."""
    return np.finfo(_dtype_of(dtype))


def iinfo(int_type: Any) -> "np.iinfo[Any]":
    """The limits of an integer dtype, or of a tensor's."""
    return np.iinfo(_dtype_of(int_type))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of this kind, such as "real floating", or of any in a tuple of kinds."""
    return np.isdtype(dtype, kind)


def broadcast_shapes(*args: Any) -> Shape:
    """The shape to which these shapes broadcast."""
    return np.broadcast_shapes(*map(static_shape, args))


class NamespaceInfo:
    """The inspection API of the array API standard. Dtypes and devices are NumPy's."""

    _numpy = np.__array_namespace_info__()

    def capabilities(self) -> dict[str, Any]:
        """Shapes that depend on data work eagerly and on a tape, but not when traced or batched."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> tuple[str, ...]:
        return ("cpu",)

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        return dict(self._numpy.default_dtypes(device=device))

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        return dict(self._numpy.dtypes(device=device, kind=kind))


class SharingError(AutotapeError, BufferError):
    """A tensor's memory cannot be handed to another library."""


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """Another library's array as a tensor. Like `asarray`, it shares memory where it can."""
    if isinstance(x, Tensor):
        return asarray(x, device=device, copy=copy)
    return asarray(np.from_dlpack(x, device=device, copy=copy))


def to_dlpack(tensor: Tensor, /, *, copy: bool | None = None, **options: Any) -> Any:
    # DLPack has a read-only flag, but consumers are free to ignore it, and PyTorch does.
    array = values(tensor, "Exporting it through DLPack", False)
    if copy is not None and not copy:
        raise SharingError(
            "a tensor is exported as a copy, since a write into its memory would corrupt gradients. "
            "Leave out copy=False, or take a read-only view with np.asarray."
        )
    return array.__dlpack__(copy=True, **options)
