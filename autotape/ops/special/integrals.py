"""Exponential and trigonometric integrals, Airy's functions and Lambert's W."""

import numpy as np
from scipy import special

from autotape.core.op import Case, Family
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.ops.declare import POSITIVE, primitive, public
from autotape.ops.numpy.ufuncs import binary, unary
from autotape.ops.special.signatures import joined, part_of

exp1 = unary("special.exp1", special.exp1, domain=POSITIVE, doc="The integral of exp(-t) / t from `x` on.")
expi = unary("special.expi", special.expi, domain=POSITIVE, doc="The integral of exp(t) / t up to `x`.")
expn = binary(
    "special.expn",
    special.expn,
    domain=(range(5), POSITIVE),
    doc="""The integral of exp(-x t) / t ** n from 1 on: `expn(n, x)`.

    Limit: the order `n` cannot be differentiated.
    """,
)

si, ci = part_of(special.sici, 0, "si"), part_of(special.sici, 1, "ci", POSITIVE)
sici = joined(special.sici, si, ci, doc="The sine integral and the cosine integral.")

ai, ai_slope, bi, bi_slope = (
    part_of(special.airy, i, name) for i, name in enumerate(("ai", "ai_slope", "bi", "bi_slope"))
)
airy = joined(
    special.airy, ai, ai_slope, bi, bi_slope, doc="Airy's functions: Ai, its slope, Bi and its slope."
)


@primitive(
    "special.lambertw", Family.ELEMENTWISE, domain=(POSITIVE, range(-1, 2)), cases=[Case((3,), (), tol=1e-8)]
)
def lambertw_op(z: Array, k: Array, *, tol: float) -> Array:
    return np.asarray(special.lambertw(z, k, tol))


@public("special.lambertw")
def lambertw(z: TensorLike, k: TensorLike = 0, tol: float = 1e-8) -> Tensor:
    """The solution w of w * exp(w) = z on branch `k`. It is complex, as in SciPy.

    Limit: the branch `k` cannot be differentiated.
    """
    return lambertw_op(z, k, tol=float(tol))
