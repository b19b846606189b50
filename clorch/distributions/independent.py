"""Batch dimensions taken as event dimensions."""

from __future__ import annotations

from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded
from clorch.distributions._mathematics import EMPTY, Shape
from clorch.distributions.distribution import Distribution
from clorch.distributions.utils import _sum_rightmost

__all__ = ["Independent"]


class Independent(Distribution):
    """The joint distribution of the last `reinterpreted_batch_ndims` batch dimensions of another."""

    arg_constraints: ClassVar[Any] = {}
    _batched = ("base_dist",)
    _shared = ("reinterpreted_batch_ndims",)

    def __init__(
        self, base_distribution: Any, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        batch_shape, count = base_distribution.batch_shape, reinterpreted_batch_ndims
        if count > len(batch_shape):
            raise ValueError(f"reinterpreted_batch_ndims is {count}, but the batch shape is only {batch_shape}")
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, count
        kept = len(batch_shape) - count
        super().__init__(batch_shape[:kept], batch_shape[kept:] + base_distribution.event_shape, validate_args)

    def __class_getitem__(cls, base: Any) -> Any:
        return cls

    has_rsample = forwarded("base_dist.has_rsample")
    has_enumerate_support = property(
        lambda self: not self.reinterpreted_batch_ndims and self.base_dist.has_enumerate_support
    )
    mean = forwarded("base_dist.mean")
    mode = forwarded("base_dist.mode")
    variance = forwarded("base_dist.variance")

    @constraints.dependent_property
    def support(self) -> Any:
        support, count = self.base_dist.support, self.reinterpreted_batch_ndims
        return constraints.independent(support, count) if count else support

    def sample(self, sample_shape: Shape = EMPTY) -> Any:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = EMPTY) -> Any:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Any:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Any:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Any:
        if self.reinterpreted_batch_ndims:
            raise NotImplementedError("Independent cannot enumerate its support across reinterpreted dimensions")
        return self.base_dist.enumerate_support(expand)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"
