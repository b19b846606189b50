"""Transforms of whole vectors and matrices."""

from __future__ import annotations

import math
from typing import Any

import clorch.nn.functional as F
from clorch._core.support.limits import finfo
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.size import Size
from clorch._operators.factories import arange
from clorch.distributions import constraints
from clorch.distributions._base_transforms import Parameterless, Transform, require_dims
from clorch.distributions._elementwise_transforms import inside_unit_interval, log_tanh_slope
from clorch.distributions._mathematics import Shape
from clorch.distributions._matrices import cholesky_factor, diagonal_of, identity_like
from clorch.distributions.utils import tril_matrix_to_vec, vec_to_tril_matrix


def _with_event(shape: Shape, old: Shape, new: Shape) -> Size:
    require_dims(shape, len(old))
    batch_dims = len(shape) - len(old)
    if tuple(shape[batch_dims:]) != tuple(old):
        raise ValueError(f"Shape mismatch: expected a shape that ends in {tuple(old)}, but got {tuple(shape)}")
    return Size((*shape[:batch_dims], *new))


class ReshapeTransform(Transform):
    """Gives events of `in_shape` the shape `out_shape`."""

    bijective = True

    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if self.in_shape.numel() != self.out_shape.numel():
            raise ValueError("Cannot reshape: in_shape and out_shape differ in size")

    domain = constraints.dependent_property(lambda self: constraints.independent(constraints.real, len(self.in_shape)))
    codomain = constraints.dependent_property(
        lambda self: constraints.independent(constraints.real, len(self.out_shape))
    )

    def _call(self, x: Any) -> Any:
        return x.reshape(x.shape[: x.ndim - len(self.in_shape)] + self.out_shape)

    def _inverse(self, y: Any) -> Any:
        return y.reshape(y.shape[: y.ndim - len(self.out_shape)] + self.in_shape)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Any:
        return x.new_zeros(x.shape[: x.ndim - len(self.in_shape)])

    def forward_shape(self, shape: Any) -> Any:
        return _with_event(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Any) -> Any:
        return _with_event(shape, self.out_shape, self.in_shape)


class SoftmaxTransform(Parameterless):
    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Any) -> Any:
        return x.softmax(-1)

    def _inverse(self, y: Any) -> Any:
        return y.log()

    def forward_shape(self, shape: Any) -> Any:
        require_dims(shape, 1)
        return shape

    inverse_shape = forward_shape


def _centering(x: Tensor) -> Any:
    """The shift of the logits that makes zeros break a stick into equal pieces."""
    return arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()


class StickBreakingTransform(Parameterless):
    """Maps n numbers to n + 1 shares. Each number is the logit of the fraction that it takes of what is left."""

    domain, codomain = constraints.real_vector, constraints.simplex
    bijective = True

    def _call(self, x: Any) -> Any:
        fractions = inside_unit_interval((x - _centering(x)).sigmoid())
        return F.pad(fractions, (0, 1), value=1) * F.pad((1 - fractions).cumprod(-1), (1, 0), value=1)

    def _inverse(self, y: Any) -> Any:
        taken = y[..., :-1]
        left = (1 - taken.cumsum(-1)).clamp(min=finfo(y.dtype).tiny)
        return taken.log() - left.log() + _centering(taken)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Any:
        return (F.logsigmoid(_centering(x) - x) + y[..., :-1].log()).sum(-1)

    def forward_shape(self, shape: Any) -> Any:
        require_dims(shape, 1)
        return Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Any) -> Any:
        require_dims(shape, 1)
        return Size((*shape[:-1], shape[-1] - 1))


class CorrCholeskyTransform(Transform):
    """Maps numbers to partial correlations through tanh, and those to the Cholesky factor of a correlation matrix."""

    domain, codomain = constraints.real_vector, constraints.corr_cholesky
    bijective = True

    def _call(self, x: Any) -> Any:
        largest = 1 - finfo(x.dtype).eps
        partial = vec_to_tril_matrix(x.tanh().clamp(-largest, largest), -1)
        left = F.pad((1 - partial.square()).sqrt().cumprod(-1)[..., :-1], (1, 0), value=1)
        return (partial + identity_like(partial)) * left

    def _inverse(self, y: Any) -> Any:
        left = F.pad(1 - y.square().cumsum(-1)[..., :-1], (1, 0), value=1)
        return (tril_matrix_to_vec(y, -1) / tril_matrix_to_vec(left, -1).sqrt()).atanh()

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Any:
        left = tril_matrix_to_vec(1 - y.square().cumsum(-1), -2)
        return left.log().sum(-1) / 2 + log_tanh_slope(x).sum(-1)

    def forward_shape(self, shape: Any) -> Any:
        require_dims(shape, 1)
        size = (1 + math.isqrt(1 + 8 * shape[-1])) // 2
        return _with_event(shape, (math.comb(size, 2),), (size, size))

    def inverse_shape(self, shape: Any) -> Any:
        require_dims(shape, 2)
        return _with_event(shape, (shape[-1], shape[-1]), (math.comb(shape[-1], 2),))


class LowerCholeskyTransform(Parameterless):
    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Any) -> Any:
        return x.tril(-1) + diagonal_of(x).exp().diag_embed()

    def _inverse(self, y: Any) -> Any:
        return y.tril(-1) + diagonal_of(y).log().diag_embed()


class PositiveDefiniteTransform(Parameterless):
    domain, codomain = constraints.independent(constraints.real, 2), constraints.positive_definite

    def _call(self, x: Any) -> Any:
        factor = LowerCholeskyTransform()(x)
        return factor @ factor.mT

    def _inverse(self, y: Any) -> Any:
        return LowerCholeskyTransform().inv(cholesky_factor(y))
