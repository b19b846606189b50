"""The categorical distribution."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from clorch._core.support.limits import finfo
from clorch._core.tensor.base import Tensor
from clorch._operators.arranging.grids import broadcast_tensors
from clorch._operators.factories import arange
from clorch._operators.weighted_sampling import multinomial
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded
from clorch.distributions._families import OverCategories, probs_or_logits
from clorch.distributions._mathematics import EMPTY, Shape
from clorch.distributions.distribution import Distribution
from clorch.distributions.utils import lazy_property, logits_to_probs, probs_to_logits

__all__ = ["Categorical"]


class Categorical(Distribution):
    """An index into the last dimension of `probs` or `logits`, which need not be normalized."""

    arg_constraints: ClassVar[Any] = dict(OverCategories.arg_constraints)
    has_enumerate_support = True
    _batched = ("probs", "logits", "_param")
    _shared = ("_num_events",)

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        name, given = probs_or_logits(probs, logits)
        if given.ndim < 1:
            raise ValueError(f"`{name}` is 0-dim, but it needs a last dimension for the categories.")
        self._param = (
            given / given.sum(-1, keepdim=True) if logits is None else given - given.logsumexp(-1, keepdim=True)
        )
        setattr(self, name, self._param)
        self._num_events = given.shape[-1]
        super().__init__(given.shape[:-1], validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> Any:
        return constraints.integer_interval(0, self._num_events - 1)

    @lazy_property
    def probs(self) -> Any:
        return logits_to_probs(self.logits)

    @lazy_property
    def logits(self) -> Any:
        return probs_to_logits(self.probs)

    param_shape = forwarded("_param.shape")
    mean = variance = property(lambda self: self.probs.new_full(self._batch_shape, math.nan))
    mode = property(lambda self: self.probs.argmax(-1))

    def sample(self, sample_shape: Shape = EMPTY) -> Any:
        rows = multinomial(self.probs.reshape(-1, self._num_events), math.prod(sample_shape), True)
        return rows.T.reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Any:
        index, logits = broadcast_tensors(self._checked(value).long().unsqueeze(-1), self.logits)
        return logits.gather(-1, index[..., :1]).squeeze(-1)

    def entropy(self) -> Any:
        return -(self.probs * self.logits.clamp(min=finfo(self.logits.dtype).min)).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Any:
        return self._enumerated(arange(self._num_events, device=self._param.device), expand)
