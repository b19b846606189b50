"""The preprocessing that published weights expect."""

from __future__ import annotations

from collections.abc import Sequence

from clorch._core.tensor.base import Tensor
from clorch.vision.transforms import functional as F
from clorch.vision.transforms._base import ImageTransform
from clorch.vision.transforms._pixels import AnyImage


class ImageClassification(ImageTransform):
    """Resizes, crops the middle, scales to floats from 0 to 1, and normalizes."""

    def __init__(
        self,
        *,
        crop_size: int,
        resize_size: int = 256,
        mean: Sequence[float] = (0.485, 0.456, 0.406),
        std: Sequence[float] = (0.229, 0.224, 0.225),
        interpolation: F.InterpolationMode = F.InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.crop_size, self.resize_size, self.mean, self.std = [crop_size], [resize_size], list(mean), list(std)
        self.interpolation, self.antialias = interpolation, antialias

    def _render(self, img: AnyImage, choice: None) -> Tensor:
        middle = F.center_crop(
            F.resize(img, self.resize_size, self.interpolation, None, self.antialias), self.crop_size
        )
        tensor = middle if isinstance(middle, Tensor) else F.pil_to_tensor(middle)
        return F.normalize(F.convert_image_dtype(tensor), self.mean, self.std)
