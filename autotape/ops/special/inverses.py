"""Inverses of the incomplete gamma and beta functions. In those of two inputs, `x` is the shape."""

from scipy import special

from autotape.core.op import Case
from autotape.ops.declare import POSITIVE
from autotape.ops.numpy.ufuncs import binary
from autotape.ops.special.signatures import ternary

_PROBABILITY = (0.0, 1.0)
_GAMMA, _BETA = (POSITIVE, _PROBABILITY), (POSITIVE, POSITIVE, _PROBABILITY)
_MAGNITUDES = 1e-60, 1e6
_GAMMA_LIMIT = "\n\nLimit: derivatives in `a` may raise above 1e8."
_BETA_LIMIT = "\n\nLimit: derivatives in `a` and `b` may raise, or be NaN, if both are above 1e6."

gammaincinv = binary(
    "special.gammaincinv",
    special.gammaincinv,
    domain=_GAMMA,
    magnitudes=_MAGNITUDES,
    cases=[Case((2,), ())],
    doc="The x at which gammainc(a, x) is p: `gammaincinv(a, p)`." + _GAMMA_LIMIT,
)
gammainccinv = binary(
    "special.gammainccinv",
    special.gammainccinv,
    domain=_GAMMA,
    magnitudes=_MAGNITUDES,
    cases=[Case((2,), ())],
    doc="The x at which gammaincc(a, x) is p: `gammainccinv(a, p)`." + _GAMMA_LIMIT,
)
betaincinv = ternary(
    special.betaincinv,
    ("a", "b", "p"),
    _BETA,
    "The x at which betainc(a, b, x) is p: `betaincinv(a, b, p)`." + _BETA_LIMIT,
    _MAGNITUDES,
)
betainccinv = ternary(
    special.betainccinv,
    ("a", "b", "p"),
    _BETA,
    "The x at which betaincc(a, b, x) is p: `betainccinv(a, b, p)`." + _BETA_LIMIT,
    _MAGNITUDES,
)
