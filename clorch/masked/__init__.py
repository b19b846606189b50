"""Reductions and normalisations of the elements that a mask selects."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.masked._normalizations import cumprod, cumsum, log_softmax, logaddexp, normalize, softmax, softmin
from clorch.masked._reductions import amax, amin, argmax, argmin, logsumexp, mean, median, norm, prod, std, sum, var

__all__ = [
    "amax",
    "amin",
    "argmax",
    "argmin",
    "cumprod",
    "cumsum",
    "log_softmax",
    "logaddexp",
    "logsumexp",
    "mean",
    "median",
    "norm",
    "normalize",
    "prod",
    "softmax",
    "softmin",
    "std",
    "sum",
    "var",
]

__getattr__ = _missing_names(__name__)
