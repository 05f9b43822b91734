"""Gathers the public functions of the files that load with the package."""

from autotape.ops import user as _user
from autotape.ops.nn import softmax as _softmax
from autotape.ops.nn.softmax import *
from autotape.ops.numpy import arranging as _arranging
from autotape.ops.numpy import calculus as _calculus
from autotape.ops.numpy import contractions as _contractions
from autotape.ops.numpy import creation as _creation
from autotape.ops.numpy import cumulative as _cumulative
from autotape.ops.numpy import dtypes as _dtypes
from autotape.ops.numpy import einsum as _einsum
from autotape.ops.numpy import elementary as _elementary
from autotape.ops.numpy import elementwise as _elementwise
from autotape.ops.numpy import indexing as _indexing
from autotape.ops.numpy import logic as _logic
from autotape.ops.numpy import matrices as _matrices
from autotape.ops.numpy import nan_functions as _missing
from autotape.ops.numpy import padding as _padding
from autotape.ops.numpy import products as _products
from autotape.ops.numpy import reductions as _reductions
from autotape.ops.numpy import searching as _searching
from autotape.ops.numpy import shapes as _shapes
from autotape.ops.numpy import sorting as _sorting
from autotape.ops.numpy import sparse as _sparse
from autotape.ops.numpy import statistics as _statistics
from autotape.ops.numpy import ufunc_methods as _ufunc_methods
from autotape.ops.numpy.arranging import *
from autotape.ops.numpy.calculus import *
from autotape.ops.numpy.contractions import *
from autotape.ops.numpy.creation import *
from autotape.ops.numpy.cumulative import *
from autotape.ops.numpy.dtypes import *
from autotape.ops.numpy.einsum import *
from autotape.ops.numpy.elementary import *
from autotape.ops.numpy.elementwise import *
from autotape.ops.numpy.indexing import *
from autotape.ops.numpy.logic import *
from autotape.ops.numpy.matrices import *
from autotape.ops.numpy.nan_functions import *
from autotape.ops.numpy.padding import *
from autotape.ops.numpy.products import *
from autotape.ops.numpy.reductions import *
from autotape.ops.numpy.searching import *
from autotape.ops.numpy.shapes import *
from autotape.ops.numpy.sorting import *
from autotape.ops.numpy.sparse import *
from autotape.ops.numpy.statistics import *
from autotape.ops.numpy.ufunc_methods import *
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
