"""Losses on class labels and class probabilities."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from clorch._operators.neural.classification_loops import LABEL_LOSS
from clorch._operators.neural.reduction import chosen_reduction, reduced, require_constant
from clorch._operators.reductions import rounded_to
from clorch._operators.shapes import has_dim, resized
from clorch._operators.softmax import log_softmax
from clorch._operators.toolkit import (
    FUNCTION,
    Array,
    Promote,
    Raw,
    Scalar,
    Tensor,
    bounds,
    checks,
    composite,
    dtypes,
    on_numpy,
    op,
    pointwise,
    xp,
)
from clorch._runtime.ir.arrays import logistic
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.ir.limit import Limit, within

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "nll_loss",
]


def _class_dim(input: Array | Spec | Tensor) -> int:
    return min(input.ndim - 1, 1)


def along_classes(vector: Any, input: Array | Spec | Tensor) -> Any:
    return vector.reshape((-1,) + (1,) * (input.ndim - 2))


def label_limits(input_spec: Spec, ignore_index: int) -> dict[str, Limit]:
    allowed = bounds.Bounds([(0, input_spec.shape[_class_dim(input_spec)] - 1), (ignore_index, ignore_index)])
    return {"target": Limit(tuple(allowed.spans), IndexError, "Target {} is out of bounds.")}


def labels_and_weights(
    input: Array | Spec, target: Array, weight: Array | None, ignore_index: int, dtype: Any
) -> tuple[Array, Array, Array]:
    """Labels that are safe to index with, which of them count, and their weights."""
    dim = _class_dim(input)
    target = xp.expand_dims(target.astype(np.int64), dim)
    labels, counts = xp.clip(target, 0, input.shape[dim] - 1), target != ignore_index
    return labels, counts, counts.astype(dtype) if weight is None else xp.where(counts, weight[labels], 0)


def nll_gradient(
    grad: Array,
    input_spec: Spec,
    target: Array,
    weight: Array | None,
    ignore_index: int,
    reduction: str,
    smoothing: Any,
) -> Array:
    dim, classes = _class_dim(input_spec), input_spec.shape[_class_dim(input_spec)]
    labels, counts, weights = labels_and_weights(input_spec, target, weight, ignore_index, grad.dtype)
    grad = xp.expand_dims(grad, dim) if reduction == "none" else grad / weights.sum() if reduction == "mean" else grad
    if smoothing is None and on_numpy():  # One pass over the classes, where the form below takes five.
        result = xp.zeros(input_spec.shape, grad.dtype)
        xp.put_along_axis(result, labels, xp.where(counts, -grad * weights, 0), dim)
        return result
    share = xp.where(labels == along_classes(xp.arange(classes), input_spec), weights, 0)
    if smoothing is not None:
        share = (1 - smoothing) * share + smoothing / classes * (
            1 if weight is None else along_classes(weight, input_spec)
        )
    return xp.where(counts, -grad * share, 0)


def _nll_shape(input_spec: Spec, target_spec: Spec, weight_spec: Spec | None, reduction: str) -> Shape | None:
    shape, dim = input_spec.shape, _class_dim(input_spec)
    if not has_dim(input_spec, dim) or target_spec.shape != resized(shape, dim):
        return None
    if weight_spec is not None and weight_spec.shape != (shape[dim],):
        return None
    return target_spec.shape if reduction == "none" else ()


@op(
    promote=Promote.MATCH,
    portable=True,
    gradient={"input": nll_gradient, "weight": None},
    limits=label_limits,
    flat_gradient=True,
    shape=_nll_shape,
    loops=LABEL_LOSS,
)
def _nll_loss(
    input: Array, target: Raw, weight: Array | None, ignore_index: int, reduction: str, smoothing: Scalar | None
) -> Array:
    require_label_shapes(input, target, weight)
    return label_loss(input, target, weight, ignore_index, reduction, smoothing)


def label_loss(
    input: Array, target: Array, weight: Array | None, ignore_index: int, reduction: str, smoothing: Any
) -> Array:
    dim = _class_dim(input)
    labels, counts, weights = labels_and_weights(input, target, weight, ignore_index, input.dtype)
    losses = xp.take_along_axis(input, labels, dim) * weights
    if smoothing is not None:
        spread = (input if weight is None else input * along_classes(weight, input)).sum(dim, keepdims=True)
        losses = (1 - smoothing) * losses + smoothing / input.shape[dim] * spread
    losses = xp.where(counts, -losses, 0).squeeze(dim)
    return losses if reduction == "none" else losses.sum() / weights.sum() if reduction == "mean" else losses.sum()


def require_label_shapes(input: Array | Spec, target: Array, weight: Array | None) -> None:
    if input.ndim == 0:
        raise ValueError("Expected 1 or more dimensions (got 0)")
    dim = _class_dim(input)
    if dim and input.shape[:1] != target.shape[:1]:
        raise ValueError(
            f"Expected input batch_size ({input.shape[0]}) to match target batch_size ({(*target.shape, 0)[0]})."
        )
    if target.dtype not in (np.int64, np.uint8):
        raise RuntimeError(f"expected class labels of dtype torch.int64, but found {dtypes.of(target)}")
    expected = input.shape[:dim] + input.shape[dim + 1 :]
    if target.shape != expected:
        raise RuntimeError(f"Expected target size {list(expected)}, got {list(target.shape)}")
    require_class_weights(weight, input.shape[dim])


def require_class_weights(weight: Any, classes: int) -> None:
    if weight is not None and weight.shape != (classes,):
        raise RuntimeError(
            f"weight needs one value for each of the {classes} classes, but it has shape {list(weight.shape)}"
        )


def _on_labels(input: Tensor, target: Tensor, weight: Tensor | None, *options: Any) -> Any:
    require_constant(weight, "weight")
    if input.ndim == 1 and target.ndim == 1:
        if len(target) != 1:
            raise ValueError(f"A 1D input is one sample, so it takes one target, not {len(target)}")
        target = target[0]
    return _nll_loss(input, target, weight, *options)


@composite()
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Any:
    return _on_labels(input, target, weight, ignore_index, chosen_reduction(size_average, reduce, reduction), None)


def chosen_smoothing(label_smoothing: float) -> float | None:
    if label_smoothing > 1:
        raise RuntimeError(f"label_smoothing={label_smoothing} lies outside [0, 1]")
    return label_smoothing if label_smoothing > 0 else None


def require_probabilities(target: Tensor, ignore_index: int) -> None:
    if not target.is_floating_point():
        raise RuntimeError(
            f"A target shaped like the input holds probabilities, so it must be floating point, not {target.dtype}"
        )
    if ignore_index >= 0:
        raise RuntimeError("ignore_index needs a target of class indices, not probabilities")


@composite()
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    reduction = chosen_reduction(size_average, reduce, reduction)
    if not isinstance(target, Tensor):
        raise TypeError(f"cross_entropy(): argument 'target' must be Tensor, not {type(target).__name__}")
    dim, smoothing = 1 if input.ndim != 1 else 0, chosen_smoothing(label_smoothing)
    log_probabilities = log_softmax(input, dim)
    if input._layout.shape != target._layout.shape:
        return _on_labels(log_probabilities, target, weight, ignore_index, reduction, smoothing)
    require_probabilities(target, ignore_index)
    require_class_weights(weight, input.size(dim))
    if smoothing is not None:
        target = target * (1 - smoothing) + smoothing / input.size(dim)
    terms = log_probabilities * target
    return reduced(-(terms if weight is None else terms * along_classes(weight, input)).sum(dim), reduction)


def _probability_limits() -> dict[str, Limit]:
    message = "all elements of {name} should be between 0 and 1"
    return {name: within(0, 1, RuntimeError, message.format(name=name)) for name in ("input", "target")}


@pointwise(
    forms=FUNCTION,
    promote=Promote.MATCH,
    gradient={
        "input": lambda grad, input, target: grad * (input - target) / xp.maximum(input * (1 - input), 1e-12),
        "target": lambda grad, input, rounded: -grad * xp.log(rounded(input / rounded(1 - input))),
    },
    limits=_probability_limits,
    node="BinaryCrossEntropyBackward0",
)
def _bernoulli_loss(input: Array, target: Array) -> Array:
    return (target - 1) * xp.maximum(xp.log1p(-input), -100) - target * xp.maximum(xp.log(input), -100)


def require_same_size(input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        raise ValueError(
            f"Target size ({target.shape}) differs from the input's ({input.shape}). Reshape one to match the other"
        )


def _weighted(losses: Tensor, weight: Tensor | None) -> Any:
    if weight is None:
        return losses
    checks.require_broadcastable_to(weight.shape, losses.shape)
    return (losses * weight).to(losses.dtype)


@composite()
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Any:
    require_same_size(input, target)
    return reduced(_weighted(_bernoulli_loss(input, target), weight), chosen_reduction(size_average, reduce, reduction))


def _log_sigmoid(input: Array) -> Array:
    return -xp.logaddexp(-input, 0)


def _logit_gradient(grad: Array, input: Array, target: Array, pos_weight: Array | None, rounded: Any) -> Array:
    probability = rounded(logistic(input))
    if pos_weight is None:
        return grad * (probability - target)
    positive = rounded(pos_weight * target)
    return grad * (rounded(rounded(rounded(positive + 1) - target) * probability) - positive)


def _label_gradient(grad: Array, input: Array, pos_weight: Array | None, rounded: Any) -> Array:
    if pos_weight is None:
        return -grad * input
    return grad * (rounded(_log_sigmoid(-input)) - rounded(pos_weight * rounded(_log_sigmoid(input))))


@pointwise(
    forms=FUNCTION,
    promote=Promote.COMMON,
    gradient={"input": _logit_gradient, "target": _label_gradient},
    node="BinaryCrossEntropyWithLogitsBackward0",
)
def _logistic_loss(input: Array, target: Array, pos_weight: Array | None, dtype: dtypes.dtype) -> Array:
    rounded = functools.partial(rounded_to, dtype=dtype)
    log_probability = rounded(_log_sigmoid(input))
    if pos_weight is not None:
        log_probability = rounded(log_probability * rounded(rounded(rounded(pos_weight - 1) * target) + 1))
    return rounded(rounded(1 - target) * input) - log_probability


@composite()
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Any:
    require_same_size(input, target)
    if not target.is_floating_point():
        raise RuntimeError(
            f"A {input.dtype} loss cannot be computed for a {target.dtype} target. Convert the target with .float()"
        )
    losses = _logistic_loss(input, target, pos_weight, target.dtype).to(target.dtype)
    return reduced(_weighted(losses, weight), chosen_reduction(size_average, reduce, reduction))
