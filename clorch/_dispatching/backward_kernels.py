"""Kernels of PyTorch's backward operators. Most differentiate the forward function on clorch's own tape."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tape.saved import packing
from clorch._core.tensor.base import Tensor
from clorch._dispatching import primitives
from clorch._dispatching.calls import tensors_in
from clorch._dispatching.functions import REDUCTIONS, methods
from clorch._operators.neural.unpooling import max_pool2d_with_indices_backward
from clorch._operators.slicing import sliced
from clorch._operators.softmax import _softmax_backward_data
from clorch._runtime.record.threads import this_thread
from clorch.autograd import grad, inference_mode
from clorch.nn import functional as F
from clorch.nn._dense_exports import native_dropout_backward
from clorch.nn._spatial_exports import convolution

Kernel = Callable[..., Any]


def pulled(function: Kernel, inputs: Sequence[Any], grads: Sequence[Any], wanted: Sequence[bool]) -> tuple[Any, ...]:
    """The gradient of each wanted input, given one or None for each tensor that `function` returns."""
    is_recorded = this_thread().grad and any(each.requires_grad for each in tensors_in([inputs, grads]))
    with inference_mode(False), packing(None):
        own = [each if each is None or is_recorded else each.detach() for each in inputs]
        own = [each if each is None else each.clone() for each in own]
        varied: dict[Any, Tensor] = {
            place: own[place].requires_grad_() for place, is_wanted in enumerate(wanted) if is_wanted
        }
        # Further copies, since the function may write to its arguments.
        outputs = tensors_in(function(*[each if each is None else each.clone() for each in own]))
        pairs = [pair for pair in zip(outputs, grads, strict=False) if pair[1] is not None and pair[0].requires_grad]
        if not pairs or not varied:
            return (None,) * len(inputs)
        roots, seeds = zip(*pairs, strict=True)
        found = grad(roots, varied, seeds, create_graph=is_recorded, allow_unused=True)
    return tuple(found.get(place) for place in range(len(inputs)))


def _of_input(function: Kernel) -> Kernel:
    """The backward operator that takes a gradient and then the arguments of `function`."""

    def backward(grad_output: Tensor, self: Tensor, *args: Any, **kwargs: Any) -> Any:
        return pulled(lambda input: function(input, *args, **kwargs), [self], [grad_output], [True])[0]

    return backward


def _of_zeros(function: Kernel) -> Kernel:
    """The same for a linear function, with the input's shape in the place of the input."""
    return lambda grad_output, shape, *args: _of_input(function)(grad_output, grad_output.new_zeros(shape), *args)


def _of_loss(loss: Kernel, *names: str) -> Kernel:
    def reduced(input: Tensor, target: Tensor, reduction: int, *settings: Any) -> Any:
        return loss(input, target, reduction=REDUCTIONS[reduction], **dict(zip(names, settings, strict=True)))

    return _of_input(reduced)


def _convolution(grad_output: Tensor, input: Tensor, weight: Tensor, bias_sizes: Any, *settings: Any) -> Any:
    bias = weight.new_zeros(grad_output.size(1)) if settings[-1][2] else None
    return pulled(
        lambda *tensors: convolution(*tensors, *settings[:-1]), [input, weight, bias], [grad_output], settings[-1]
    )


def _standardized(input: Tensor, mean: Tensor, rstd: Tensor, dims: Sequence[int]) -> Any:
    """`(input - mean) * rstd`, with the derivatives of statistics over `dims`. `rstd` holds the epsilon."""
    input, mean, rstd = input.to(rstd.dtype), mean.detach(), rstd.detach()
    own_mean = input.mean(dims, keepdim=True)
    centred = input - mean - (own_mean - own_mean.detach())
    variance = (centred * centred).mean(dims, keepdim=True)
    return centred * rstd * (1 + rstd * rstd * (variance - variance.detach())).rsqrt()


