"""Position-sensitive RoI pooling (Dai et al., 2016)."""

from __future__ import annotations

from clorch import fx, nn
from clorch._core.tensor.base import Tensor
from clorch.vision.ops._region_ops import OutputSize, pooled, position_sensitive_means, require_channels_for_each_bin
from clorch.vision.ops._utils import Boxes, settings_text


@fx.wrap
def ps_roi_pool(input: Tensor, boxes: Boxes, output_size: OutputSize, spatial_scale: float = 1.0) -> Tensor:
    """Round each box to whole pixels and divide it into bins. Each bin averages its own share of the channels."""
    require_channels_for_each_bin(input, output_size)
    return pooled(position_sensitive_means, input, boxes, output_size, spatial_scale)


class PSRoIPool(nn.Module):
    """`ps_roi_pool` as a layer."""

    def __init__(self, output_size: OutputSize, spatial_scale: float) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return ps_roi_pool(input, rois, self.output_size, self.spatial_scale)

    def extra_repr(self) -> str:
        return settings_text(self, "output_size", "spatial_scale")
