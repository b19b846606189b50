"""The Wishart distribution."""

from __future__ import annotations

import math
import warnings
from typing import Any

from clorch._core.support.limits import finfo
from clorch._core.tensor.base import Tensor
from clorch._operators.algebra.definite import cholesky_solve
from clorch._operators.assertions import require
from clorch._operators.comparison import where
from clorch._operators.factories import arange
from clorch._operators.inspection import broadcast_shapes
from clorch._operators.weighted_sampling import _standard_gamma
from clorch._runtime.ir import dtypes
from clorch.distributions import constraints
from clorch.distributions._mathematics import EMPTY, Shape, normal_like
from clorch.distributions._matrices import WithScaleMatrix, diagonal_of, half_log_det
from clorch.distributions.exp_family import ExponentialFamily
from clorch.distributions.utils import vec_to_tril_matrix

__all__ = ["Wishart"]


class Wishart(WithScaleMatrix, ExponentialFamily):
    """The sum of the outer products of `df` Gaussian vectors that have mean zero and the given covariance."""

    support = constraints.positive_definite
    has_rsample = True
    _batched = ("df", *WithScaleMatrix._MATRIX_CONSTRAINTS)
    _shared = ("_unbroadcasted_scale_tril",)
    _mean_carrier_measure = 0

    def __init__(
        self,
        df: Tensor | float,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = self._one_form(AssertionError, covariance_matrix, precision_matrix, scale_tril)
        degrees, size = df if isinstance(df, Tensor) else matrix.new_tensor(df), matrix.shape[-1]
        require(degrees > size - 1, ValueError, f"df has to exceed {size - 1}, the matrix size less one.")
        if degrees._storage.is_on_host() and (degrees < size).any():
            warnings.warn("Low df values detected: with df < ndim, samples are likely to be singular.", stacklevel=2)
        batch_shape = broadcast_shapes(degrees.shape, matrix.shape[:-2])
        self.df = degrees.expand(batch_shape)
        setattr(self, name, matrix.expand(*batch_shape, -1, -1))
        super().__init__(batch_shape, matrix.shape[-2:], validate_args)
        self._factor(name, matrix)

    _size = property(lambda self: self._event_shape[-1])
    arg_constraints = property(
        lambda self: {**self._MATRIX_CONSTRAINTS, "df": constraints.greater_than(self._size - 1)}
    )
    mean = property(lambda self: self.df[..., None, None] * self.covariance_matrix)
    _natural_params = property(lambda self: (-self.precision_matrix / 2, (self.df - self._size - 1) / 2))

    @property
    def mode(self) -> Any:
        excess = self.df - self._size - 1
        return excess.masked_fill(excess <= 0, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Any:
        covariance, diagonal = self.covariance_matrix, diagonal_of(self.covariance_matrix)
        return self.df[..., None, None] * (covariance.square() + diagonal.unsqueeze(-1) * diagonal.unsqueeze(-2))

    def _half_degrees(self) -> Any:
        return (self.df.unsqueeze(-1) - arange(self._size).to(self._unbroadcasted_scale_tril)) / 2

    def _bartlett_sampling(self, sample_shape: Shape = EMPTY) -> Any:
        shape, factor = self._extended_shape(sample_shape), self._unbroadcasted_scale_tril
        lengths = (2 * _standard_gamma(self._half_degrees().expand(shape[:-1]))).sqrt()
        below = vec_to_tril_matrix(normal_like(factor, (*shape[:-2], math.comb(self._size, 2))), -1)
        root = factor @ (below + lengths.clamp(min=finfo(factor.dtype).eps).diag_embed())
        return root @ root.mT

    def rsample(self, sample_shape: Shape = EMPTY, max_try_correction: int | None = None) -> Any:
        """Samples that round to a singular matrix are drawn again, up to `max_try_correction` times (default 10)."""
        sample = self._bartlett_sampling(sample_shape)
        # PyTorch replaces its first draw even if that is sound, and the same seed must give the same numbers.
        is_sound = sample.new_zeros(sample.shape[:-2], dtype=dtypes.bool)
        for _ in range(10 if max_try_correction is None else max_try_correction):
            sample = where(is_sound[..., None, None], sample, self._bartlett_sampling(sample_shape))
            is_sound = self.support.check(sample)
            if is_sound.all():
                break
        return sample

    def _log_volume(self) -> Any:
        log_scale = self._size * math.log(2) / 2 + half_log_det(self._unbroadcasted_scale_tril)
        return self.df * log_scale + (self.df / 2).mvlgamma(self._size)

    def log_prob(self, value: Tensor) -> Any:
        trace = diagonal_of(cholesky_solve(self._checked(value), self._unbroadcasted_scale_tril)).sum(-1)
        return ((self.df - self._size - 1) * value.slogdet().logabsdet - trace) / 2 - self._log_volume()

    def entropy(self) -> Any:
        log_det = 2 * half_log_det(self._unbroadcasted_scale_tril)
        mean_log_det = self._half_degrees().digamma().sum(-1) + self._size * math.log(2) + log_det
        return self._log_volume() + (self.df * self._size - (self.df - self._size - 1) * mean_log_det) / 2

    def _log_normalizer(self, x: Any, y: Any) -> Any:
        half_df = y + (self._size + 1) / 2
        return half_df.mvlgamma(self._size) - half_df * (-x).slogdet().logabsdet
