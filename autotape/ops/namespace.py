"""Gathers the public functions of the files that load with the package, and lets NumPy dispatch to them."""

import typing as _typing

from autotape.ops.declare import publish as _publish
from autotape.ops.nn.softmax import *
from autotape.ops.numpy import conditioning as _conditioning  # noqa: F401 (registers linalg.cond)
from autotape.ops.numpy import scimath as _scimath  # noqa: F401 (registers np.emath)
from autotape.ops.numpy import series as _series  # noqa: F401 (registers np.polynomial)
from autotape.ops.numpy import ufunc_methods as _ufunc_methods  # noqa: F401 (attaches add.reduce and others)
from autotape.ops.numpy.applying import *
from autotape.ops.numpy.arranging import *
from autotape.ops.numpy.calculus import *
from autotape.ops.numpy.contractions import *
from autotape.ops.numpy.creation import *
from autotape.ops.numpy.cumulative import *
from autotape.ops.numpy.dtypes import *
from autotape.ops.numpy.einsum import *
from autotape.ops.numpy.elementary import *
from autotape.ops.numpy.elementwise import *
from autotape.ops.numpy.histograms import *
from autotape.ops.numpy.indexing import *
from autotape.ops.numpy.logic import *
from autotape.ops.numpy.matrices import *
from autotape.ops.numpy.nan_functions import *
from autotape.ops.numpy.padding import *
from autotape.ops.numpy.polynomials import *
from autotape.ops.numpy.products import *
from autotape.ops.numpy.ranges import *
from autotape.ops.numpy.reductions import *
from autotape.ops.numpy.searching import *
from autotape.ops.numpy.selecting import *
from autotape.ops.numpy.shapes import *
from autotape.ops.numpy.sorting import *
from autotape.ops.numpy.statistics import *
from autotape.ops.numpy.writing import *

if _typing.TYPE_CHECKING:
    # mypy would take a computed `__all__` for an empty one, and lose the names above. This stands for it.
    def __getattr__(name: str) -> list[str]: ...
else:
    __all__ = [name for name in dir() if not name.startswith("_")]
    _publish(globals()[name] for name in __all__ if name != "tensor")
