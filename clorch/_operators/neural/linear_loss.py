"""A linear layer and the cross entropy of its logits, of which only a chunk of rows need exist at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.dispatch.promotion import promote_types
from clorch._core.transforms.tangents import is_dual
from clorch._operators.neural.chunking import LinearCrossEntropyOptions, accumulation_dtype, rows_in_chunk
from clorch._operators.neural.classification import (
    along_classes,
    chosen_smoothing,
    cross_entropy,
    label_limits,
    label_loss,
    labels_and_weights,
    nll_gradient,
    require_class_weights,
    require_label_shapes,
    require_probabilities,
)
from clorch._operators.neural.linear import linear
from clorch._operators.neural.reduction import chosen_reduction, require_constant
from clorch._operators.toolkit import Raw, Tensor, cast, composite, constant, dtypes, on_numpy, op, xp
from clorch._runtime.ir.arrays import matmul, summed_to
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.layout import Shape, Spec, spec_of
from clorch._runtime.ir.limit import Limit
from clorch._runtime.record.threads import this_thread
from clorch._runtime.system.deferred import jax

__all__ = ["linear_cross_entropy"]


def _by_chunks(chunk: Callable[..., tuple[Raw, list[Raw]]], arrays: Sequence[Raw], size: int) -> tuple[Raw, list[Raw]]:
    """`chunk` takes `size` rows of each array. Its first results are joined, and its others are added up."""

    def add_chunk(totals: list[Raw], rows: Sequence[Raw]) -> tuple[list[Raw], Raw]:
        own, terms = chunk(*rows)
        return [total + term for total, term in zip(totals, terms, strict=True)], own

    length = len(arrays[0])
    odd = length % size or size
    first, totals = chunk(*(array[:odd] for array in arrays))
    parts = [first]
    if on_numpy():
        for start in range(odd, length, size):
            totals, own = add_chunk(totals, [array[start : start + size] for array in arrays])
            parts.append(own)
    else:
        stacks = [array[odd:].reshape((length - odd) // size, size, *array.shape[1:]) for array in arrays]
        totals, stacked = jax.lax.scan(add_chunk, totals, stacks)
        parts.append(stacked.reshape(length - odd, *first.shape[1:]))
    return xp.concatenate(parts), totals


def _wide_dtype(array: Raw) -> Any:
    return dtypes.widened(dtypes.of(array))._numpy


def _product(left: Raw, right: Raw) -> Raw:
    """Half types are multiplied as they are, and summed in float32."""
    if on_numpy():
        return matmul(cast(left, _wide_dtype(right)), cast(right, _wide_dtype(right)))
    return xp.matmul(cast(left, right.dtype), right, preferred_element_type=_wide_dtype(right))


def _as_matrix(linear_weight: Raw) -> Raw:
    matrix = linear_weight.reshape(math.prod(linear_weight.shape[:-1]), linear_weight.shape[-1])
    return cast(matrix, _wide_dtype(matrix)) if on_numpy() else matrix  # Otherwise each chunk would convert it.


def _log_probabilities(rows: Raw, matrix: Raw, bias: Raw | None, outputs: Shape) -> Raw:
    logits = _product(rows, matrix.T).reshape(len(rows), *outputs)
    if bias is not None:
        logits = logits + cast(bias, logits.dtype)
    logits = logits - constant(logits).max(1, keepdims=True)
    return logits - xp.log(xp.exp(logits).sum(1, keepdims=True))


def _logits_spec(input: Raw | Spec, linear_weight: Raw | Spec) -> Spec:
    return spec_of((input.shape[0], *linear_weight.shape[:-1]), dtypes.float32, CPU)


def _losses_shape(logits: Spec) -> Shape:
    return logits.shape[:1] + logits.shape[2:]


def _widened(input: Raw, *arrays: Raw | None) -> list[Any]:
    return [None if array is None else cast(array, _wide_dtype(input)) for array in arrays]


def _smoothed(probabilities: Raw, smoothing: Raw | None, dtype: Any) -> Raw:
    probabilities = cast(probabilities, dtype)
    return probabilities if smoothing is None else probabilities * (1 - smoothing) + smoothing / probabilities.shape[1]


def _weighted(terms: Raw, weight: Raw | None) -> Raw:
    return terms if weight is None else terms * along_classes(weight, terms)


def _divisor(logits: Spec, target: Raw, weight: Raw | None, ignore_index: int, dtype: Any) -> Any:
    """What a mean divides the sum by."""
    if target.shape == logits.shape:
        return math.prod(_losses_shape(logits))
    return labels_and_weights(logits, target, weight, ignore_index, dtype)[2].sum()


def _for_each_loss(grad: Raw, logits: Spec, target: Raw, weight: Raw | None, ignore_index: int, reduction: str) -> Raw:
    if reduction == "mean":
        grad = grad / _divisor(logits, target, weight, ignore_index, grad.dtype)
    return xp.broadcast_to(grad, _losses_shape(logits))


def _projection_gradients(
    grad: Raw,
    input: Raw,
    linear_weight: Raw,
    bias: Raw | None,
    target: Raw,
    weight: Raw | None,
    smoothing: Raw | None,
    ignore_index: int,
    reduction: str,
    size: int,
    acc_dtype: dtypes.dtype,
    trains_weight: bool,
) -> tuple[Any, ...]:
    logits, matrix = _logits_spec(input, linear_weight), _as_matrix(linear_weight)
    weight, smoothing = _widened(input, weight, smoothing)

    def chunk(rows: Raw, targets: Raw, grads: Raw) -> tuple[Raw, list[Raw]]:
        found = _log_probabilities(rows, matrix, bias, logits.shape[1:])
        if target.shape == logits.shape:
            for_found = _weighted(_smoothed(targets, smoothing, found.dtype), weight) * -grads[:, None]
        else:
            for_found = nll_gradient(grads, found, targets, weight, ignore_index, "none", smoothing)
        for_logits = (for_found - xp.exp(found) * for_found.sum(1, keepdims=True)).reshape(len(rows), len(matrix))
        terms = [_product(for_logits.T, rows).reshape(linear_weight.shape)] if trains_weight else []
        if bias is not None:
            terms.append(summed_to(for_logits, (len(matrix),)).reshape(bias.shape))
        return cast(_product(for_logits, matrix), input.dtype), [cast(term, acc_dtype) for term in terms]

    grads = _for_each_loss(grad, logits, target, weight, ignore_index, reduction)
    for_input, totals = _by_chunks(chunk, [input, target, grads], size)
    return for_input, totals[0] if trains_weight else None, None if bias is None else totals[-1]


def _probability_gradients(
    grad: Raw,
    input: Raw,
    linear_weight: Raw,
    bias: Raw | None,
    target: Raw,
    weight: Raw | None,
    smoothing: Raw | None,
    ignore_index: int,
    reduction: str,
    size: int,
) -> tuple[Any, ...]:
    logits, matrix = _logits_spec(input, linear_weight), _as_matrix(linear_weight)
    weight, smoothing = _widened(input, weight, smoothing)

    def chunk(rows: Raw, targets: Raw, grads: Raw) -> tuple[Raw, list[Raw]]:
        terms = _log_probabilities(rows, matrix, bias, logits.shape[1:]) * -grads[:, None]
        for_weight = (terms * _smoothed(targets, smoothing, terms.dtype)).sum((0, *range(2, terms.ndim)))
        return _weighted(terms if smoothing is None else terms * (1 - smoothing), weight), [for_weight]

    grads = _for_each_loss(grad, logits, target, weight, ignore_index, reduction)
    for_target, (for_weight,) = _by_chunks(chunk, [input, target, grads], size)
    return for_target, for_weight


def _limits(input_spec: Spec, linear_weight_spec: Spec, target_spec: Spec, ignore_index: int) -> dict[str, Limit]:
    logits = _logits_spec(input_spec, linear_weight_spec)
    return {} if target_spec.shape == logits.shape else label_limits(logits, ignore_index)


def _shape(input_spec: Spec, linear_weight_spec: Spec, target_spec: Spec, reduction: str) -> Shape | None:
    logits = _logits_spec(input_spec, linear_weight_spec)
    if target_spec.shape not in (logits.shape, _losses_shape(logits)):
        return None
    return _losses_shape(logits) if reduction == "none" else ()


@op(
    portable=True,
    gradient={("input", "linear_weight", "bias"): _projection_gradients, ("target", "weight"): _probability_gradients},
    limits=_limits,
    shape=_shape,
    depth=lambda input_spec, linear_weight_spec, reduction: (
        linear_weight_spec.shape[0] * input_spec.shape[1]
        if reduction == "none"
        else linear_weight_spec.size * input_spec.shape[0]
    ),
)
def _chunked_cross_entropy(
    input: Raw,
    linear_weight: Raw,
    bias: Raw | None,
    target: Raw,
    weight: Raw | None,
    smoothing: Raw | None,
    ignore_index: int,
    reduction: str,
    size: int,
    acc_dtype: dtypes.dtype,
    trains_weight: bool,
) -> Raw:
    """The result of half types is float32. The gradient computes each chunk's logits again, so none are saved."""
    logits, matrix = _logits_spec(input, linear_weight), _as_matrix(linear_weight)
    weight, smoothing = _widened(input, weight, smoothing)
    if target.shape != logits.shape:
        require_label_shapes(logits, target, weight)

    def chunk(rows: Raw, targets: Raw) -> tuple[Raw, list[Raw]]:
        found = _log_probabilities(rows, matrix, bias, logits.shape[1:])
        if target.shape == logits.shape:
            return -_weighted(found * _smoothed(targets, smoothing, found.dtype), weight).sum(1), []
        return label_loss(found, targets, weight, ignore_index, "none", smoothing), []

    losses = _by_chunks(chunk, [input, target], size)[0]
    if reduction == "mean":
        return losses.sum() / _divisor(logits, target, weight, ignore_index, losses.dtype)
    return losses if reduction == "none" else losses.sum()


