"""The v2 classes that convert, and those that are their v1 namesakes applied to each part of a sample."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import PIL.Image

from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import dtypes
from clorch.vision import transforms as v1
from clorch.vision.transforms import _draws
from clorch.vision.transforms._geometry import borders, room_for
from clorch.vision.transforms._pixels import AnyImage
from clorch.vision.transforms.v2 import functional as F
from clorch.vision.transforms.v2._dispatch import is_pure_tensor, plain
from clorch.vision.transforms.v2._samples import PICTURES, ByChannels, BySize, Transform, WithoutAnnotations, check_type
from clorch.vision.tv_tensors import Image, TVTensor, Video, wrap

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "ConvertImageDtype",
    "ElasticTransform",
    "FiveCrop",
    "GaussianBlur",
    "Grayscale",
    "Identity",
    "LinearTransformation",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomAutocontrast",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomPerspective",
    "RandomPosterize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "TenCrop",
    "ToDtype",
    "ToImage",
    "ToPILImage",
    "ToPureTensor",
    "ToTensor",
    "UniformTemporalSubsample",
]


class Identity(Transform):
    """Changes nothing."""

    def _render(self, img: Any, choice: None) -> Any:
        return img


class ToImage(Transform):
    """Makes `tv_tensors.Image`s, with the channels first."""

    _transformed_types = (is_pure_tensor, PIL.Image.Image, np.ndarray)

    def _render(self, img: Any, choice: None) -> Any:
        return F.to_image(img)


class ToPureTensor(Transform):
    """Makes plain tensors of all `tv_tensors`."""

    _transformed_types = (TVTensor,)

    def _render(self, img: Any, choice: None) -> Any:
        return plain(img)


class ToDtype(Transform):
    """Changes the dtype of images and videos, and with `scale` their range to match.

    A dict gives a dtype for each type of part, or None to leave it. The key "others" stands for the types not named.
    """

    _transformed_types = (Tensor,)

    def __init__(self, dtype: dtypes.dtype | Mapping[type | str, dtypes.dtype | None], scale: bool = False) -> None:
        super().__init__()
        if not isinstance(dtype, dtypes.dtype | dict):
            raise ValueError(f"dtype takes a torch.dtype or a dict of them, not {dtype!r}")
        self.dtype, self.scale = dtype, scale

    def _render(self, img: Tensor, choice: None) -> Any:
        if isinstance(self.dtype, dtypes.dtype):
            dtype = self.dtype if check_type(img, PICTURES) else None
        elif type(img) in self.dtype or "others" in self.dtype:
            dtype = self.dtype.get(type(img), self.dtype.get("others"))
        else:
            raise ValueError(f'dtype has no entry for {type(img).__name__}. Add one, or add "others": None')
        return img if dtype is None else self._functions.to_dtype(img, dtype, self.scale)


class ToTensor(Transform, v1.ToTensor):
    _transformed_types = (PIL.Image.Image, np.ndarray)


class PILToTensor(Transform, v1.PILToTensor):
    _transformed_types = (PIL.Image.Image,)


class ToPILImage(Transform, v1.ToPILImage):
    _transformed_types = (is_pure_tensor, Image, np.ndarray)


class ConvertImageDtype(Transform, v1.ConvertImageDtype):
    def _render(self, img: Any, choice: None) -> Any:
        return self._functions.to_dtype(img, self.dtype, True) if isinstance(img, Tensor) else img


class RandomCrop(BySize, v1.RandomCrop):
    """Unlike v1, it pads in one step, and draws nothing for a side that fits exactly."""

    def _choose(self, img: AnyImage) -> tuple[list[int], list[int] | None]:
        (height, width), (left, top, right, bottom) = F.get_size(img), borders(self.padding or 0)
        height, width = top + height + bottom, left + width + right
        columns, rows = self._lacking(height, width)
        room = room_for(height + 2 * rows, width + 2 * columns, self.size)
        corner = [spare and _draws.up_to(spare) for spare in room] if any(room) else None
        return [left + columns, top + rows, right + columns, bottom + rows], corner

    def _render(self, img: AnyImage, choice: tuple[list[int], list[int] | None]) -> Any:
        padding, corner = choice
        padded = self._padded(img, padding)
        return padded if corner is None else self._functions.crop(padded, *corner, *self.size)


class LinearTransformation(Transform, v1.LinearTransformation):
    _transformed_types = PICTURES

    def _render(self, img: Tensor, choice: None) -> Any:
        result = super()._render(plain(img), choice)
        return wrap(result, like=img) if isinstance(img, Image | Video) else result


class RandomGrayscale(Transform, v1.RandomGrayscale):
    _transformed_types = PICTURES


class RandomErasing(ByChannels, v1.RandomErasing): ...


class FiveCrop(WithoutAnnotations, v1.FiveCrop): ...


class TenCrop(WithoutAnnotations, v1.TenCrop): ...


class ElasticTransform(BySize, v1.ElasticTransform): ...


class RandomAffine(BySize, v1.RandomAffine): ...


class RandomPerspective(BySize, v1.RandomPerspective): ...


class RandomResizedCrop(BySize, v1.RandomResizedCrop): ...


class CenterCrop(Transform, v1.CenterCrop): ...


class ColorJitter(Transform, v1.ColorJitter): ...


class GaussianBlur(Transform, v1.GaussianBlur): ...


class Grayscale(Transform, v1.Grayscale): ...


class Normalize(Transform, v1.Normalize): ...


class Pad(Transform, v1.Pad): ...


class RandomAdjustSharpness(Transform, v1.RandomAdjustSharpness): ...


class RandomAutocontrast(Transform, v1.RandomAutocontrast): ...


class RandomEqualize(Transform, v1.RandomEqualize): ...


class RandomHorizontalFlip(Transform, v1.RandomHorizontalFlip): ...


class RandomInvert(Transform, v1.RandomInvert): ...


class RandomPosterize(Transform, v1.RandomPosterize): ...


class RandomRotation(Transform, v1.RandomRotation): ...


class RandomSolarize(Transform, v1.RandomSolarize): ...


class RandomVerticalFlip(Transform, v1.RandomVerticalFlip): ...


class Resize(Transform, v1.Resize): ...


class UniformTemporalSubsample(Transform):
    """Keeps evenly spaced frames of a video."""

    _transformed_types = (is_pure_tensor, Video)

    def __init__(self, num_samples: int) -> None:
        super().__init__()
        self.num_samples = num_samples

    def _render(self, img: Tensor, choice: None) -> Any:
        return F.uniform_temporal_subsample(img, self.num_samples)
