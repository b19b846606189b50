"""The activations, dropouts, embeddings and losses that PyTorch also offers at the top level.

Most have other signatures here than in `nn.functional`. A reduction or a mode is a number, for one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._core.dispatch.define import overridable
from clorch._core.settings.generator import Generator
from clorch._operators.factories import empty_like, ones_like, zeros_like
from clorch._operators.neural.activation import _relu as relu
from clorch._operators.neural.bags import MODES, bags_of, pool_bags
from clorch._operators.neural.dropout import drop, dropped, dropped_with_unscaled_gradient, require_probability
from clorch._operators.neural.embedding import embedding_renorm_
from clorch._operators.neural.gates import randomized_relu
from clorch._operators.neural.likelihood import divergences
from clorch._operators.neural.ranking import triplet_losses
from clorch._operators.neural.reduction import reduced
from clorch._operators.toolkit import OUT, Tensor, composite, dtypes
from clorch.nn import functional as F
from clorch.nn._reduction import REDUCTIONS
from clorch.nn.functional import (
    bilinear,
    celu_,
    cosine_similarity,
    hardshrink,
    pairwise_distance,
    pdist,
    prelu,
    relu_,
    rrelu_,
    selu_,
    threshold_,
)

__all__ = [
    "alpha_dropout",
    "alpha_dropout_",
    "bilinear",
    "binary_cross_entropy_with_logits",
    "celu",
    "celu_",
    "cosine_embedding_loss",
    "cosine_similarity",
    "ctc_loss",
    "dropout",
    "dropout_",
    "embedding",
    "embedding_bag",
    "embedding_renorm_",
    "feature_alpha_dropout",
    "feature_alpha_dropout_",
    "feature_dropout",
    "feature_dropout_",
    "hardshrink",
    "hinge_embedding_loss",
    "kl_div",
    "margin_ranking_loss",
    "native_dropout",
    "pairwise_distance",
    "pdist",
    "poisson_nll_loss",
    "prelu",
    "relu",
    "relu_",
    "rrelu",
    "rrelu_",
    "selu",
    "selu_",
    "threshold",
    "threshold_",
    "triplet_margin_loss",
]


@overridable
def selu(input: Tensor) -> Tensor:
    return F.selu(input)


@overridable
def celu(input: Tensor, alpha: float = 1.0) -> Tensor:
    return F.celu(input, alpha)


@overridable
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Generator | None = None,
) -> Tensor:
    return randomized_relu(input, lower, upper, training, False, generator)


@composite(OUT)
def threshold(input: Tensor, threshold: float, value: float) -> Any:
    return F.threshold(input, threshold, value)


def _dropout_named(name: str, **kind: Any) -> Any:
    @composite(name=name)
    def call(input: Tensor, p: float, train: bool) -> Any:
        require_probability(p, RuntimeError)
        return drop(input, p, train, name.endswith("_"), **kind)

    call.__qualname__ = name
    return call


dropout = _dropout_named("dropout")
dropout_ = _dropout_named("dropout_")
feature_dropout = _dropout_named("feature_dropout", leading=2)
feature_dropout_ = _dropout_named("feature_dropout_", leading=2)
alpha_dropout = _dropout_named("alpha_dropout", alpha=True)
alpha_dropout_ = _dropout_named("alpha_dropout_", alpha=True)
feature_alpha_dropout = _dropout_named("feature_alpha_dropout", leading=2, alpha=True)
feature_alpha_dropout_ = _dropout_named("feature_alpha_dropout_", leading=2, alpha=True)


@composite()
def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return input.clone(), ones_like(input, dtype=dtypes.bool)
    require_probability(p, RuntimeError)
    keep = empty_like(input, dtype=dtypes.bool).bernoulli_(1 - p)
    apply = dropped_with_unscaled_gradient if train is None else dropped
    return apply(input, keep, 1 / (1 - p) if p < 1 else 0.0), keep


@composite()
def native_dropout_backward(grad_output: Tensor, mask: Tensor, scale: float) -> Any:
    """PyTorch has this under `ops.aten` only."""
    return grad_output * mask * float(scale)


@composite()
def embedding(
    weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Any:
    padding = padding_idx if 0 <= padding_idx < len(weight) else None
    return F.embedding(indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)


@composite()
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Any:
    pooling = _numbered(MODES, mode, "mode")
    pooled, sizes, chosen = pool_bags(
        weight,
        indices,
        offsets,
        scale_grad_by_freq,
        pooling,
        sparse,
        per_sample_weights,
        include_last_offset,
        padding_idx,
    )
    bags = bags_of(indices, offsets)
    if pooling == "sum" and weight.is_cpu:  # PyTorch's CPU kernels leave out what a sum has no need of.
        sizes = chosen = zeros_like(sizes)
        is_strided = weight.stride(1) != 1 or (per_sample_weights is not None and per_sample_weights.stride(0) != 1)
        if weight.dtype is not dtypes.float64 and padding_idx is None and not is_strided:
            bags = bags[:0]
    index_dtype = indices.dtype if indices.dtype is offsets.dtype else dtypes.int64
    return pooled, *(each.to(index_dtype) for each in (bags, sizes, chosen))


def _numbered(choices: Sequence[str], number: int, name: str) -> str:
    if not isinstance(number, int):
        raise TypeError(f"argument '{name}' must be int, not {type(number).__name__}")
    if not 0 <= number < len(choices):
        raise RuntimeError(f"{name}={number} is not among {dict(enumerate(choices))}")
    return choices[number]


def _reduction(number: int) -> str:
    return _numbered(REDUCTIONS, number, "reduction")


@overridable
def binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Tensor | None = None, pos_weight: Tensor | None = None, reduction: int = 1
) -> Any:
    return F.binary_cross_entropy_with_logits(input, target, weight, None, None, _reduction(reduction), pos_weight)


@overridable
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 1
) -> Any:
    return F.cosine_embedding_loss(input1, input2, target, margin, reduction=_reduction(reduction))


@overridable
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: int = 1,
    zero_infinity: bool = False,
) -> Any:
    return F.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, _reduction(reduction), zero_infinity)


@overridable
def hinge_embedding_loss(input: Tensor, target: Tensor, margin: float = 1.0, reduction: int = 1) -> Any:
    return F.hinge_embedding_loss(input, target, margin, reduction=_reduction(reduction))


@composite()
def kl_div(input: Tensor, target: Tensor, reduction: int = 1, *, log_target: bool = False) -> Any:
    return reduced(divergences(input, target, log_target), _reduction(reduction))


@overridable
def margin_ranking_loss(input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 1) -> Any:
    return F.margin_ranking_loss(input1, input2, target, margin, reduction=_reduction(reduction))


@overridable
def poisson_nll_loss(input: Tensor, target: Tensor, log_input: bool, full: bool, eps: float, reduction: int) -> Any:
    return F.poisson_nll_loss(input, target, log_input, full, eps=eps, reduction=_reduction(reduction))


@composite()
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: int = 1,
) -> Any:
    losses = triplet_losses(anchor, positive, negative, lambda *pair: pairwise_distance(*pair, p, eps), margin, swap)
    return reduced(losses, _reduction(reduction))
