"""Gradients written with operators, so that a handler sees a backward pass as it would in PyTorch.

A rule's parameters are picked by name: `grad` or `grads`; `result`, `results`, or `others` for all but the first; an
argument of the schema, or `arguments` for all that are no tensors, in their places. A name with `_shape`, `_dtype` or
`_place` (the layout and the offset) saves no tensor. A tuple of names shares one rule, which takes `wanted`. Rules
serve real numbers, and may leave a gradient broadcast.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tensor import checks
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.placement import Placement
from clorch._dispatching.namespaces import aten

Rules = dict[Any, Callable[..., Any]]


def _same(grad: Tensor) -> Tensor:
    return grad


def _zeros(grad: Tensor) -> Any:
    return aten.zeros_like.default(grad)


def _scaled(grad: Tensor, factor: Any) -> Any:
    return grad if factor == 1 else aten.mul.Scalar(grad, factor)


def _reshaped(grad: Tensor, self_shape: Sequence[int]) -> Any:
    return grad.reshape(self_shape)


def _spread(grad: Tensor, self_shape: Sequence[int], dim: Any = None, keepdim: bool = False) -> Any:
    for axis in sorted(checks.reduced_axes(dim, len(self_shape))) if dim and not keepdim else ():
        grad = grad.unsqueeze(axis)
    return grad.expand(self_shape)


def _averaged(grad: Tensor, self_shape: Sequence[int], dim: Any = None, keepdim: bool = False) -> Any:
    count = math.prod(self_shape[axis] for axis in checks.reduced_axes(dim, len(self_shape)))
    return aten.div.Scalar(_spread(grad, self_shape, dim, keepdim), count)


def _is_transposed(place: Any) -> bool:
    return bool(place[0].strides == (1, place[0].shape[0]))


def _of_right(grad: Tensor, left: Tensor, is_by_columns: bool) -> Any:
    """Laid out as the factor is, so that a linear layer's weight gets its gradient with no copy."""
    return grad.t().mm(left).t() if is_by_columns else left.t().mm(grad)


def _pieces(grad: Tensor, tensors_shape: Sequence[Any], dim: int) -> Any:
    lengths = [shape[dim] if len(shape) == grad.ndim else 0 for shape in tensors_shape]
    ends = list(itertools.accumulate(lengths))
    return [
        aten.slice.Tensor(grad, dim, end - length, end) if len(shape) == grad.ndim else grad.new_zeros(shape)
        for shape, length, end in zip(tensors_shape, lengths, ends, strict=True)
    ]


def _indexed(grad: Tensor, self_shape: Sequence[int], indices: Any) -> Any:
    return aten.index_put.default(grad.new_zeros(self_shape), indices, grad, True)


def _convolution(grad: Tensor, input: Tensor, weight: Tensor, bias_shape: Any, arguments: Any, wanted: Any) -> Any:
    return aten.convolution_backward.default(grad, input, weight, bias_shape or [0], *arguments[3:], wanted)


def _layer_norm(
    grad: Tensor, input: Tensor, normalized_shape: Any, others: Any, weight: Any, bias: Any, wanted: Any
) -> Any:
    return aten.native_layer_norm_backward.default(grad, input, normalized_shape, *others, weight, bias, wanted)


def _batch_norm(
    grad: Tensor,
    input: Tensor,
    weight: Any,
    running_mean: Any,
    running_var: Any,
    others: Any,
    arguments: Any,
    wanted: Any,
) -> Any:
    statistics = (running_mean, running_var, *others)
    return aten.native_batch_norm_backward.default(grad, input, weight, *statistics, arguments[5], arguments[7], wanted)


def _group_norm(grad: Tensor, input: Tensor, others: Any, weight: Any, arguments: Any, wanted: Any) -> Any:
    return aten.native_group_norm_backward.default(grad, input, *others, weight, *arguments[3:7], wanted)


def _attention(
    grad: Tensor,
    query: Any,
    key: Any,
    value: Any,
    results: Any,
    arguments: Any,
    attn_mask: Any,
    scale: Any,
    wanted: Any,
) -> Any:
    backward = aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    return backward(grad, query, key, value, *results, *arguments[3:5], attn_mask=attn_mask, scale=scale)


