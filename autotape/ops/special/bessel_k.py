"""Modified Bessel functions of the second kind. With two inputs, `x` is the order and `y` the argument."""

import numpy as np
from scipy import special

from autotape.core.op import Case, Family
from autotape.core.tensor import Array
from autotape.ops.declare import ANY, POSITIVE, primitive
from autotape.ops.numpy.ufuncs import binary, unary
from autotape.ops.special.bessel import of_order, with_real_order
from autotape.ops.special.gamma import in_double
from autotape.ops.special.quadrature import node_sum
from autotape.ops.special.taylor import Orders

_DOMAIN = (ANY, POSITIVE)
_LIMIT = "\n\nLimit: the order can be differentiated only for a real `z`."

k0 = unary("special.k0", special.k0, domain=POSITIVE, doc="`kv` of order 0.")
k1 = unary("special.k1", special.k1, domain=POSITIVE, doc="`kv` of order 1.")
k0e = unary("special.k0e", special.k0e, domain=POSITIVE, doc="exp(x) * k0(x).")
k1e = unary("special.k1e", special.k1e, domain=POSITIVE, doc="exp(x) * k1(x).")
kn = of_order("kn", special.kn, "`kv` of a whole order: `kn(order, x)`.", POSITIVE)
_kv = binary(
    "special.kv",
    special.kv,
    domain=_DOMAIN,
    magnitudes=(1e-300, 300),  # the slope in the order comes from kve, which overflows first
    doc="The modified Bessel function of the second kind: `kv(order, z)`." + _LIMIT,
)
_kve = binary("special.kve", special.kve, domain=_DOMAIN, doc="exp(z) * kv(order, z)." + _LIMIT)
kv, kve = map(with_real_order, (_kv, _kve))


@primitive(
    "special.kve_derivative",
    Family.ELEMENTWISE,
    domain=_DOMAIN,
    cases=[Case((3,), (2, 3), orders=(0, 1)), Case((), (3,), orders=(1, 0))],
)
@in_double
def kve_derivative(v: Array, x: Array, *, orders: Orders) -> Array:
    """A derivative of `kve` in its order and its real argument. Far out, neighbouring orders would cancel.

    It is taken under the integral of exp(x - x cosh t) cosh(v t) over positive t, which is even in t.
    """
    m, n = orders
    size = abs(v)
    end = np.zeros_like(x)
    for _ in range(8):  # to where the integrand is below exp(-45) of its peak
        end = 2 * np.arcsinh(np.sqrt(22.5 + 2 * (m + n) + size * end / 2) / np.sqrt(x))
    step = 0.5 / np.sqrt(np.hypot(x, size + n) + (8 + m + n))  # half the width of the peak

    def term(k: Array, size: Array, x: Array, step: Array) -> Array:
        t = (k + 0.5) * step
        rise = 2 * np.sinh(t / 2) ** 2
        mirror = -np.expm1(-2 * size * t) if m % 2 else 1 + np.exp(-2 * size * t)
        return np.exp(size * t - x * rise + special.xlogy(n, rise)) * t**m * mirror

    total = node_sum(term, np.where(x < np.inf, end / step, np.nan), size, x, step) * step / 2
    return np.where(x == np.inf, 0 * v, (-1) ** n * np.sign(v) ** (m % 2) * total)
