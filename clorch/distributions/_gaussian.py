"""What the multivariate normal distributions share."""

from __future__ import annotations

import math
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.inspection import broadcast_shapes
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded
from clorch.distributions.distribution import Distribution


class Gaussian(Distribution):
    """A multivariate normal. A subclass gives half the covariance's log-determinant, and squared distances under it."""

    support = constraints.real_vector
    has_rsample = True
    loc: Any
    _half_log_det: Any
    _squared_distance: Any

    mean = mode = forwarded("loc")

    @staticmethod
    def _require_vector(loc: Tensor) -> None:
        if loc.ndim < 1:
            raise ValueError("loc is 0-dim, but it needs a last dimension for the event.")

    def _log_volume(self) -> Any:
        return self._event_shape[0] * math.log(2 * math.pi) / 2 + self._half_log_det()

    def log_prob(self, value: Tensor) -> Any:
        return -0.5 * self._squared_distance(self._checked(value) - self.loc) - self._log_volume()

    def entropy(self) -> Any:
        return (self._event_shape[0] / 2 + self._log_volume()).expand(self._batch_shape)

    def _summed_distances(self, columns: Tensor) -> Any:
        """`trace(columns.mT @ precision @ columns)`."""
        batch_shape = broadcast_shapes(columns.shape[:-2], self._batch_shape)
        aligned = columns[(None,) * (len(batch_shape) + 2 - columns.ndim)]
        return self._squared_distance(aligned.movedim(-1, 0)).sum(0)
