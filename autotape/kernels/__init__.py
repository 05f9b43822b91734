"""Native code: arrays in, arrays out. Nothing here knows of tensors or tapes.

Importing these modules loads neither numba nor LLVM; the first launch of a kernel does what it needs.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Dtype = np.dtype[Any]
Shape = tuple[int, ...]
