"""Gathers the public functions of the files that load with the package."""

from autotape.ops import arranging as _arranging
from autotape.ops import calculus as _calculus
from autotape.ops import contractions as _contractions
from autotape.ops import creation as _creation
from autotape.ops import cumulative as _cumulative
from autotape.ops import dtypes as _dtypes
from autotape.ops import einsum as _einsum
from autotape.ops import elementary as _elementary
from autotape.ops import elementwise as _elementwise
from autotape.ops import indexing as _indexing
from autotape.ops import logic as _logic
from autotape.ops import matrices as _matrices
from autotape.ops import missing as _missing
from autotape.ops import padding as _padding
from autotape.ops import products as _products
from autotape.ops import reductions as _reductions
from autotape.ops import searching as _searching
from autotape.ops import shapes as _shapes
from autotape.ops import softmax as _softmax
from autotape.ops import sorting as _sorting
from autotape.ops import sparse as _sparse
from autotape.ops import statistics as _statistics
from autotape.ops import ufunc_methods as _ufunc_methods
from autotape.ops import user as _user
from autotape.ops.arranging import *
from autotape.ops.calculus import *
from autotape.ops.contractions import *
from autotape.ops.creation import *
from autotape.ops.cumulative import *
from autotape.ops.dtypes import *
from autotape.ops.einsum import *
from autotape.ops.elementary import *
from autotape.ops.elementwise import *
from autotape.ops.indexing import *
from autotape.ops.logic import *
from autotape.ops.matrices import *
from autotape.ops.missing import *
from autotape.ops.padding import *
from autotape.ops.products import *
from autotape.ops.reductions import *
from autotape.ops.searching import *
from autotape.ops.shapes import *
from autotape.ops.softmax import *
from autotape.ops.sorting import *
from autotape.ops.sparse import *
from autotape.ops.statistics import *
from autotape.ops.ufunc_methods import *
from autotape.ops.user import *

__all__: list[str] = []
__all__ += _arranging.__all__
__all__ += _calculus.__all__
__all__ += _contractions.__all__
__all__ += _creation.__all__
__all__ += _cumulative.__all__
__all__ += _dtypes.__all__
__all__ += _einsum.__all__
__all__ += _elementary.__all__
__all__ += _elementwise.__all__
__all__ += _indexing.__all__
__all__ += _logic.__all__
__all__ += _matrices.__all__
__all__ += _missing.__all__
__all__ += _padding.__all__
__all__ += _products.__all__
__all__ += _reductions.__all__
__all__ += _searching.__all__
__all__ += _shapes.__all__
__all__ += _softmax.__all__
__all__ += _sorting.__all__
__all__ += _sparse.__all__
__all__ += _statistics.__all__
__all__ += _ufunc_methods.__all__
__all__ += _user.__all__
