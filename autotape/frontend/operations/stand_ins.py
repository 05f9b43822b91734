"""What the stand-ins for arrays have in common, whose length is known only when the program runs."""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from autotape.core.tensor import Tensor
from autotape.introspection.libraries import words

REDUCTIONS = {getattr(np, name): name for name in words("sum prod mean var std max min any all")}
REDUCTIONS |= {np.amax: "max", np.amin: "min"}
ELEMENTWISE = (np.clip, np.where, np.round, np.real, np.imag, np.copy, np.nan_to_num, np.asarray, np.array)


class ArrayStandIn(NDArrayOperatorsMixin):
    ndim: int
    dtype: np.dtype[Any]

    @property
    def count(self) -> Tensor | int:
        """Its length."""
        raise NotImplementedError

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError


def neutral_for(name: str, dtype: np.dtype[Any]) -> Any:
    """The element that leaves a reduction as it is."""
    if name not in ("max", "min"):
        return dtype.type(name in ("prod", "all"))
    limits = {"f": (-np.inf, np.inf), "b": (False, True)}.get(dtype.kind)
    return dtype.type((limits or (np.iinfo(dtype).min, np.iinfo(dtype).max))[name == "min"])
