"""Transforms that map each element on its own."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import clorch.nn.functional as F
from clorch._core.support.limits import finfo
from clorch._core.tensor.base import Tensor
from clorch._operators.construction import as_tensor
from clorch._operators.inspection import broadcast_shapes
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded
from clorch.distributions._base_transforms import Parameterless, Transform, widened
from clorch.distributions.utils import _sum_rightmost, broadcast_all


class ExpTransform(Parameterless):
    domain, codomain = constraints.real, constraints.positive
    bijective, sign = True, 1

    def _call(self, x: Any) -> Any:
        return x.exp()

    def _inverse(self, y: Any) -> Any:
        return y.log()

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Any:
        return x


def inside_unit_interval(y: Tensor) -> Any:
    limits = finfo(y.dtype)
    return y.clamp(limits.tiny, 1 - limits.eps)


class SigmoidTransform(Parameterless):
    domain, codomain = constraints.real, constraints.unit_interval
    bijective, sign = True, 1

    def _call(self, x: Any) -> Any:
        return inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Any) -> Any:
        y = inside_unit_interval(y)
        return y.log() - (-y).log1p()

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Any:
        return -F.softplus(-x) - F.softplus(x)


class SoftplusTransform(Parameterless):
    domain, codomain = constraints.real, constraints.positive
    bijective, sign = True, 1

    def _call(self, x: Any) -> Any:
        return F.softplus(x)

    def _inverse(self, y: Any) -> Any:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Any:
        return -F.softplus(-x)


def log_tanh_slope(x: Tensor) -> Any:
    """`log(1 - tanh(x)**2)`, which stays finite where tanh rounds to 1."""
    return 2 * (math.log(2) - x - F.softplus(-2 * x))


class TanhTransform(Parameterless):
    """Large inputs round to 1, which has no inverse, so use it with `cache_size=1`."""

    domain, codomain = constraints.real, constraints.interval(-1.0, 1.0)
    bijective, sign = True, 1

    def _call(self, x: Any) -> Any:
        return x.tanh()

    def _inverse(self, y: Any) -> Any:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Any:
        return log_tanh_slope(x)


class AbsTransform(Parameterless):
    domain, codomain = constraints.real, constraints.positive

    def _call(self, x: Any) -> Any:
        return x.abs()

    def _inverse(self, y: Any) -> Any:
        return y


class _Broadcasting(Transform):
    """A bijection whose parameters, which `_parameter_names` lists, broadcast against its input."""

    bijective = True
    _parameter_names: ClassVar[tuple[str, ...]]

    def _has_parameters_of(self, other: object) -> bool:
        pairs = [(getattr(self, name), getattr(other, name)) for name in self._parameter_names]
        return all(mine is theirs or as_tensor(mine == theirs).all() for mine, theirs in pairs)

    def forward_shape(self, shape: Any) -> Any:
        shapes = [getattr(getattr(self, name), "shape", ()) for name in self._parameter_names]
        return broadcast_shapes(shape, *shapes)

    inverse_shape = forward_shape


class PowerTransform(_Broadcasting):
    domain = codomain = constraints.positive
    _parameter_names = ("exponent",)

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    sign = property(lambda self: self.exponent.sign())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PowerTransform) and self._has_parameters_of(other)

    def _call(self, x: Any) -> Any:
        return x.pow(self.exponent)

    def _inverse(self, y: Any) -> Any:
        return y.pow(1 / self.exponent)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Any:
        return (self.exponent * y / x).abs().log()


class AffineTransform(_Broadcasting):
    """`loc + scale * x`."""

    _parameter_names = ("loc", "scale")

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self._event_dim = loc, scale, event_dim

    event_dim = forwarded("_event_dim")
    domain = codomain = constraints.dependent_property(
        lambda self: widened(constraints.real, self.event_dim), is_discrete=False
    )

    @property
    def sign(self) -> Any:
        return self.scale.sign() if isinstance(self.scale, Tensor) else int(self.scale > 0) - int(self.scale < 0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AffineTransform) and self._has_parameters_of(other)

    def _call(self, x: Any) -> Any:
        return self.loc + self.scale * x

    def _inverse(self, y: Any) -> Any:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Any:
        scale = self.scale
        slopes = scale.abs().log() if isinstance(scale, Tensor) else x.new_full((), math.log(abs(scale)))
        return _sum_rightmost(slopes.expand(broadcast_shapes(x.shape, slopes.shape)), self.event_dim)


class CumulativeDistributionTransform(Transform):
    """Maps a distribution's support to the unit interval, through its `cdf`."""

    codomain = constraints.unit_interval
    bijective, sign = True, 1

    def __init__(self, distribution: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution = distribution

    domain = forwarded("distribution.support")

    def _call(self, x: Any) -> Any:
        return self.distribution.cdf(x)

    def _inverse(self, y: Any) -> Any:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Any:
        return self.distribution.log_prob(x)