def _in_chunks(
    projection: tuple[Any, ...],
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
    size: int,
    acc_dtype: dtypes.dtype,
) -> Any:
    if (autocast := this_thread().autocast) is not None:
        projection = autocast("linear", projection) or projection
    input, linear_weight, _ = projection
    if others := {each.dtype for each in projection if each is not None} - {input.dtype}:
        raise RuntimeError(f"linear_cross_entropy: the input is {input.dtype}, but a parameter is {others.pop()}")
    if not input.is_floating_point():
        raise NotImplementedError(f'"linear_cross_entropy" not implemented for {input.dtype}')
    require_class_weights(weight, len(linear_weight))
    if target.shape == (len(input), *linear_weight.shape[:-1]):
        require_probabilities(target, ignore_index)
    else:
        require_constant(weight, "weight")
        weight = None if weight is None else weight.detach()
    smoothing, reduction = chosen_smoothing(label_smoothing), chosen_reduction(None, None, reduction)
    trains_weight = linear_weight.requires_grad or is_dual(linear_weight)
    return _chunked_cross_entropy(
        *projection, target, weight, smoothing, ignore_index, reduction, size, acc_dtype, trains_weight
    )


@composite()
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: LinearCrossEntropyOptions | None = None,
) -> Any:
    outputs = linear_weight.shape[:-1]
    if input.ndim not in (1, 2) or not outputs or input.size(-1) != linear_weight.size(-1):
        raise RuntimeError(
            "Expected an input of shape (F) or (N, F) and a linear_weight of shape (C, *, F), "
            f"but got {list(input.shape)} and {list(linear_weight.shape)}"
        )
    if len(outputs) > 1 and input.ndim == 1:
        raise RuntimeError(f"A linear_weight of shape {list(linear_weight.shape)} needs a batched input")
    if linear_bias is not None and linear_bias.shape != outputs:
        raise RuntimeError(f"Expected linear_bias of shape {list(outputs)}, but got {list(linear_bias.shape)}")
    if ignore_index is not None and target.is_floating_point():
        raise RuntimeError("ignore_index cannot be given with a target of class probabilities")
    ignore_index, narrow = -100 if ignore_index is None else ignore_index, input.dtype
    wide = narrow if options is None else accumulation_dtype(options, narrow)

    def widened(tensor: Tensor | None) -> Any:
        return tensor.to(wide) if tensor is not None and tensor.dtype is narrow else tensor

    is_divisible = input.ndim == 2 and input.numel() and linear_weight.numel()
    if options is not None and is_divisible and (size := rows_in_chunk(options, input, outputs.numel())) < len(input):
        projection = (input, linear_weight, linear_bias)
        if options.acc_policy == "accurate" or input.is_cpu:
            projection = (widened(input), widened(linear_weight), widened(linear_bias))
        loss = _in_chunks(projection, target, weight, ignore_index, reduction, label_smoothing, size, wide)
        return loss.to(promote_types(narrow, target.dtype))
    bias = None if linear_bias is None else linear_bias.flatten()
    loss = cross_entropy(
        linear(widened(input), widened(linear_weight.flatten(0, -2)), widened(bias)).unflatten(-1, outputs),
        widened(target),
        widened(weight),
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )
    return loss if wide is narrow else loss.to(narrow)
