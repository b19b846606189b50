"""Losses that ask for a margin between scores or between distances."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from clorch._operators.neural.distance import pairwise_distance
from clorch._operators.neural.gates import logsigmoid
from clorch._operators.neural.reduction import chosen_reduction, reduced, require_constant
from clorch._operators.toolkit import COMPLEX, Array, Promote, Raw, Scalar, Tensor, checks, composite, dtypes, op, xp
from clorch._runtime.ir.layout import Spec
from clorch._runtime.ir.limit import Limit, within

__all__ = [
    "cosine_embedding_loss",
    "hinge_embedding_loss",
    "margin_ranking_loss",
    "multi_margin_loss",
    "multilabel_margin_loss",
    "multilabel_soft_margin_loss",
    "soft_margin_loss",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]


def _require_same_ndim(**tensors: Tensor) -> None:
    if len({each.ndim for each in tensors.values()}) > 1:
        found = ", ".join(f"{name} {list(each.shape)}" for name, each in tensors.items())
        raise RuntimeError(f"The tensors differ in their number of dimensions: {found}")


@composite()
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Any:
    reduction = chosen_reduction(size_average, reduce, reduction)
    _require_same_ndim(input1=input1, input2=input2, target=target)
    return reduced((-target * (input1 - input2) + margin * 1.0).clamp_min(0), reduction)


@composite()
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Any:
    reduction = chosen_reduction(size_average, reduce, reduction)
    limit = input.new_full((), margin) if input.is_floating_point() else float(margin)
    return reduced((limit - input).clamp_min(0).where(target != 1, 0) + input.where(target != -1, 0), reduction)


@composite()
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Any:
    reduction = chosen_reduction(size_average, reduce, reduction)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            "Expected 2-D inputs with a 1-D target, or 1-D inputs with a 0-D target, but got inputs of shapes "
            f"{list(input1.shape)} and {list(input2.shape)} and a target of shape {list(target.shape)}"
        )
    first, second = ((each * each).sum(-1) + 1e-12 for each in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    return reduced(
        (1 - cosine).where(target == 1, 0) + (cosine - margin).clamp_min(0).where(target == -1, 0), reduction
    )


def triplet_losses(
    anchor: Tensor, positive: Tensor, negative: Tensor, distance: Callable[..., Any], margin: float, swap: bool
) -> Any:
    _require_same_ndim(anchor=anchor, positive=positive, negative=negative)
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return (margin + near - far).clamp_min(0)


@composite()
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Any:
    reduction = chosen_reduction(None, None, reduction)
    if margin <= 0:
        raise ValueError(f"margin={margin} is not positive")
    distance = pairwise_distance if distance_function is None else distance_function
    return reduced(triplet_losses(anchor, positive, negative, distance, margin, swap), reduction)


@composite()
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Any:
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda first, second: pairwise_distance(first, second, p, eps),
        margin=margin,
        swap=swap,
        reduction=chosen_reduction(size_average, reduce, reduction),
    )


@composite()
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Any:
    reduction = chosen_reduction(size_average, reduce, reduction)
    require_constant(target, "target")
    checks.require_broadcastable_to(target.shape, input.shape)
    return reduced(-logsigmoid((input * target).to(input.dtype)), reduction)


@composite()
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Any:
    reduction = chosen_reduction(size_average, reduce, reduction)
    losses = -(target * logsigmoid(input) + (1 - target) * logsigmoid(-input))
    return reduced((losses if weight is None else losses * weight).sum(input.ndim - 1) / input.size(-1), reduction)


def _scores(input: Array, target: Array) -> Array:
    """`input` with one row for each sample."""
    if input.ndim > 2 or input.shape[-1:] == (0,):
        raise RuntimeError(f"Expected scores of shape (), (C) or (N, C) with C above 0, but got {list(input.shape)}")
    if target.dtype != np.int64:
        raise RuntimeError(f"expected class labels of dtype torch.int64, but found {dtypes.of(target)}")
    return xp.atleast_2d(input)


def _class_limits(input: Spec, lowest: int) -> dict[str, Limit]:
    classes = input.shape[-1] if input.ndim else 1
    return {"target": within(lowest, classes - 1, RuntimeError, f"target {{}} is out of range for {classes} classes")}


@op(
    promote=Promote.MATCH,
    portable=True,
    refuses=(COMPLEX,),
    gradient={"weight": None},
    limits=lambda input_spec: _class_limits(input_spec, 0),
)
def _multi_margin_loss(input: Array, target: Raw, p: int, margin: Scalar, weight: Array | None) -> Array:
    scores = _scores(input, target)
    samples, classes = scores.shape
    if target.ndim > 1 or target.size != samples:
        raise RuntimeError(f"Expected one target for each of {samples} samples, but got shape {list(target.shape)}")
    if weight is not None and weight.size != classes:
        raise RuntimeError(f"Expected one weight for each of {classes} classes, but got shape {list(weight.shape)}")
    labels = xp.clip(target, 0, classes - 1).reshape(samples, 1)
    shortfall = margin - xp.take_along_axis(scores, labels, 1) + scores
    losses = xp.where((shortfall > 0) & (labels != xp.arange(classes)), shortfall, 0) ** p
    return ((losses if weight is None else losses * weight[labels]).sum(1) / classes).reshape(target.shape)


@composite()
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Any:
    reduction = chosen_reduction(size_average, reduce, reduction)
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, but got {p}")
    if weight is not None and weight.ndim != 1:
        raise ValueError(f"weight must be one-dimensional, but its shape is {list(weight.shape)}")
    require_constant(weight, "weight")
    return reduced(_multi_margin_loss(input, target, int(p), margin, weight), reduction)


@op(
    promote=Promote.MATCH,
    portable=True,
    refuses=(COMPLEX,),
    limits=lambda input_spec: _class_limits(input_spec, -1),
)
def _multilabel_margin_loss(input: Array, target: Raw) -> Array:
    scores, labels = _scores(input, target), xp.atleast_2d(target)
    if labels.shape != scores.shape or (target.ndim == 2) != (input.ndim == 2):
        raise RuntimeError(f"Expected a target of the input's shape {list(input.shape)}, not {list(target.shape)}")
    classes = scores.shape[1]
    listed = (xp.cumsum(labels < 0, 1) == 0)[:, :, None]  # The first -1 ends a sample's labels.
    labels = xp.clip(labels, 0, classes - 1)
    is_label = (listed & (labels[:, :, None] == xp.arange(classes))).any(1, keepdims=True)
    shortfall = 1 - xp.take_along_axis(scores, labels, 1)[:, :, None] + scores[:, None]
    return (xp.where(listed & ~is_label & (shortfall > 0), shortfall, 0).sum((1, 2)) / classes).reshape(
        input.shape[:-1]
    )


@composite()
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Any:
    reduction = chosen_reduction(size_average, reduce, reduction)
    return reduced(_multilabel_margin_loss(input, target), reduction)
