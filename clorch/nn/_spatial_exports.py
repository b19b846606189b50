"""The convolution, pooling and sampling functions that PyTorch also offers at the top level."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._operators.neural.grid import affine_grid_generator, grid_sampler
from clorch._operators.neural.padding import constant_pad_nd
from clorch._operators.neural.windows import Sizes
from clorch._operators.toolkit import Tensor, checks, composite
from clorch.nn import functional
from clorch.nn.functional import (
    adaptive_avg_pool1d,
    avg_pool1d,
    channel_shuffle,
    conv1d,
    conv2d,
    conv3d,
    conv_tbc,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    native_channel_shuffle,
    pixel_shuffle,
    pixel_unshuffle,
)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_max_pool1d",
    "affine_grid_generator",
    "avg_pool1d",
    "channel_shuffle",
    "constant_pad_nd",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_tbc",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convolution",
    "grid_sampler",
    "grid_sampler_2d",
    "grid_sampler_3d",
    "max_pool1d",
    "max_pool1d_with_indices",
    "max_pool2d",
    "max_pool3d",
    "native_channel_shuffle",
    "pixel_shuffle",
    "pixel_unshuffle",
]


@composite()
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Any:
    if input.ndim not in (3, 4, 5) or weight.ndim != input.ndim:
        raise RuntimeError(
            f"Expected input and weight to be both 3D, 4D or 5D, but got {list(input.shape)} and {list(weight.shape)}"
        )
    if transposed:
        convolve = (conv_transpose1d, conv_transpose2d, conv_transpose3d)[input.ndim - 3]
        return convolve(input, weight, bias, stride, padding, output_padding, groups, dilation)
    if min(checks.per_dim(output_padding, input.ndim - 2, "output_padding")) < 0:
        raise RuntimeError(f"negative output_padding is not supported, but got {output_padding}")
    return (conv1d, conv2d, conv3d)[input.ndim - 3](input, weight, bias, stride, padding, dilation, groups)


@composite()
def adaptive_max_pool1d(input: Tensor, output_size: Sizes) -> Any:
    return functional.adaptive_max_pool1d_with_indices(input, output_size)


def _without_return_indices(pool: Any) -> Any:
    @composite(name=pool.__name__)
    def max_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes = (),
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
    ) -> Any:
        return pool(input, kernel_size, stride, padding, dilation, ceil_mode)

    return max_pool


def _define_grid_sampler(spatial: int) -> Any:
    @composite(name=f"grid_sampler_{spatial}d")
    def sample(input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool) -> Any:
        if input.ndim != spatial + 2:
            raise RuntimeError(f"grid_sampler_{spatial}d(): expected {spatial + 2}D input, but got {list(input.shape)}")
        return grid_sampler(input, grid, interpolation_mode, padding_mode, align_corners)

    return sample


max_pool1d = _without_return_indices(functional.max_pool1d)
max_pool1d_with_indices = _without_return_indices(functional.max_pool1d_with_indices)
max_pool2d = _without_return_indices(functional.max_pool2d)
max_pool3d = _without_return_indices(functional.max_pool3d)
grid_sampler_2d, grid_sampler_3d = map(_define_grid_sampler, (2, 3))
