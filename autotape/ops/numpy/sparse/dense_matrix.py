"""What SciPy's older sparse classes give in place of a dense array."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from autotape.core.tensor import Tensor
from autotape.core.tree import Record
from autotape.errors import UnsupportedError


@dataclass(eq=False)
class DenseMatrix(Record, np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for an `np.matrix`, whose `*` and indexing differ from a tensor's. It can only be converted."""

    A: Tensor

    @property
    def A1(self) -> Tensor:
        return self.A.ravel()

    @property
    def T(self) -> DenseMatrix:
        return DenseMatrix(self.A.T)

    def ravel(self) -> DenseMatrix:
        return DenseMatrix(self.A.reshape(1, -1))

    flatten = ravel

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise UnsupportedError(
            "this is an np.matrix in SciPy, which no tensor is. Take .A or .A1 of it, or use csr_array and "
            "the other array classes."
        )

    __array__ = __array_ufunc__ = __getitem__ = _refuse
