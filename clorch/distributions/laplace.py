"""The Laplace distribution."""

from __future__ import annotations

import math
from typing import Any

from clorch._core.support.limits import finfo
from clorch.distributions._families import LocationScale
from clorch.distributions._mathematics import Shape

__all__ = ["Laplace"]


class Laplace(LocationScale):
    """The density is proportional to `exp(-|x - loc| / scale)`."""

    _standard_variance, _standard_entropy = 2, 1 + math.log(2)

    def _standard_sample(self, shape: Shape) -> Any:
        signed = self.loc.new_empty(shape).uniform_(finfo(self.loc.dtype).eps - 1, 1)
        return -signed.sign() * (-signed.abs()).log1p()

    def _standard_log_prob(self, z: Any) -> Any:
        return -z.abs() - math.log(2)

    def _standard_cdf(self, z: Any) -> Any:
        return 0.5 - 0.5 * z.sign() * (-z.abs()).expm1()

    def _standard_icdf(self, p: Any) -> Any:
        centered = p - 0.5
        return -centered.sign() * (-2 * centered.abs()).log1p()
