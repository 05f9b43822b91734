"""Gathers the public functions of the files that load with the package."""

from autotape.ops import (
    creation,
    elementwise,
    indexing,
    logic,
    products,
    reductions,
    shapes,
    softmax,
    sorting,
    user,
)
from autotape.ops.creation import *
from autotape.ops.elementwise import *
from autotape.ops.indexing import *
from autotape.ops.logic import *
from autotape.ops.products import *
from autotape.ops.reductions import *
from autotape.ops.shapes import *
from autotape.ops.softmax import *
from autotape.ops.sorting import *
from autotape.ops.user import *

__all__: list[str] = []
__all__ += creation.__all__
__all__ += elementwise.__all__
__all__ += indexing.__all__
__all__ += logic.__all__
__all__ += products.__all__
__all__ += reductions.__all__
__all__ += shapes.__all__
__all__ += softmax.__all__
__all__ += sorting.__all__
__all__ += user.__all__
