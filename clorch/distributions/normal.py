"""The normal distribution."""

from __future__ import annotations

import math
from typing import Any

from clorch._operators.weighted_sampling import normal
from clorch.distributions._attributes import forwarded
from clorch.distributions._families import LocationScale
from clorch.distributions._mathematics import EMPTY, Shape, normal_like
from clorch.distributions.exp_family import ExponentialFamily

__all__ = ["Normal"]


class Normal(LocationScale, ExponentialFamily):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    _standard_entropy = (1 + math.log(2 * math.pi)) / 2
    _mean_carrier_measure = 0

    stddev = forwarded("scale")
    variance = property(lambda self: self.scale.square())

    def sample(self, sample_shape: Shape = EMPTY) -> Any:
        shape = self._extended_shape(sample_shape)
        return normal(self.loc.detach().expand(shape), self.scale.detach().expand(shape))

    def _standard_sample(self, shape: Shape) -> Any:
        return normal_like(self.loc, shape)

    def _standard_log_prob(self, z: Any) -> Any:
        return -0.5 * z.square() - math.log(2 * math.pi) / 2

    def _standard_cdf(self, z: Any) -> Any:
        return 0.5 * (1 + (z / math.sqrt(2)).erf())

    def _standard_icdf(self, p: Any) -> Any:
        return math.sqrt(2) * (2 * p - 1).erfinv()

    @property
    def _natural_params(self) -> Any:
        return self.loc / self.variance, -0.5 / self.variance

    def _log_normalizer(self, x: Any, y: Any) -> Any:
        return (-math.pi / y).log() / 2 - x.square() / (4 * y)
