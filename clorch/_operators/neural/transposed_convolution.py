"""Transposed convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from clorch._operators.neural.convolution import checked_steps, require_fit
from clorch._operators.neural.convolution_forms import (
    TINY_TRANSPOSED,
    Geometry,
    convolve_transposed,
    in_working_precision,
)
from clorch._operators.neural.convolution_loops import TRANSPOSED_CONVOLUTION
from clorch._operators.neural.windows import Sizes
from clorch._operators.shapes import checked
from clorch._operators.toolkit import Array, Promote, Tensor, cast, checks, composite, formats, op, xp
from clorch._runtime.ir.layout import Shape, Spec

__all__ = ["conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]


def _spread_size(size: int, kernel: int, stride: int, padding: int, dilation: int, extra: int = 0) -> int:
    return (size - 1) * stride + dilation * (kernel - 1) - 2 * padding + extra + 1


def _transposed_shape(
    input_spec: Spec,
    weight_spec: Spec,
    bias_spec: Spec | None,
    stride: Sequence[int],
    padding: Sequence[int],
    output_padding: Sequence[int],
    groups: int,
    dilation: Sequence[int],
) -> Shape:
    """Raises if the operands do not fit. The body passes arrays for the specs."""
    given, kernel = input_spec.shape, weight_spec.shape
    require_fit(input_spec, weight_spec, bias_spec, groups, kernel[0], kernel[1] * groups)
    sizes = list(map(_spread_size, given[2:], kernel[2:], stride, padding, dilation, output_padding))
    if min(sizes) < 0:
        raise RuntimeError(f"Given input size {list(given)}, the calculated output size {sizes} is too small")
    return (given[0], kernel[1] * groups, *sizes)


@op(
    promote=Promote.MATMUL,
    strides=formats.channels_last_if_any,
    saves=("input", "weight"),
    node="ConvolutionBackward0",
    shape=checked(_transposed_shape),
    loops=TRANSPOSED_CONVOLUTION,
    depth=lambda weight_spec, stride, groups: (
        weight_spec.size // max(weight_spec.shape[1] * groups * math.prod(stride), 1)
    ),
)
def _conv_transpose(
    input: Array,
    weight: Array,
    bias: Array | None,
    stride: Sequence[int],
    padding: Sequence[int],
    output_padding: Sequence[int],
    groups: int,
    dilation: Sequence[int],
) -> Array:
    sizes = _transposed_shape(input, weight, bias, stride, padding, output_padding, groups, dilation)[2:]
    sides = tuple((pad, pad - extra) for pad, extra in zip(padding, output_padding, strict=True))
    geometry = Geometry(stride, sides, dilation, groups)
    windows = input.shape[0] * math.prod(input.shape[2:])
    weight, data, bias = in_working_precision(windows, TINY_TRANSPOSED, weight, input, bias)
    result = convolve_transposed(xp.moveaxis(data, 1, -1), xp.moveaxis(weight, (1, 0), (-2, -1)), geometry, sizes)
    return cast(xp.moveaxis(result if bias is None else result + bias, -1, 1), input.dtype)


def output_padding_for(
    sizes: Sequence[int],
    wanted: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[int]:
    """The `output_padding` with which a transposed convolution takes `sizes` to `wanted`."""
    smallest = [_spread_size(*each) for each in zip(sizes, kernel, stride, padding, dilation, strict=True)]
    extras = [size - least for size, least in zip(wanted, smallest, strict=True)]
    if not all(0 <= extra < step for extra, step in zip(extras, stride, strict=True)):
        largest = [least + step - 1 for least, step in zip(smallest, stride, strict=True)]
        raise ValueError(
            f"output_size={list(wanted)} is out of reach: an input of size "
            f"{list(sizes)} gives from {smallest} to {largest}"
        )
    return extras


def _define(spatial: int) -> Any:
    name = f"conv_transpose{spatial}d"

    @composite(name=name)
    def convolve(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Any:
        strides, dilations = checked_steps(name, spatial, input, weight, stride, dilation, groups)
        pads = checks.per_dim(padding, spatial, "padding")
        extras = checks.per_dim(output_padding, spatial, "output_padding")
        if min(*pads, *extras) < 0:
            raise RuntimeError(f"negative padding is not supported, but got {padding} and {output_padding}")
        if any(extra >= max(steps) for extra, *steps in zip(extras, strides, dilations, strict=True)):
            raise RuntimeError(
                f"output_padding={output_padding} has to stay below the larger of "
                f"stride={stride} and dilation={dilation}"
            )
        options = (strides, pads, extras, groups, dilations)
        if input.ndim == spatial + 1:
            return _conv_transpose(input.unsqueeze(0), weight, bias, *options).squeeze(0)
        return _conv_transpose(input, weight, bias, *options)

    return convolve


conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_define, (1, 2, 3))
