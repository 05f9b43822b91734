"""SciPy's special functions, on tensors. Its ufuncs, such as `scipy.special.erf(t)`, come here too."""

from autotape.ops.nn.activations import ndtr
from autotape.ops.nn.activations import sigmoid as expit
from autotape.ops.special.bessel import i0, i0e, i1, i1e, iv, ive, j0, j1, jn, jv, y0, y1, yn, yv
from autotape.ops.special.gamma import (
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
from autotape.ops.special.incomplete import betainc, betaincc, gammainc, gammaincc
from autotape.ops.special.logs import (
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
from autotape.ops.special.normal import erf, erfc, erfcinv, erfcx, erfinv, log_ndtr, ndtri

# isort: split
from autotape.gradients import special as _gradients  # noqa: F401 (registers rules, once their ops exist)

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
