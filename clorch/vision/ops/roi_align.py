"""RoI align (He et al., 2017)."""

from __future__ import annotations

from clorch import fx, nn
from clorch._core.tensor.base import Tensor
from clorch.vision.ops._region_ops import OutputSize, aligned_means, pooled
from clorch.vision.ops._utils import Boxes, settings_text


@fx.wrap
def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: OutputSize,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Divide each box into bins, and average bilinear samples in each. `aligned` puts pixels' centres at halves.

    `boxes` is a [K, 5] tensor whose first column numbers the images, or a list with an [L, 4] tensor for each image.
    """
    return pooled(aligned_means, input, boxes, output_size, spatial_scale, sampling_ratio, aligned, False)


class RoIAlign(nn.Module):
    """`roi_align` as a layer."""

    def __init__(
        self, output_size: OutputSize, spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale
        self.sampling_ratio, self.aligned = sampling_ratio, aligned

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned)

    def extra_repr(self) -> str:
        return settings_text(self, "output_size", "spatial_scale", "sampling_ratio", "aligned")
