"""Position-sensitive RoI align (Li et al., 2017)."""

from __future__ import annotations

from clorch import fx, nn
from clorch._core.tensor.base import Tensor
from clorch.vision.ops._region_ops import OutputSize, aligned_means, pooled, require_channels_for_each_bin
from clorch.vision.ops._utils import Boxes, settings_text


@fx.wrap
def ps_roi_align(
    input: Tensor, boxes: Boxes, output_size: OutputSize, spatial_scale: float = 1.0, sampling_ratio: int = -1
) -> Tensor:
    """`roi_align` with `aligned=True`, in which each bin reads its own share of the channels."""
    require_channels_for_each_bin(input, output_size)
    return pooled(aligned_means, input, boxes, output_size, spatial_scale, sampling_ratio, True, True)


class PSRoIAlign(nn.Module):
    """`ps_roi_align` as a layer."""

    def __init__(self, output_size: OutputSize, spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__()
        self.output_size, self.spatial_scale, self.sampling_ratio = output_size, spatial_scale, sampling_ratio

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return ps_roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio)

    def extra_repr(self) -> str:
        return settings_text(self, "output_size", "spatial_scale", "sampling_ratio")
