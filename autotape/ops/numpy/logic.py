"""Comparisons, logic and bits. No gradient flows through any of them."""

from functools import partial

import numpy as np

from autotape.ops import declare
from autotape.ops.numpy import ufuncs

__all__ = [
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "equal",
    "greater",
    "greater_equal",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "left_shift",
    "less",
    "less_equal",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "not_equal",
    "right_shift",
    "signbit",
]

unary = partial(ufuncs.unary, differentiable=False, kernel_from=8 * declare.LARGE)
binary = partial(ufuncs.binary, differentiable=False, kernel_from=8 * declare.LARGE)

equal = binary("equal", np.equal)
not_equal = binary("not_equal", np.not_equal)
less = binary("less", np.less)
less_equal = binary("less_equal", np.less_equal)
greater = binary("greater", np.greater)
greater_equal = binary("greater_equal", np.greater_equal)

isnan = unary("isnan", np.isnan)
isinf = unary("isinf", np.isinf)
isfinite = unary("isfinite", np.isfinite)
signbit = unary("signbit", np.signbit)

logical_and = binary("logical_and", np.logical_and)
logical_or = binary("logical_or", np.logical_or)
logical_xor = binary("logical_xor", np.logical_xor)
logical_not = unary("logical_not", np.logical_not)

bitwise_and = binary("bitwise_and", np.bitwise_and, domain=declare.INTEGERS)
bitwise_or = binary("bitwise_or", np.bitwise_or, domain=declare.INTEGERS)
bitwise_xor = binary("bitwise_xor", np.bitwise_xor, domain=declare.INTEGERS)
invert = bitwise_invert = bitwise_not = unary("invert", np.invert, "bitwise_invert", domain=declare.INTEGERS)
left_shift = bitwise_left_shift = binary("left_shift", np.left_shift, domain=range(70))
right_shift = bitwise_right_shift = binary("right_shift", np.right_shift, domain=range(70))
