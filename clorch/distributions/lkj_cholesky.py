"""The LKJ distribution (Lewandowski, Kurowicka and Joe, 2009)."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import clorch.nn.functional as F
from clorch._core.support.limits import finfo
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.size import Size
from clorch._operators.factories import arange
from clorch.distributions import constraints
from clorch.distributions._mathematics import EMPTY, Shape, normal_like
from clorch.distributions._matrices import diagonal_of
from clorch.distributions.beta import Beta
from clorch.distributions.distribution import Distribution
from clorch.distributions.utils import broadcast_all

__all__ = ["LKJCholesky"]


class LKJCholesky(Distribution):
    """Cholesky factors of correlation matrices whose density is proportional to `det ** (concentration - 1)`."""

    arg_constraints: ClassVar[Any] = {"concentration": constraints.positive}
    support = constraints.corr_cholesky
    _batched = ("concentration",)
    _shared = ("dim",)

    def __init__(self, dim: int, concentration: Tensor | float = 1.0, validate_args: bool | None = None) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky needs a dim of 2 or more, not {dim}.")
        self.dim, (self.concentration,) = dim, broadcast_all(concentration)
        super().__init__(self.concentration.shape, Size((dim, dim)), validate_args)

    def _rows(self) -> Any:
        return arange(self.dim).to(self.concentration)

    def sample(self, sample_shape: Shape = EMPTY) -> Any:
        """The onion method: left of the diagonal, a row has a uniform direction and a Beta as its squared length."""
        earlier = (self._rows() - 1).clamp(min=0)
        rest = self.concentration.unsqueeze(-1) + (self.dim - 2 - earlier) / 2
        squared_lengths = Beta(earlier + 0.5, rest, validate_args=False).sample(sample_shape)
        directions = normal_like(squared_lengths, self._extended_shape(sample_shape)).tril(-1)
        below = squared_lengths.sqrt().unsqueeze(-1) * F.normalize(directions, dim=-1)
        return below + (1 - below.square().sum(-1)).clamp(min=finfo(below.dtype).tiny).sqrt().diag_embed()

    def log_prob(self, value: Tensor) -> Any:
        count = self.dim - 1
        powers = 2 * (self.concentration.unsqueeze(-1) - 1) + count - self._rows()[1:]
        alpha = self.concentration + count / 2
        log_volume = count * math.log(math.pi) / 2 + (alpha - 0.5).mvlgamma(count) - count * alpha.lgamma()
        return (powers * diagonal_of(self._checked(value))[..., 1:].log()).sum(-1) - log_volume
