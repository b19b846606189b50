"""Convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from clorch._operators.neural.convolution_forms import TINY, Geometry, convolve, in_working_precision
from clorch._operators.neural.convolution_loops import CONVOLUTION
from clorch._operators.neural.windows import Sizes
from clorch._operators.shapes import checked
from clorch._operators.toolkit import (
    Array,
    Delegation,
    Promote,
    Tensor,
    by_layout,
    cast,
    checks,
    composite,
    formats,
    op,
    xp,
)
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.ir.sizes import is_symbolic

__all__ = ["conv1d", "conv2d", "conv3d", "conv_tbc"]


def require_fit(input: Spec, weight: Spec, bias: Spec | None, groups: int, channels: int, features: int) -> None:
    """`weight` takes `channels` channels to `features`."""
    if weight.shape[0] % groups or weight.shape[0] < groups:
        raise RuntimeError(
            f"Given groups={groups}, expected the weight's {weight.shape[0]} filters to be divisible by it"
        )
    if input.shape[1] != channels:
        raise RuntimeError(
            f"Given groups={groups}, weight of size {list(weight.shape)}, expected input{list(input.shape)} to have "
            f"{channels} channels, but got {input.shape[1]} channels instead"
        )
    if bias is not None and bias.shape != (features,):
        raise RuntimeError(
            f"A weight of shape {list(weight.shape)} needs a bias of shape [{features}], not {list(bias.shape)}"
        )
    if 0 in weight.shape[2:]:
        raise RuntimeError(f"The kernel is empty: the weight has shape {list(weight.shape)}")
    if 0 in input.shape[2:] and 0 not in input.shape[:2]:
        raise RuntimeError(f"Only the batch and the channels may be empty, but got input of size {list(input.shape)}")


def _convolved_shape(
    input_spec: Spec,
    weight_spec: Spec,
    bias_spec: Spec | None,
    stride: Shape,
    before: Shape,
    after: Shape,
    dilation: Shape,
    groups: int,
) -> Shape:
    """Raises if the operands do not fit. The body passes arrays for the specs."""
    sizes, kernel = input_spec.shape, weight_spec.shape
    require_fit(input_spec, weight_spec, bias_spec, groups, kernel[1] * groups, kernel[0])
    shape = [sizes[0], kernel[0] if sizes[1] else 0]
    for dim, step in enumerate(stride):
        room = sizes[dim + 2] + before[dim] + after[dim] - dilation[dim] * (kernel[dim + 2] - 1) - 1
        if not is_symbolic(room) and room < 0:
            reach = [spacing * (size - 1) + 1 for size, spacing in zip(kernel[2:], dilation, strict=True)]
            padded = list(map(sum, zip(sizes[2:], before, after, strict=True)))
            raise RuntimeError(
                f"The kernel spans {reach}, more than the padded input, {padded}. Use a larger input or more padding"
            )
        shape.append(room // step + 1)
    return tuple(shape)


@op(
    promote=Promote.MATMUL,
    strides=formats.channels_last_if_any,
    saves=("input", "weight"),
    shape=checked(_convolved_shape),
    loops=CONVOLUTION,
    depth=lambda weight_spec: weight_spec.size // max(weight_spec.shape[0], 1),
)
def _convolution(
    input: Array,
    weight: Array,
    bias: Array | None,
    stride: Shape,
    before: Shape,
    after: Shape,
    dilation: Shape,
    groups: int,
) -> Array:
    batch, _, *sizes = _convolved_shape(input, weight, bias, stride, before, after, dilation, groups)
    if not input.shape[1]:  # With no channels to read, PyTorch gives none either.
        weight, bias = weight[:0], None
    geometry = Geometry(stride, tuple(zip(before, after, strict=True)), dilation, groups)
    weight, data, bias = in_working_precision(batch * math.prod(sizes), TINY, weight, input, bias)
    result = convolve(xp.moveaxis(data, 1, -1), xp.moveaxis(weight, (1, 0), (-2, -1)), geometry)
    return cast(xp.moveaxis(result if bias is None else result + bias, -1, 1), input.dtype)


def _sides(padding: Sizes | str, weight: Tensor, stride: Sequence[int], dilation: Sequence[int]) -> tuple[Shape, Shape]:
    """What is added before each spatial dimension, and after."""
    if not isinstance(padding, str):
        sizes = checks.per_dim(padding, len(stride), "padding")
        if min(sizes) < 0:
            raise RuntimeError(f"negative padding is not supported, but got {list(sizes)}")
        return sizes, sizes
    if padding == "valid":
        return (0,) * len(stride), (0,) * len(stride)
    if padding != "same":
        raise RuntimeError(f"Invalid padding string: '{padding}'. Use 'valid' or 'same'")
    if max(stride) > 1:
        raise RuntimeError("padding='same' needs a stride of 1")
    totals = [step * (size - 1) for size, step in zip(weight.shape[2:], dilation, strict=True)]
    return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)


def checked_steps(
    name: str, spatial: int, input: Tensor, weight: Tensor, stride: Sizes, dilation: Sizes, groups: int
) -> tuple[Sequence[int], Sequence[int]]:
    """The strides and dilations, once the arguments that every convolution has are found valid."""
    if not isinstance(weight, Tensor):
        raise TypeError(f"{name}(): argument 'weight' must be Tensor, not {type(weight).__name__}")
    if not 1 <= input._layout.spec.ndim - spatial <= 2 or weight._layout.spec.ndim != spatial + 2:
        raise RuntimeError(
            f"{name} takes a {spatial + 1}D input (or a {spatial + 2}D batch) and a {spatial + 2}D weight, but "
            f"their shapes are {list(input.shape)} and {list(weight.shape)}"
        )
    strides, dilations = checks.per_dim(stride, spatial, "stride"), checks.per_dim(dilation, spatial, "dilation")
    if min(*strides, *dilations, checks.integer(groups, "groups")) <= 0:
        raise RuntimeError(f"stride, dilation and groups must be positive, but got {stride}, {dilation} and {groups}")
    return strides, dilations


def _define(spatial: int) -> Any:
    name = f"conv{spatial}d"

    @by_layout(name=name)
    def call(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Any:
        strides, dilations = checked_steps(name, spatial, input, weight, stride, dilation, groups)
        options = (strides, *_sides(padding, weight, strides, dilations), dilations, groups)
        if input._layout.spec.ndim == spatial + 1:
            return _convolution(input.unsqueeze(0), weight, bias, *options).squeeze(0)
        return Delegation(_convolution, input, weight, bias, *options)

    return call


conv1d, conv2d, conv3d = map(_define, (1, 2, 3))


@composite()
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Any:
    """A convolution of (time, batch, channel) input with a (kernel, in, out) weight."""
    if input.ndim != 3 or weight.ndim != 3:
        raise RuntimeError(f"conv_tbc needs a 3D input and weight, but got {input.ndim}D and {weight.ndim}D")
    result = conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=pad)
    return result.permute(2, 0, 1).contiguous()
