"""The boxes that a detector's predictions start from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.construction import as_tensor
from clorch._operators.factories import arange
from clorch._operators.joining import cat, stack
from clorch._runtime.ir import dtypes
from clorch.vision.models.detection.image_list import ImageList


class AnchorGenerator(nn.Module):
    """Puts a box of each size and each ratio of height to width at every place. Both have a tuple for each map."""

    def __init__(
        self, sizes: Sequence[Any] = ((128, 256, 512),), aspect_ratios: Sequence[Any] = ((0.5, 1.0, 2.0),)
    ) -> None:
        super().__init__()
        self.sizes = sizes if isinstance(sizes[0], list | tuple) else tuple((size,) for size in sizes)
        is_by_map = isinstance(aspect_ratios[0], list | tuple)
        self.aspect_ratios = aspect_ratios if is_by_map else (aspect_ratios,) * len(self.sizes)
        self.cell_anchors = list(map(self.generate_anchors, self.sizes, self.aspect_ratios))

    def generate_anchors(
        self,
        scales: Sequence[float],
        aspect_ratios: Sequence[float],
        dtype: dtypes.dtype = dtypes.float32,
        device: Any = "cpu",
    ) -> Tensor:
        """One place's boxes, around the origin."""
        sides, stretch = as_tensor(scales, dtype, device), as_tensor(aspect_ratios, dtype, device).sqrt()[:, None]
        reaches = stack([1 / stretch * sides, stretch * sides], 2).reshape(-1, 2) / 2
        return cat([-reaches, reaches], 1).round()

    def set_cell_anchors(self, dtype: dtypes.dtype, device: Any) -> None:
        self.cell_anchors = [anchors.to(device, dtype) for anchors in self.cell_anchors]

    def num_anchors_per_location(self) -> list[int]:
        return [len(sizes) * len(ratios) for sizes, ratios in zip(self.sizes, self.aspect_ratios, strict=False)]

    def grid_anchors(self, grid_sizes: Sequence[Sequence[int]], strides: Sequence[Sequence[Any]]) -> list[Tensor]:
        """Each map's boxes, place by place in reading order."""
        if not len(grid_sizes) == len(strides) == len(self.cell_anchors):
            raise AssertionError(
                f"There are {len(grid_sizes)} feature maps, so sizes and aspect_ratios each need as many tuples, "
                f"but they make {len(self.cell_anchors)}"
            )
        grids = []
        for size, stride, cell in zip(grid_sizes, strides, self.cell_anchors, strict=True):
            rows, columns = (
                arange(size[axis], dtype=dtypes.int32, device=cell.device) * stride[axis] for axis in (0, 1)
            )
            y, x = rows[:, None].expand(*size), columns.expand(*size)
            grids.append((stack([x, y, x, y], 2).reshape(-1, 1, 4) + cell).reshape(-1, 4))
        return grids

    def forward(self, image_list: ImageList, feature_maps: Sequence[Tensor]) -> list[Tensor]:
        height, width = image_list.tensors.shape[-2:]
        sizes = [features.shape[-2:] for features in feature_maps]
        self.set_cell_anchors(feature_maps[0].dtype, feature_maps[0].device)
        grids = self.grid_anchors(sizes, [(height // rows, width // columns) for rows, columns in sizes])
        return [cat(grids) for _ in image_list.image_sizes]
