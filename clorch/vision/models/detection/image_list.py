"""A batch of images that were padded to one size."""

from __future__ import annotations

import dataclasses
from typing import Any

from clorch._core.tensor.base import Tensor


@dataclasses.dataclass(eq=False)
class ImageList:
    """The batch, and each image's own height and width."""

    tensors: Tensor
    image_sizes: list[tuple[int, int]]

    def to(self, device: Any) -> ImageList:
        return ImageList(self.tensors.to(device), self.image_sizes)
