"""The functions and methods for kinds of tensor that clorch does not have. Each says so when it is called."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from clorch._core.support.refusals import refusal
from clorch._operators.toolkit import method

__all__ = [
    "empty_quantized",
    "int_repr",
    "q_per_channel_axis",
    "q_per_channel_scales",
    "q_per_channel_zero_points",
    "q_scale",
    "q_zero_point",
    "quantize_per_channel",
    "quantize_per_tensor",
    "quantize_per_tensor_dynamic",
    "quantized_batch_norm",
    "quantized_max_pool1d",
    "quantized_max_pool2d",
    "quantized_max_pool3d",
]


def _quantized(name: str) -> Callable[..., NoReturn]:
    return refusal(
        name, "clorch has no quantized tensors. Use bfloat16, or keep the integers and their scale in separate tensors"
    )


def nested(name: str) -> Callable[..., NoReturn]:
    return refusal(name, "clorch has no nested tensors. Pad to one length, and keep a mask beside the tensor")


empty_quantized = _quantized("empty_quantized")
int_repr = method(_quantized("int_repr"))
q_per_channel_axis = method(_quantized("q_per_channel_axis"))
q_per_channel_scales = method(_quantized("q_per_channel_scales"))
q_per_channel_zero_points = method(_quantized("q_per_channel_zero_points"))
q_scale = method(_quantized("q_scale"))
q_zero_point = method(_quantized("q_zero_point"))
quantize_per_channel = _quantized("quantize_per_channel")
quantize_per_tensor = _quantized("quantize_per_tensor")
quantize_per_tensor_dynamic = _quantized("quantize_per_tensor_dynamic")
quantized_batch_norm = _quantized("quantized_batch_norm")
quantized_max_pool1d = _quantized("quantized_max_pool1d")
quantized_max_pool2d = _quantized("quantized_max_pool2d")
quantized_max_pool3d = _quantized("quantized_max_pool3d")

method(_quantized("qscheme"))
method(nested("to_padded_tensor"))
method(refusal("to_mkldnn", "clorch does not use oneDNN's layouts. Keep the tensor as it is"))
for _device in ("ipu", "mtia", "xpu"):
    method(refusal(_device, 'the devices of clorch are "cpu" and "cuda", which is whichever accelerator JAX finds'))
