"""SciPy's special functions, on tensors. Its ufuncs, such as `scipy.special.erf(t)`, come here too."""

from autotape.ops.activations import ndtr
from autotape.ops.activations import sigmoid as expit
from autotape.ops.special_bessel import i0, i0e, i1, i1e, iv, ive, j0, j1, jn, jv, y0, y1, yn, yv
from autotape.ops.special_gamma import (
    beta,
    betaln,
    digamma,
    gamma,
    gammaln,
    gammasgn,
    multigammaln,
    polygamma,
    psi,
    rgamma,
)
from autotape.ops.special_incomplete import betainc, betaincc, gammainc, gammaincc
from autotape.ops.special_logs import (
    entr,
    log_expit,
    log_softmax,
    logit,
    logsumexp,
    rel_entr,
    softmax,
    xlog1py,
    xlogy,
)
from autotape.ops.special_normal import erf, erfc, erfcinv, erfcx, erfinv, log_ndtr, ndtri

# isort: split
# Rules are registered once their ops exist.
from autotape.gradients import special_bessel as _bessel_rules  # noqa: F401
from autotape.gradients import special_gamma as _gamma_rules  # noqa: F401
from autotape.gradients import special_incomplete as _incomplete_rules  # noqa: F401
from autotape.gradients import special_logs as _logs_rules  # noqa: F401
from autotape.gradients import special_normal as _normal_rules  # noqa: F401

__all__ = [
    "beta",
    "betainc",
    "betaincc",
    "betaln",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcinv",
    "erfcx",
    "erfinv",
    "expit",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "gammasgn",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "iv",
    "ive",
    "j0",
    "j1",
    "jn",
    "jv",
    "log_expit",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "rel_entr",
    "rgamma",
    "softmax",
    "xlog1py",
    "xlogy",
    "y0",
    "y1",
    "yn",
    "yv",
]
