"""Softmax over a large vocabulary, by clusters."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat
from clorch._operators.toolkit import Array, Raw, op
from clorch._runtime.record.threads import this_thread
from clorch.nn.modules.container import ModuleList, Sequential
from clorch.nn.modules.linear import Linear
from clorch.nn.modules.module import Module
from clorch.nn.modules.utils import Device, Dtype

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


def _check_classes(target: Array, ends: Sequence[int]) -> None:
    if ((target < 0) | (target >= ends[-1])).any():
        raise RuntimeError(
            f"The last class is {ends[-1] - 1}, but the targets range from {target.min()} to {target.max()}"
        )


@op(portable=True, differentiable=False, check=_check_classes)
def _cluster_of(target: Raw, ends: Sequence[int]) -> Array:
    """0 for a class in the shortlist, and from 1 on for those in the tail."""
    return sum((target >= end).astype(np.int64) for end in ends[:-1])


class AdaptiveLogSoftmaxWithLoss(Module):
    """The output layer of Grave et al. (2017), for classes that are sorted by falling frequency.

    The head scores the classes below `cutoffs[0]`, and each later cluster as a whole. The tail scores the classes
    within a cluster, from a projection that is `div_value` times narrower than the one before.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__()
        ends = [*cutoffs, n_classes]
        if len(ends) < 2 or any(int(end) != end or end <= start for start, end in pairwise([0, *ends])):
            raise ValueError(
                f"cutoffs must be one or more rising integers between 1 and {n_classes - 1}, not {ends[:-1]}"
            )
        self.in_features, self.n_classes, self.cutoffs = in_features, n_classes, ends
        self.div_value, self.head_bias = div_value, head_bias
        self.shortlist_size, self.n_clusters = ends[0], len(ends) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for cluster, (start, end) in enumerate(pairwise(ends), 1):
            widths = in_features, int(in_features // div_value**cluster), end - start
            self.tail.append(
                Sequential(*(Linear(fan_in, fan_out, False, device, dtype) for fan_in, fan_out in pairwise(widths)))
            )

    def reset_parameters(self) -> None:
        for layer in (self.head, *chain.from_iterable(self.tail)):
            layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        """The log-probability of each target, and the negative of their mean."""
        if target_.ndim > 1 or input_.ndim != target_.ndim + 1 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(
                "Expected an input and a target of shapes (N, F) and (N), or (F) and (), "
                f"but got {list(input_.shape)} and {list(target_.shape)}"
            )
        clusters = _cluster_of(target_, self.cutoffs)
        output = _log_probability_of(
            target_.where(clusters == 0, clusters + (self.shortlist_size - 1)), self.head(input_)
        )
        # A cluster with no target must get no gradient, or momentum and weight decay would move it.
        is_training = this_thread().grad and any(parameter.requires_grad for parameter in self.tail.parameters())
        used = set(clusters.view(-1).tolist()) if is_training and not clusters.is_meta else None
        # Each cluster scores the whole batch. Picking its rows would change the program's shapes at every step.
        for cluster, (tail, (start, end)) in enumerate(zip(self.tail, pairwise(self.cutoffs), strict=True), 1):
            if used is None or cluster in used:
                within = _log_probability_of(target_.clamp(start, end - 1) - start, tail(input_))
                output = output + within.where(clusters == cluster, 0)
        return _ASMoutput(output, -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities of all classes, for an input of shape `(N, in_features)`."""
        shortlist, *priors = self.head(input).log_softmax(1).split([self.shortlist_size] + [1] * self.n_clusters, 1)
        rest = [tail(input).log_softmax(1) + prior for tail, prior in zip(self.tail, priors, strict=True)]
        return cat([shortlist, *rest], 1)

    def predict(self, input: Tensor) -> Tensor:
        return self.log_prob(input).argmax(1)


def _log_probability_of(classes: Tensor, logits: Tensor) -> Tensor:
    return logits.log_softmax(-1).gather(-1, classes.unsqueeze(-1)).squeeze(-1)
