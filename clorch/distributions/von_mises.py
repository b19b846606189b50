"""The von Mises distribution."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from clorch import special
from clorch._core.tensor.base import Tensor
from clorch._operators.comparison import where
from clorch._runtime.ir import dtypes
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded
from clorch.distributions._mathematics import EMPTY, Shape, uniform_like
from clorch.distributions.distribution import Distribution
from clorch.distributions.utils import broadcast_all

__all__ = ["VonMises"]


class VonMises(Distribution):
    """A distribution over angles, with density proportional to `exp(concentration * cos(x - loc))`."""

    arg_constraints: ClassVar[Any] = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    _batched = ("loc", "concentration")

    def __init__(self, loc: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.concentration = broadcast_all(loc, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    mean = mode = forwarded("loc")

    @property
    def variance(self) -> Any:
        """The circular variance."""
        return 1 - special.i1e(self.concentration) / special.i0e(self.concentration)

    def log_prob(self, value: Tensor) -> Any:
        log_area = (2 * math.pi * special.i0e(self.concentration)).log()
        return -2 * self.concentration * ((self._checked(value) - self.loc) / 2).sin().square() - log_area

    def sample(self, sample_shape: Shape = EMPTY) -> Any:
        """Best and Fisher's rejection from a wrapped Cauchy distribution, in their notation."""
        shape, kappa = self._extended_shape(sample_shape), self.concentration.detach().double()
        tau = 1 + (1 + 4 * kappa.square()).sqrt()
        rho = (tau - (2 * tau).sqrt()) / (2 * kappa)
        r = where(kappa < 1e-5, 1 / kappa + kappa, (1 + rho.square()) / (2 * rho))
        angles, done = kappa.new_zeros(shape), kappa.new_zeros(shape, dtype=dtypes.bool)
        while not done.all():
            u1, u2, u3 = uniform_like(kappa, (3, *shape))
            z = (math.pi * u1).cos()
            f = (1 + r * z) / (r + z)
            c = kappa * (r - f)
            accepted = (c * (2 - c) > u2) | ((c / u2).log() + 1 >= c) | c.isnan()
            angles, done = where(accepted, (u3 - 0.5).sign() * f.acos(), angles), done | accepted
        return ((angles + math.pi + self.loc.detach()) % (2 * math.pi) - math.pi).to(self.loc.dtype)
