"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax

from clorch._ops.toolkit import Array, Promote, Tensor, checks, composite, formats, op, xp

__all__ = ["conv1d", "conv2d", "conv3d"]

Sizes = int | Sequence[int]


def _require_fit(input: Array, weight: Array, bias: Array | None, groups: int) -> None:
    if weight.shape[0] % groups or weight.shape[0] < groups:
        raise RuntimeError(
            f"Given groups={groups}, expected the weight's {weight.shape[0]} filters to be divisible by it"
        )
    if input.shape[1] != weight.shape[1] * groups:
        raise RuntimeError(
            f"Given groups={groups}, weight of size {list(weight.shape)}, expected input{list(input.shape)} to have "
            f"{weight.shape[1] * groups} channels, but got {input.shape[1]} channels instead"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise RuntimeError(
            f"Given weight of size {list(weight.shape)}, expected bias to be 1-dimensional with {weight.shape[0]} "
            f"elements, but got bias of size {list(bias.shape)} instead"
        )


def _channels_last(spatial: int) -> Any:
    """Dimension numbers for XLA's fastest form: channels last in the data, and (..., in, out) in the filters."""
    data = (0, spatial + 1, *range(1, spatial + 1))
    return jax.lax.ConvDimensionNumbers(data, (spatial + 1, spatial, *range(spatial)), data)


@op(promote=Promote.MATMUL, strides=formats.channels_last_if_any, saves=("input", "weight"))
def _convolution(
    input: Array,
    weight: Array,
    bias: Array | None,
    stride: Sequence[int],
    padding: Sequence[tuple[int, int]],
    dilation: Sequence[int],
    groups: int,
) -> Array:
    _require_fit(input, weight, bias, groups)
    padded = [size + sum(sides) for size, sides in zip(input.shape[2:], padding, strict=True)]
    reach = [step * (size - 1) + 1 for size, step in zip(weight.shape[2:], dilation, strict=True)]
    if any(size < needed for size, needed in zip(padded, reach, strict=True)):
        raise RuntimeError(
            f"Calculated padded input size per channel: {padded}. Kernel size: {reach}. "
            "Kernel size can't be greater than actual input size"
        )
    result = jax.lax.conv_general_dilated(
        xp.moveaxis(input, 1, -1),
        xp.moveaxis(weight, (1, 0), (-2, -1)),
        stride,
        padding,
        rhs_dilation=dilation,
        dimension_numbers=_channels_last(len(stride)),
        feature_group_count=groups,
    )
    return xp.moveaxis(result if bias is None else result + bias, -1, 1)


def _sides(
    padding: Sizes | str, weight: Tensor, stride: Sequence[int], dilation: Sequence[int]
) -> list[tuple[int, int]]:
    if not isinstance(padding, str):
        sizes = checks.per_dim(padding, len(stride), "padding")
        if min(sizes) < 0:
            raise RuntimeError(f"negative padding is not supported, but got {list(sizes)}")
        return [(size, size) for size in sizes]
    if padding == "valid":
        return [(0, 0)] * len(stride)
    if padding != "same":
        raise RuntimeError(f"Invalid padding string: '{padding}'. Use 'valid' or 'same'")
    if max(stride) > 1:
        raise RuntimeError("padding='same' is not supported for strided convolutions")
    totals = [step * (size - 1) for size, step in zip(weight.shape[2:], dilation, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]


def _define(spatial: int) -> Any:
    name = f"conv{spatial}d"

    @composite(name=name)
    def convolve(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Any:
        if input.ndim not in (spatial + 1, spatial + 2) or weight.ndim != spatial + 2:
            raise RuntimeError(
                f"Expected {spatial + 1}D (unbatched) or {spatial + 2}D (batched) input to {name} and a {spatial + 2}D "
                f"weight, but got input of size {list(input.shape)} and weight of size {list(weight.shape)}"
            )
        strides, dilations = checks.per_dim(stride, spatial, "stride"), checks.per_dim(dilation, spatial, "dilation")
        if min(*strides, *dilations, groups) <= 0:
            raise RuntimeError(
                f"stride, dilation and groups must be positive, but got {stride}, {dilation} and {groups}"
            )
        options = (strides, _sides(padding, weight, strides, dilations), dilations, groups)
        if input.ndim == spatial + 1:
            return _convolution(input.unsqueeze(0), weight, bias, *options).squeeze(0)
        return _convolution(input, weight, bias, *options)

    return convolve


conv1d, conv2d, conv3d = map(_define, (1, 2, 3))
