"""Losses. Each rank finds those of its own examples, or its classes' share in them."""

from __future__ import annotations

import inspect
from typing import Any

from clorch._operators.comparison import where
from clorch._operators.factories import ones
from clorch._runtime.ir import dtypes
from clorch._runtime.record.threads import this_thread
from clorch.distributed.tensor._choosing import Dims
from clorch.distributed.tensor._parts import completed, from_part, part_of
from clorch.distributed.tensor._rules.elementwise import elementwise
from clorch.distributed.tensor._rules.neural import log_probabilities
from clorch.distributed.tensor._rules.reductions import averaged, widened
from clorch.distributed.tensor._rules.registry import Call, Function, is_divided, rule


def _arguments(func: Function, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = inspect.signature(func).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def _has_plain_reduction(given: dict[str, Any]) -> bool:
    return given["reduction"] in ("none", "sum", "mean") and given.get("size_average") is given.get("reduce") is None


@rule("binary_cross_entropy binary_cross_entropy_with_logits huber_loss kl_div l1_loss mse_loss smooth_l1_loss")
def _by_elements(call: Call, *args: Any, **kwargs: Any) -> Dims | Function | None:
    given = _arguments(call.func, args, kwargs)
    reduction, has_weighted_mean = given["reduction"], given.get("weight") is not None and "entropy" not in call.name
    if (reduction != "batchmean" and not _has_plain_reduction(given)) or has_weighted_mean:
        return None
    if reduction == "none":
        return elementwise(call)

    def loss(*args: Any, **kwargs: Any) -> Any:
        losses = call.func(**_arguments(call.func, args, kwargs) | {"reduction": "none"})
        if reduction == "batchmean":
            return losses.sum() / (len(losses) if losses.ndim else 1)
        return losses.sum() if reduction == "sum" else losses.mean()

    return loss


@rule("cross_entropy nll_loss")
def _by_classes(call: Call, *args: Any, **kwargs: Any) -> Dims | Function | None:
    given = _arguments(call.func, args, kwargs)
    input, target, reduction = given["input"], given["target"], given["reduction"]
    if not _has_plain_reduction(given) or input.ndim < 2:
        return None
    are_classes_divided, places = is_divided(input, [1]), [0, *range(2, input.ndim)]
    if reduction == "none" and not are_classes_divided:
        labels = [0, None, *places[1:]]
        return Dims([(input, labels), (target, labels if target.ndim == input.ndim else places)], tuple(places))

    def loss(*args: Any, **kwargs: Any) -> Any:
        given = _arguments(call.func, args, kwargs)
        input, target, weight = given["input"], completed(given["target"]), given["weight"]
        dtype = dtypes.float32 if this_thread().autocast is not None and input.itemsize < 4 else input.dtype
        weights = None if target.ndim == input.ndim else _weights(target, weight, input, given["ignore_index"])
        if are_classes_divided:
            logs = widened(input) if call.name == "nll_loss" else log_probabilities(widened(input), 1)
            losses = _over_ranks(logs, target, weight, weights, given["ignore_index"], given.get("label_smoothing", 0))
        else:
            losses = widened(call.func(**given | {"reduction": "none"}))
        if reduction == "mean":
            return averaged(losses.sum(), losses.numel() if weights is None else completed(weights.sum())).to(dtype)
        return (losses.sum() if reduction == "sum" else losses).to(dtype)

    return loss


def _weights(target: Any, weight: Any, input: Any, ignore_index: int) -> Any:
    """What each label counts for. Looking that up also checks it."""
    table = ones(input.size(1), device=input.device) if weight is None else widened(weight.detach().full_tensor())
    labels = part_of(target)
    is_ignored = labels == ignore_index
    found = table.index_select(0, labels.masked_fill(is_ignored, 0).flatten()).view(labels.shape)
    return from_part(found.masked_fill(is_ignored, 0), target._placing)


def _over_ranks(logs: Any, target: Any, weight: Any, weights: Any, ignore_index: int, smoothing: float) -> Any:
    """Each example's loss, from log probabilities whose classes are divided."""
    classes = logs.size(1)
    weighted = logs if weight is None else logs * weight.view(-1, *[1] * (logs.ndim - 2))
    if weights is None:
        return -completed((weighted * (target * (1 - smoothing) + smoothing / classes)).sum(1))
    is_ignored = target == ignore_index
    found = logs.gather(1, target.masked_fill(is_ignored, 0).unsqueeze(1)).squeeze(1) * weights
    if smoothing:
        found = found * (1 - smoothing) + weighted.sum(1) * (smoothing / classes)
    return where(is_ignored, 0, -completed(found))
