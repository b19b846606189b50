"""The kernels behind RoI align, RoI pool and their position-sensitive forms, and the arguments that they share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._core.tensor import checks
from clorch._operators.construction import tensor
from clorch._operators.indexing import index_limit
from clorch._operators.joining import cat
from clorch._operators.toolkit import Array, Raw, Tensor, add_at, op, xp
from clorch._runtime.ir.layout import Spec
from clorch._runtime.ir.limit import Limit
from clorch.vision.ops import _bins
from clorch.vision.ops._regions import Regions, maxima, spread, weighted_sums
from clorch.vision.ops._utils import Boxes, check_roi_boxes_shape, in_one_float_dtype

OutputSize = int | Sequence[int]
_Pair = tuple[int, int]


def _image_limit(input_spec: Spec) -> dict[str, Limit]:
    return {"images": index_limit(input_spec.shape[0], 0, lowest=0)}


def _sampled_regions(
    input: Any, images: Array, corners: Array, bins: _Pair, sampling_ratio: int, aligned: bool, by_position: bool
) -> Regions:
    corners = corners - 0.5 if aligned else corners
    starts, sizes = corners[:, :2], corners[:, 2:] - corners[:, :2]
    sizes = sizes if aligned else xp.maximum(sizes, 1)
    rows = _bins.sampled(starts[:, 1], sizes[:, 1], bins[0], input.shape[2], sampling_ratio)
    columns = _bins.sampled(starts[:, 0], sizes[:, 0], bins[1], input.shape[3], sampling_ratio)
    return Regions(xp.clip(images, 0, input.shape[0] - 1), rows, columns, bins, by_position)


def _align_gradient(
    grad: Array,
    input_spec: Spec,
    images: Array,
    corners: Array,
    bins: _Pair,
    sampling_ratio: int,
    aligned: bool,
    by_position: bool,
) -> Array:
    regions = _sampled_regions(input_spec, images, corners, bins, sampling_ratio, aligned, by_position)
    return spread(grad, input_spec.shape, regions)


@op(portable=True, limits=_image_limit, gradient=_align_gradient, name="roi_align")
def aligned_means(
    input: Array, images: Raw, corners: Raw, bins: _Pair, sampling_ratio: int, aligned: bool, by_position: bool
) -> Array:
    means = weighted_sums(input, _sampled_regions(input, images, corners, bins, sampling_ratio, aligned, by_position))
    if by_position and sampling_ratio <= 0:  # torchvision divides by the number of samples, which may be 0.
        samples = xp.ceil((corners[:, 2:] - corners[:, :2]) / np.array(bins[::-1], corners.dtype))
        return xp.where((samples == 0).any(1)[:, None, None, None], np.nan, means)
    return means


def _whole_regions(input: Any, images: Array, corners: Array, bins: _Pair, by_position: bool, trim: int = 0) -> Regions:
    """A box includes its right and bottom edges, except in the position-sensitive form."""
    corners = _bins.rounded(corners)
    starts, sizes = corners[:, :2], corners[:, 2:] - corners[:, :2] + (0 if by_position else 1)
    rows = _bins.covered(starts[:, 1], sizes[:, 1], bins[0], input.shape[2] - trim)
    columns = _bins.covered(starts[:, 0], sizes[:, 0], bins[1], input.shape[3] - trim)
    return Regions(xp.clip(images, 0, input.shape[0] - 1), rows, columns, bins, by_position)


def _mean_gradient(grad: Array, input_spec: Spec, images: Array, corners: Array, bins: _Pair) -> Array:
    return spread(grad, input_spec.shape, _whole_regions(input_spec, images, corners, bins, True))


@op(portable=True, limits=_image_limit, gradient=_mean_gradient, name="ps_roi_pool")
def position_sensitive_means(input: Array, images: Raw, corners: Raw, bins: _Pair) -> Array:
    """torchvision leaves out the last row and column here, but not in the gradient."""
    return weighted_sums(input, _whole_regions(input, images, corners, bins, True, trim=1))


def _maximum_gradient(grad: Array, input_spec: Spec, residuals: Sequence[Array]) -> Array:
    (batch, channels, height, width), (places,) = input_spec.shape, residuals
    elements = (places + 1) * channels + xp.arange(channels)[:, None, None]
    totals = add_at(xp.zeros((batch * height * width + 1) * channels, grad.dtype), elements.ravel(), grad.ravel())
    return totals[channels:].reshape(batch, height, width, channels).transpose(0, 3, 1, 2)


@op(portable=True, limits=_image_limit, gradient=_maximum_gradient, residuals=1, name="roi_pool")
def largest_values(input: Array, images: Raw, corners: Raw, bins: _Pair) -> tuple[Array, Array]:
    return maxima(input, _whole_regions(input, images, corners, bins, False))


def pooled(
    kernel: Callable[..., Tensor], input: Tensor, boxes: Boxes, output_size: OutputSize, scale: float, *options: Any
) -> Tensor:
    """The result of one of these kernels for the public functions' arguments. No gradient reaches the boxes."""
    check_roi_boxes_shape(boxes)
    bins = checks.per_dim(output_size, 2, "output_size")
    if input.ndim != 4 or min(bins) < 1:
        raise RuntimeError(f"Expected an input of size [N, C, H, W] and at least one bin, not {input.shape} and {bins}")
    if isinstance(boxes, Tensor):
        images, corners = boxes[:, 0].long(), boxes[:, 1:]
    else:
        corners = cat(list(boxes))
        images = tensor(np.repeat(np.arange(len(boxes)), [len(each) for each in boxes]), device=corners.device)
    planes, corners = in_one_float_dtype(kernel.__name__, input=input, boxes=corners.detach())
    return kernel(planes, images, corners * scale, bins, *options).to(input.dtype)


def require_channels_for_each_bin(input: Tensor, output_size: OutputSize) -> None:
    down, across = checks.per_dim(output_size, 2, "output_size")
    if down * across and input.size(1) % (down * across):
        raise RuntimeError(f"The input's {input.size(1)} channels must be a multiple of the {down} x {across} bins")
