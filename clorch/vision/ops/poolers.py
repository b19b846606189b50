"""RoI align over a feature pyramid, where a box's size chooses its level (Lin et al., 2016)."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat
from clorch.vision.ops._region_ops import OutputSize
from clorch.vision.ops._utils import convert_boxes_to_roi_format, settings_text
from clorch.vision.ops.boxes import box_area
from clorch.vision.ops.roi_align import roi_align


class LevelMapper:
    """Gives each box a level, counted from `k_min`. One whose side is `canonical_scale` goes to `canonical_level`."""

    def __init__(
        self, k_min: int, k_max: int, canonical_scale: int = 224, canonical_level: int = 4, eps: float = 1e-6
    ) -> None:
        self.k_min, self.k_max, self.s0, self.lvl0, self.eps = k_min, k_max, canonical_scale, canonical_level, eps

    def __call__(self, boxlists: Sequence[Tensor]) -> Tensor:
        sides = box_area(cat(list(boxlists))).sqrt()
        levels = (self.lvl0 + (sides / self.s0).log2() + self.eps).floor()
        return levels.clamp(self.k_min, self.k_max).long() - self.k_min


class MultiScaleRoIAlign(nn.Module):
    """Pools each box from one of the maps in `featmap_names`. Their scales are inferred at the first call."""

    def __init__(
        self,
        featmap_names: Sequence[str],
        output_size: OutputSize,
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
    ) -> None:
        super().__init__()
        self.featmap_names, self.sampling_ratio = featmap_names, sampling_ratio
        self.output_size = (output_size, output_size) if isinstance(output_size, int) else tuple(output_size)
        self.canonical_scale, self.canonical_level = canonical_scale, canonical_level
        self.scales: list[float] | None = None
        self.map_levels: LevelMapper | None = None

    def forward(
        self, x: Mapping[str, Tensor], boxes: Sequence[Tensor], image_shapes: Sequence[Sequence[int]]
    ) -> Tensor:
        maps = [features for name, features in x.items() if name in self.featmap_names]
        if not maps:
            raise IndexError(f"None of the feature maps {list(x)} is among featmap_names={self.featmap_names}")
        if self.scales is None or self.map_levels is None:
            if not image_shapes:
                raise ValueError("image_shapes must not be empty")
            height = max(shape[0] for shape in image_shapes)
            halvings = [round(math.log2(height / features.size(-2))) for features in maps]
            self.scales = [2.0**-count for count in halvings]
            self.map_levels = LevelMapper(halvings[0], halvings[-1], self.canonical_scale, self.canonical_level)
        if len(maps) == 1:
            return roi_align(maps[0], list(boxes), self.output_size, self.scales[0], self.sampling_ratio)
        rois, levels = convert_boxes_to_roi_format(boxes), self.map_levels(boxes)
        result = maps[0].new_zeros(len(rois), maps[0].size(1), *self.output_size)
        for level, (features, scale) in enumerate(zip(maps, self.scales, strict=False)):
            chosen = (levels == level).nonzero()[:, 0]
            result[chosen] = roi_align(features, rois[chosen], self.output_size, scale, self.sampling_ratio).to(result)
        return result

    def extra_repr(self) -> str:
        return settings_text(self, "featmap_names", "output_size", "sampling_ratio")
