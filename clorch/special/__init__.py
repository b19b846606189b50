"""Special functions, as in `torch.special`."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch._operators.elementary import sigmoid as expit
from clorch._operators.mathematics.bessel import i0
from clorch._operators.mathematics.error_functions import erf, erfc, erfinv
from clorch._operators.mathematics.gamma import digamma, polygamma
from clorch._operators.mathematics.gamma import digamma as psi
from clorch._operators.mathematics.gamma import igamma as gammainc
from clorch._operators.mathematics.gamma import igammac as gammaincc
from clorch._operators.mathematics.gamma import lgamma as gammaln
from clorch._operators.mathematics.gamma import mvlgamma as multigammaln
from clorch._operators.mathematics.logarithms import exp2, expm1, log1p, logit, xlogy
from clorch._operators.mathematics.rounding import round
from clorch._operators.mathematics.trigonometry import sinc
from clorch._operators.softmax import log_softmax, softmax
from clorch._operators.totals import logsumexp
from clorch.special._bessel import (
    airy_ai,
    bessel_j0,
    bessel_j1,
    bessel_y0,
    bessel_y1,
    i0e,
    i1,
    i1e,
    modified_bessel_i0,
    modified_bessel_i1,
    modified_bessel_k0,
    modified_bessel_k1,
    scaled_modified_bessel_k0,
    scaled_modified_bessel_k1,
    spherical_bessel_j0,
)
from clorch.special._polynomials import (
    chebyshev_polynomial_t,
    chebyshev_polynomial_u,
    chebyshev_polynomial_v,
    chebyshev_polynomial_w,
    hermite_polynomial_h,
    hermite_polynomial_he,
    laguerre_polynomial_l,
    legendre_polynomial_p,
    shifted_chebyshev_polynomial_t,
    shifted_chebyshev_polynomial_u,
    shifted_chebyshev_polynomial_v,
    shifted_chebyshev_polynomial_w,
)
from clorch.special._probability import entr, erfcx, log_ndtr, ndtr, ndtri, xlog1py
from clorch.special._zeta import zeta

__all__ = [
    "airy_ai",
    "bessel_j0",
    "bessel_j1",
    "bessel_y0",
    "bessel_y1",
    "chebyshev_polynomial_t",
    "chebyshev_polynomial_u",
    "chebyshev_polynomial_v",
    "chebyshev_polynomial_w",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammainc",
    "gammaincc",
    "gammaln",
    "hermite_polynomial_h",
    "hermite_polynomial_he",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "laguerre_polynomial_l",
    "legendre_polynomial_p",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "modified_bessel_i0",
    "modified_bessel_i1",
    "modified_bessel_k0",
    "modified_bessel_k1",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "scaled_modified_bessel_k0",
    "scaled_modified_bessel_k1",
    "shifted_chebyshev_polynomial_t",
    "shifted_chebyshev_polynomial_u",
    "shifted_chebyshev_polynomial_v",
    "shifted_chebyshev_polynomial_w",
    "sinc",
    "softmax",
    "spherical_bessel_j0",
    "xlog1py",
    "xlogy",
    "zeta",
]

__getattr__ = _missing_names(__name__)