def _embedding(grad: Tensor, indices: Tensor, weight_shape: Any, padding_idx: int, scale_grad_by_freq: bool) -> Any:
    return aten.embedding_dense_backward.default(grad, indices, weight_shape[0], padding_idx, scale_grad_by_freq)


def _nll_loss(name: str) -> Rules:
    def rule(grad: Tensor, self: Tensor, target: Tensor, weight: Any, arguments: Any, others: Any) -> Any:
        return getattr(aten, name).default(grad, self, target, weight, *arguments[3:], others[0])

    return {"self": rule}


def _softmax(name: str) -> Rules:
    return {"self": lambda grad, result, dim, self_dtype: getattr(aten, name).default(grad, result, dim, self_dtype)}


def _as_strided(grad: Tensor, self_place: Any, result_place: Any) -> Any:
    return Placement(*self_place, *result_place).scatter(grad)


_QUOTIENT: Rules = {
    "self": lambda grad, other: grad / other,
    "other": lambda grad, self, other: -grad * (self / other / other),
}
_JOINED: Rules = {"self": lambda grads, dim: aten.cat.default(grads, dim)}

# By overload, or by name for all of its overloads. An in-place operator has the rules of the one that it stores.
RULES: dict[str, Rules] = {
    "_adaptive_avg_pool2d": {"self": lambda grad, self: aten._adaptive_avg_pool2d_backward.default(grad, self)},
    "_log_softmax": _softmax("_log_softmax_backward_data"),
    "_safe_softmax": _softmax("_softmax_backward_data"),
    "_scaled_dot_product_flash_attention_for_cpu": {("query", "key", "value"): _attention},
    "_softmax": _softmax("_softmax_backward_data"),
    "_to_copy": {"self": lambda grad, self_dtype, self_place: grad.to(self_place[0].device, self_dtype)},
    "_unsafe_view": {"self": _reshaped},
    "abs": {"self": lambda grad, self: grad * self.sgn()},
    "add": {"self": _same, "other": lambda grad, alpha: _scaled(grad, alpha)},
    "addmm.default": {
        "self": lambda grad, beta: _scaled(grad, beta),
        "mat1": lambda grad, mat2, alpha: _scaled(grad.mm(mat2.t()), alpha),
        "mat2": lambda grad, mat1, mat2_place, alpha: _scaled(_of_right(grad, mat1, _is_transposed(mat2_place)), alpha),
    },
    "alias": {"self": _same},
    "as_strided": {"self": _as_strided},
    "avg_pool2d": {"self": lambda grad, self, arguments: aten.avg_pool2d_backward.default(grad, self, *arguments[1:])},
    "baddbmm.default": {
        "self": lambda grad, beta: _scaled(grad, beta),
        "batch1": lambda grad, batch2, alpha: _scaled(grad.bmm(batch2.transpose(1, 2)), alpha),
        "batch2": lambda grad, batch1, alpha: _scaled(batch1.transpose(1, 2).bmm(grad), alpha),
    },
    "bmm.default": {
        "self": lambda grad, mat2: grad.bmm(mat2.transpose(1, 2)),
        "mat2": lambda grad, self: self.transpose(1, 2).bmm(grad),
    },
    "cat": {"tensors": _pieces},
    "clone": {"self": _same},
    "constant_pad_nd": {"self": lambda grad, pad: aten.constant_pad_nd.default(grad, [-each for each in pad])},
    "convolution": {("input", "weight", "bias"): _convolution},
    "copy": {"self": _zeros, "src": lambda grad, src_place: grad.to(src_place[0].device)},
    "cos": {"self": lambda grad, self: grad * -self.sin()},
    "div.Scalar": _QUOTIENT,
    "div.Tensor": _QUOTIENT,
    "dot": {"self": lambda grad, tensor: grad * tensor, "tensor": lambda grad, self: grad * self},
    "embedding": {"weight": _embedding},
    "exp": {"self": lambda grad, result: grad * result},
    "expand": {"self": _same},
    "fill": {"self": _zeros, "value": lambda grad: grad.sum()},
    "gelu": {"self": lambda grad, self, approximate: aten.gelu_backward.default(grad, self, approximate=approximate)},
    "index": {"self": _indexed},
    "log": {"self": lambda grad, self: grad / self},
    "masked_fill": {
        "self": lambda grad, mask: grad.masked_fill(mask, 0),
        "value": lambda grad, mask: grad.masked_fill(~mask, 0).sum(),
    },
    "max_pool2d_with_indices": {
        "self": lambda grad, self, arguments, others: aten.max_pool2d_with_indices_backward.default(
            grad, self, *arguments[1:], others[0]
        )
    },
    "mean": {"self": _averaged},
    "mm.default": {
        "self": lambda grad, mat2: grad.mm(mat2.t()),
        "mat2": lambda grad, self, mat2_place: _of_right(grad, self, _is_transposed(mat2_place)),
    },
    "mse_loss": {
        "self": lambda grad, self, target, reduction: aten.mse_loss_backward.default(grad, self, target, reduction),
        "target": lambda grad, self, target, reduction: aten.mse_loss_backward.default(grad, target, self, reduction),
    },
    "mul": {"self": lambda grad, other: grad * other, "other": lambda grad, self: grad * self},
    "mv": {"self": lambda grad, vec: grad.unsqueeze(1) * vec, "vec": lambda grad, self: self.t().mv(grad)},
    "native_batch_norm": {("input", "weight", "bias"): _batch_norm},
    "native_group_norm": {("input", "weight", "bias"): _group_norm},
    "native_layer_norm": {("input", "weight", "bias"): _layer_norm},
    "neg": {"self": lambda grad: -grad},
    "nll_loss2d_forward": _nll_loss("nll_loss2d_backward"),
    "nll_loss_forward": _nll_loss("nll_loss_backward"),
    "permute": {"self": lambda grad, dims: grad.permute(sorted(range(len(dims)), key=lambda at: dims[at] % len(dims)))},
    "pow.Tensor_Scalar": {
        "self": lambda grad, self, exponent: grad * (self.pow(exponent - 1.0) * exponent) if exponent else _zeros(grad)
    },
    "reciprocal": {"self": lambda grad, result: -grad * (result * result)},
    "relu": {"self": lambda grad, result: aten.threshold_backward.default(grad, result, 0)},
    "rsqrt": {"self": lambda grad, result: -0.5 * grad * result.pow(3)},
    "rsub": {"self": lambda grad, alpha: _scaled(-grad, alpha), "other": _same},
    "select": {"self": lambda grad, self_shape, dim, index: aten.select_backward.default(grad, self_shape, dim, index)},
    "sigmoid": {"self": lambda grad, result: aten.sigmoid_backward.default(grad, result)},
    "silu": {"self": lambda grad, self: aten.silu_backward.default(grad, self)},
    "sin": {"self": lambda grad, self: grad * self.cos()},
    "slice": {
        "self": lambda grad, self_shape, dim, start, end, step: aten.slice_backward.default(
            grad, self_shape, dim, start or 0, self_shape[dim] if end is None else end, step
        )
    },
    "split": _JOINED,
    "split_with_sizes": _JOINED,
    "sqrt": {"self": lambda grad, result: grad / aten.mul.Scalar(result, 2)},
    "squeeze": {"self": _reshaped},
    "stack": {"tensors": lambda grad, dim: [grad.select(dim, index) for index in range(grad.size(dim))]},
    "sub": {"self": _same, "other": lambda grad, alpha: _scaled(-grad, alpha)},
    "sum": {"self": _spread},
    "t": {"self": lambda grad: grad.t()},
    "tanh": {"self": lambda grad, result: aten.tanh_backward.default(grad, result)},
    "transpose": {"self": lambda grad, dim0, dim1: grad.transpose(dim0, dim1)},
    "unbind": {"self": lambda grads, dim: aten.stack.default(grads, dim)},
    "unsqueeze": {"self": lambda grad, dim: grad.squeeze(dim)},
    "view.default": {"self": _reshaped},
    "where.self": {
        "self": lambda grad, condition: grad.where(condition, 0),
        "other": lambda grad, condition: aten.where(condition, 0, grad),
    },
}
for _name in ("bernoulli", "cauchy", "exponential", "geometric", "log_normal", "normal", "random", "uniform", "zero"):
    RULES[f"{_name}_"] = {"self": _zeros, "p": lambda: None}
RULES |= {name: {"self": _zeros, "mean": _zeros, "std": _zeros} for name in ("bernoulli", "normal", "poisson")}