def _affine(grad_out: Tensor, standardize: Kernel, tensors: Sequence[Any], shape: Sequence[int], mask: Any) -> Any:
    def normalize(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> Any:
        result = standardize(input)
        result = result if weight is None else result * weight.reshape(shape)
        return (result if bias is None else result + bias.reshape(shape)).to(input.dtype)

    return pulled(
        normalize,
        tensors,
        [grad_out],
        [is_wanted and each is not None for is_wanted, each in zip(mask, tensors, strict=True)],
    )


def _by_channel(grad_out: Tensor, standardize: Kernel, input: Tensor, weight: Tensor | None, mask: Any) -> Any:
    weight = input.new_ones(input.size(1)) if weight is None else weight
    shape = [input.size(1), *[1] * (input.ndim - 2)]
    return _affine(grad_out, standardize, [input, weight, weight.new_zeros(weight.shape)], shape, mask)


def _layer_norm(grad_out: Tensor, input: Tensor, shape: Any, mean: Tensor, rstd: Tensor, *rest: Any) -> Any:
    dims = list(range(-len(shape), 0))
    return _affine(grad_out, lambda each: _standardized(each, mean, rstd, dims), [input, *rest[:2]], shape, rest[2])


def _batch_norm(grad_out: Tensor, input: Tensor, weight: Tensor | None, *statistics: Any) -> Any:
    running_mean, running_var, mean, rstd, train, eps, mask = statistics
    shape = [input.size(1), *[1] * (input.ndim - 2)]

    def standardize(each: Tensor) -> Any:
        if train:
            return _standardized(each, mean.view(shape), rstd.view(shape), [0, *range(2, input.ndim)])
        return (each - running_mean.view(shape)) * (running_var.view(shape) + eps).rsqrt()

    return _by_channel(grad_out, standardize, input, weight, mask)


def _group_norm(grad_out: Tensor, input: Tensor, mean: Tensor, rstd: Tensor, weight: Tensor | None, *rest: Any) -> Any:
    examples, channels, places, groups, mask = rest

    def standardize(each: Tensor) -> Any:
        grouped = each.reshape(examples, groups, channels // groups * places)
        return _standardized(grouped, mean[..., None], rstd[..., None], [2]).reshape(each.shape)

    return _by_channel(grad_out, standardize, input, weight, mask)


def _embedding(grad_output: Tensor, indices: Tensor, num_weights: int, padding_idx: int, by_frequency: bool) -> Any:
    def look_up(table: Tensor) -> Any:
        return F.embedding(indices, table, None if padding_idx < 0 else padding_idx, scale_grad_by_freq=by_frequency)

    return _of_zeros(look_up)(grad_output, (num_weights, grad_output.size(-1)))


def _nll_loss(input: Tensor, target: Tensor, weight: Any, reduction: int, ignore_index: int, total_weight: Any) -> Any:
    return F.nll_loss(input, target, weight, ignore_index=ignore_index, reduction=REDUCTIONS[reduction])


def _attention(grad_out: Tensor, *arguments: Any, **options: Any) -> Any:
    *inputs, _, _, dropout_p, is_causal = arguments
    attend = functools.partial(primitives.attention, dropout_p=dropout_p, is_causal=is_causal, **options)
    return pulled(attend, inputs, [grad_out], [True] * 3)


def _of_maxima(rank: int, grad_output: Tensor, self: Tensor, *rest: Any) -> Any:
    """The indices of the maxima come last."""
    planes = grad_output.new_zeros(self.shape).flatten(-rank)
    return planes.scatter_add(-1, rest[-1].flatten(-rank), grad_output.flatten(-rank)).view(self.shape)


def _of_resampling(upsample: Kernel, grad_output: Tensor, output_size: Any, input_size: Any, *rest: Any) -> Any:
    return _of_zeros(upsample)(grad_output, input_size, output_size, *rest)


def _elu(grad_output: Tensor, alpha: float, scale: float, input_scale: float, is_result: bool, given: Tensor) -> Any:
    below = given + alpha * scale if is_result else alpha * scale * (given * input_scale).exp()
    return grad_output * (below * input_scale).masked_fill(given > 0, scale)


def _log_softmax(grad_output: Tensor, output: Tensor, dim: int, input_dtype: Any) -> Any:
    return (grad_output - output.exp() * grad_output.sum(dim, keepdim=True)).to(input_dtype)


KERNELS: dict[str, Kernel] = {
    "_adaptive_avg_pool2d_backward": lambda grad, self: _of_input(F.adaptive_avg_pool2d)(grad, self, grad.shape[-2:]),
    "_adaptive_avg_pool3d_backward": lambda grad, self: _of_input(F.adaptive_avg_pool3d)(grad, self, grad.shape[-3:]),
    "_log_softmax_backward_data": _log_softmax,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention,
    "_softmax_backward_data": _softmax_backward_data,
    "avg_pool2d_backward": _of_input(F.avg_pool2d),
    "avg_pool3d_backward": _of_input(F.avg_pool3d),
    "binary_cross_entropy_backward": _of_input(
        lambda self, target, weight=None, reduction=1: F.binary_cross_entropy(
            self, target, weight, reduction=REDUCTIONS[reduction]
        )
    ),
    "convolution_backward": _convolution,
    "diagonal_backward": _of_zeros(methods.diagonal),
    "elu_backward": _elu,
    "embedding_dense_backward": _embedding,
    "gelu_backward": _of_input(F.gelu),
    "glu_backward": _of_input(F.glu),
    "hardshrink_backward": _of_input(F.hardshrink),
    "hardsigmoid_backward": _of_input(F.hardsigmoid),
    "hardswish_backward": _of_input(F.hardswish),
    "hardtanh_backward": _of_input(F.hardtanh),
    "huber_loss_backward": _of_loss(F.huber_loss, "delta"),
    "leaky_relu_backward": lambda grad, self, slope, is_result: grad.where(self > 0, grad * slope),
    "log_sigmoid_backward": lambda grad, self, buffer: grad * (-self).sigmoid(),
    "logit_backward": _of_input(methods.logit),
    "max_pool2d_with_indices_backward": max_pool2d_with_indices_backward,
    "max_pool3d_with_indices_backward": functools.partial(_of_maxima, 3),
    "mish_backward": _of_input(F.mish),
    "mse_loss_backward": _of_loss(F.mse_loss),
    "native_batch_norm_backward": _batch_norm,
    "native_dropout_backward": native_dropout_backward,
    "native_group_norm_backward": _group_norm,
    "native_layer_norm_backward": _layer_norm,
    "nll_loss2d_backward": _of_input(_nll_loss),
    "nll_loss_backward": _of_input(_nll_loss),
    "select_backward": _of_zeros(methods.select),
    "sigmoid_backward": lambda grad, output: grad * ((1 - output) * output).conj(),
    "silu_backward": _of_input(F.silu),
    "slice_backward": _of_zeros(sliced),
    "smooth_l1_loss_backward": _of_loss(F.smooth_l1_loss, "beta"),
    "soft_margin_loss_backward": _of_loss(F.soft_margin_loss),
    "softplus_backward": _of_input(F.softplus),
    "softshrink_backward": _of_input(F.softshrink),
    "tanh_backward": lambda grad, output: grad * (1 - output * output).conj(),
    "threshold_backward": lambda grad, self, threshold: grad.masked_fill(self <= threshold, 0),
    "unfold_backward": _of_zeros(methods.unfold),
}
for _rank in (2, 3):
    for _kind in ("adaptive", "fractional"):
        KERNELS[f"{_kind}_max_pool{_rank}d_backward"] = functools.partial(_of_maxima, _rank)
for _name, _forward in primitives.KERNELS.items():
    if "_pad" in _name:
        KERNELS[f"{_name}_backward"] = _of_input(_forward)
    elif "upsample" in _name:
        KERNELS[f"{_name}_backward"] = functools.partial(_of_resampling, _forward)
