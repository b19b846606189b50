"""What a detector does to its images and targets first, and to its results last."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.construction import as_tensor
from clorch._operators.factories import empty
from clorch._operators.joining import cat, stack
from clorch._runtime.ir import dtypes
from clorch.nn import functional as F
from clorch.vision.models.detection._masks import paste_masks_in_image
from clorch.vision.models.detection._utils import Target
from clorch.vision.models.detection.image_list import ImageList

_Size = Sequence[int]


def _growth(original_size: _Size, new_size: _Size, device: Any) -> Tensor:
    """Along x, and along y."""
    old, new = (as_tensor([width, height], dtypes.float32, device) for height, width in (original_size, new_size))
    return new / old


def resize_boxes(boxes: Tensor, original_size: _Size, new_size: _Size) -> Tensor:
    across, down = _growth(original_size, new_size, boxes.device)
    left, top, right, bottom = boxes.unbind(1)
    return stack([left * across, top * down, right * across, bottom * down], 1)


def resize_keypoints(keypoints: Tensor, original_size: _Size, new_size: _Size) -> Tensor:
    moved = keypoints[..., :2] * _growth(original_size, new_size, keypoints.device)
    return cat([moved.to(keypoints.dtype), keypoints[..., 2:]], -1)


class GeneralizedRCNNTransform(nn.Module):
    """Normalizes images, scales their shorter side to `min_size` if `max_size` allows, and pads them into a batch.

    In training, each image draws one of several `min_size`. `fixed_size` is a width and a height for all.
    """

    def __init__(
        self,
        min_size: int | Sequence[int],
        max_size: int,
        image_mean: Sequence[float],
        image_std: Sequence[float],
        size_divisible: int = 32,
        fixed_size: _Size | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.min_size: Any = min_size if isinstance(min_size, list | tuple) else (min_size,)
        self.max_size, self.size_divisible, self.fixed_size = max_size, size_divisible, fixed_size
        self.image_mean, self.image_std = image_mean, image_std
        self._skip_resize = kwargs.get("_skip_resize", False)

    def forward(
        self, images: Sequence[Tensor], targets: Sequence[Target] | None = None
    ) -> tuple[ImageList, list[Any] | None]:
        prepared = []
        for number, image in enumerate(images):
            if image.ndim != 3:
                raise ValueError(f"Each image must have size [C, H, W], but one has {list(image.shape)}")
            prepared.append(self.resize(self.normalize(image), None if targets is None else dict(targets[number])))
        resized = [image for image, _ in prepared]
        batch = ImageList(
            self.batch_images(resized, self.size_divisible), [(each.size(1), each.size(2)) for each in resized]
        )
        return batch, None if targets is None else [target for _, target in prepared]

    def normalize(self, image: Tensor) -> Tensor:
        if not image.is_floating_point():
            raise TypeError(f"Images must be floating point, from 0 to 1, but one is {image.dtype}")
        mean, std = (as_tensor(each, image.dtype, image.device) for each in (self.image_mean, self.image_std))
        return (image - mean[:, None, None]) / std[:, None, None]

    def torch_choice(self, k: Sequence[int]) -> int:
        return k[int(empty(1).uniform_(0, len(k)).item())]

    def resize(self, image: Tensor, target: Target | None = None) -> tuple[Tensor, Target | None]:
        if self.training and self._skip_resize:
            return image, target
        old, shorter = image.shape[-2:], self.torch_choice(self.min_size) if self.training else self.min_size[-1]
        scale = min(shorter / min(old), self.max_size / max(old))
        new = [int(side * scale) for side in old] if self.fixed_size is None else list(self.fixed_size[::-1])
        if target is not None:
            target["boxes"] = resize_boxes(target["boxes"], old, new)
            if "masks" in target:
                target["masks"] = F.interpolate(target["masks"][:, None].float(), new)[:, 0].byte()
            if "keypoints" in target:
                target["keypoints"] = resize_keypoints(target["keypoints"], old, new)
        return F.interpolate(image[None], new, mode="bilinear", align_corners=False)[0], target

    def batch_images(self, images: Sequence[Tensor], size_divisible: int = 32) -> Tensor:
        channels, *sides = (max(image.size(axis) for image in images) for axis in range(3))
        height, width = (math.ceil(side / size_divisible) * size_divisible for side in sides)
        margins = ([0, width - each.size(2), 0, height - each.size(1), 0, channels - len(each)] for each in images)
        return stack([F.pad(image, margin) for image, margin in zip(images, margins, strict=True)])

    def postprocess(
        self, result: list[Target], image_shapes: Sequence[_Size], original_image_sizes: Sequence[_Size]
    ) -> list[Target]:
        if self.training:
            return result
        for found, seen, original in zip(result, image_shapes, original_image_sizes, strict=False):
            found["boxes"] = resize_boxes(found["boxes"], seen, original)
            if "masks" in found:
                found["masks"] = paste_masks_in_image(found["masks"], found["boxes"], original)
            if "keypoints" in found:
                found["keypoints"] = resize_keypoints(found["keypoints"], seen, original)
        return result

    def __repr__(self) -> str:
        normalizing = f"Normalize(mean={self.image_mean}, std={self.image_std})"
        resizing = f"Resize(min_size={self.min_size}, max_size={self.max_size}, mode='bilinear')"
        return f"{type(self).__name__}(\n    {normalizing}\n    {resizing}\n)"
