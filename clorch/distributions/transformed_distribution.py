"""The distribution of a transformed variable."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.size import Size
from clorch.autograd.grad_mode import no_grad
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded
from clorch.distributions._base_transforms import ComposeTransform, Transform, widened
from clorch.distributions._mathematics import EMPTY, Shape
from clorch.distributions.distribution import Distribution
from clorch.distributions.independent import Independent
from clorch.distributions.utils import _sum_rightmost

__all__ = ["TransformedDistribution"]


class TransformedDistribution(Distribution):
    """Samples of `base_distribution`, passed through `transforms` from first to last."""

    arg_constraints: ClassVar[Any] = {}
    _batched: ClassVar[tuple[str, ...]] = ("base_dist",)
    _shared = ("transforms",)

    def __init__(
        self, base_distribution: Any, transforms: Transform | list[Any], validate_args: bool | None = None
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else transforms
        if not isinstance(self.transforms, list) or not all(isinstance(part, Transform) for part in self.transforms):
            raise ValueError(f"transforms takes one Transform or a list of them, not {transforms}")
        base, whole = base_distribution, ComposeTransform(self.transforms)
        base_shape, base_dims, taken = (
            base.batch_shape + base.event_shape,
            len(base.event_shape),
            whole.domain.event_dim,
        )
        if len(base_shape) < taken:
            raise ValueError(
                f"The transforms act on {taken} dimensions, but the base distribution has shape {base_shape}."
            )
        shape = Size(whole.forward_shape(base_shape))
        needed = whole.inverse_shape(shape)
        if needed != base_shape:
            base = base.expand(needed[: len(needed) - base_dims])
        self.base_dist = Independent(base, taken - base_dims) if taken > base_dims else base
        batch_dims = len(shape) - whole.codomain.event_dim - max(base_dims - taken, 0)
        super().__init__(shape[:batch_dims], shape[batch_dims:], validate_args)

    has_rsample = forwarded("base_dist.has_rsample")

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> Any:
        return (
            widened(self.transforms[-1].codomain, len(self.event_shape)) if self.transforms else self.base_dist.support
        )

    def _forward(self, x: Any) -> Any:
        for transform in self.transforms:
            x = transform(x)
        return x

    def sample(self, sample_shape: Shape = EMPTY) -> Any:
        with no_grad():
            return self._forward(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = EMPTY) -> Any:
        return self._forward(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Any:
        y, event_dim, total = self._checked(value), len(self.event_shape), 0.0
        for transform in reversed(self.transforms):
            x, extra = transform.inv(y), event_dim - transform.codomain.event_dim
            total = total - _sum_rightmost(transform.log_abs_det_jacobian(x, y), extra)
            y, event_dim = x, extra + transform.domain.event_dim
        return total + _sum_rightmost(self.base_dist.log_prob(y), event_dim - len(self.base_dist.event_shape))

    def _monotonize_cdf(self, value: Any) -> Any:
        """A decreasing transform swaps the two tails."""
        sign = math.prod(transform.sign for transform in self.transforms)
        return value if isinstance(sign, int) and sign == 1 else sign * (value - 0.5) + 0.5

    def cdf(self, value: Tensor) -> Any:
        for transform in reversed(self.transforms):
            value = transform.inv(value)
        if self._validate_args:
            self.base_dist._validate_sample(value)
        return self._monotonize_cdf(self.base_dist.cdf(value))

    def icdf(self, value: Tensor) -> Any:
        return self._forward(self.base_dist.icdf(self._monotonize_cdf(value)))
