"""The preprocessing that published weights expect."""

from __future__ import annotations

from collections.abc import Sequence

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch.vision.transforms import functional as F
from clorch.vision.transforms._base import ImageTransform
from clorch.vision.transforms._pixels import AnyImage


def _as_floats(img: AnyImage) -> Tensor:
    return F.convert_image_dtype(img if isinstance(img, Tensor) else F.pil_to_tensor(img))


class _Preset(ImageTransform):
    def __repr__(self) -> str:
        names = [name for name in ("crop_size", "resize_size", "mean", "std", "interpolation") if hasattr(self, name)]
        return "".join([f"{type(self).__name__}(", *(f"\n    {name}={getattr(self, name)}" for name in names), "\n)"])


class ImageClassification(_Preset):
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
        return F.normalize(_as_floats(middle), self.mean, self.std)


class ObjectDetection(ImageTransform):
    """Scales to floats from 0 to 1. A detector resizes and normalizes by itself."""

    def _render(self, img: AnyImage, choice: None) -> Tensor:
        return _as_floats(img)


class SemanticSegmentation(_Preset):
    """Resizes, scales to floats from 0 to 1, and normalizes."""

    def __init__(
        self,
        *,
        resize_size: int | None,
        mean: Sequence[float] = (0.485, 0.456, 0.406),
        std: Sequence[float] = (0.229, 0.224, 0.225),
        interpolation: F.InterpolationMode = F.InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.resize_size, self.mean, self.std = None if resize_size is None else [resize_size], list(mean), list(std)
        self.interpolation, self.antialias = interpolation, antialias

    def _render(self, img: AnyImage, choice: None) -> Tensor:
        if self.resize_size is not None:
            img = F.resize(img, self.resize_size, self.interpolation, None, self.antialias)
        return F.normalize(_as_floats(img), self.mean, self.std)


__getattr__ = missing_names(__name__)
