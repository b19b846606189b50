"""RoI pooling (Girshick, 2015)."""

from __future__ import annotations

from clorch import fx, nn
from clorch._core.tensor.base import Tensor
from clorch.vision.ops._region_ops import OutputSize, largest_values, pooled
from clorch.vision.ops._utils import Boxes, settings_text


@fx.wrap
def roi_pool(input: Tensor, boxes: Boxes, output_size: OutputSize, spatial_scale: float = 1.0) -> Tensor:
    """Round each box to whole pixels, divide it into bins, and take each bin's maximum. `boxes` as for `roi_align`."""
    return pooled(largest_values, input, boxes, output_size, spatial_scale)


class RoIPool(nn.Module):
    """`roi_pool` as a layer."""

    def __init__(self, output_size: OutputSize, spatial_scale: float) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)

    def extra_repr(self) -> str:
        return settings_text(self, "output_size", "spatial_scale")
