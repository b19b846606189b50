"""The v2 classes. Most are their v1 namesakes, applied to each image of a sample."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL.Image import Image

from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import dtypes
from clorch.vision import transforms as v1
from clorch.vision.transforms import _draws
from clorch.vision.transforms._geometry import borders
from clorch.vision.transforms._image import as_plain
from clorch.vision.transforms._moving import room_for
from clorch.vision.transforms._pixels import AnyImage
from clorch.vision.transforms.v2 import functional as F
from clorch.vision.transforms.v2._samples import Transform

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "ConvertImageDtype",
    "GaussianBlur",
    "Grayscale",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandomAffine",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ToDtype",
    "ToImage",
    "ToPILImage",
    "ToPureTensor",
    "ToTensor",
]


class _SameSize(Transform):
    """Its choice depends on the size, so the images must agree on that."""

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        sizes = {tuple(F.get_size(image)) for image in flat_inputs}
        if not sizes:
            raise TypeError(f"{type(self).__name__} found no PIL image or tensor in the sample")
        if len(sizes) > 1:
            raise ValueError(f"{type(self).__name__} needs images of one size, but got {sorted(sizes)}")
        return super().make_params(flat_inputs)


class ToImage(Transform):
    """Makes tensors with the channels first, which later v2 transforms know to be images."""

    _transformed_types = (Tensor, Image, np.ndarray)

    def _render(self, img: Any, choice: None) -> Any:
        return F.to_image(img)


class ToPureTensor(Transform):
    """Makes later v2 transforms forget which tensors came from `ToImage`."""

    def transform(self, inpt: Any, params: Any) -> Any:
        return as_plain(inpt)


class ToDtype(Transform):
    """Changes the dtype of tensors, and with `scale` their range to match."""

    _transformed_types = (Tensor,)

    def __init__(self, dtype: dtypes.dtype, scale: bool = False) -> None:
        super().__init__()
        if not isinstance(dtype, dtypes.dtype):
            raise ValueError(f"dtype takes a torch.dtype, not {dtype!r}. clorch has no tv_tensors to key it by")
        self.dtype, self.scale = dtype, scale

    def _render(self, img: Tensor, choice: None) -> Tensor:
        return F.to_dtype(img, self.dtype, self.scale)


class ToTensor(Transform, v1.ToTensor):
    _transformed_types = (Image, np.ndarray)


class PILToTensor(Transform, v1.PILToTensor):
    _transformed_types = (Image,)


class ToPILImage(Transform, v1.ToPILImage):
    _transformed_types = (Tensor, np.ndarray)


class ConvertImageDtype(Transform, v1.ConvertImageDtype):
    _transformed_types = (Tensor,)


class RandomCrop(_SameSize, v1.RandomCrop):
    """Unlike v1, it pads in one step, and draws nothing for a side that fits exactly."""

    def _choose(self, img: AnyImage) -> tuple[list[int], list[int]]:
        (height, width), (left, top, right, bottom) = F.get_size(img), borders(self.padding or 0)
        height, width = top + height + bottom, left + width + right
        columns, rows = self._lacking(height, width)
        corner = [
            spare and _draws.up_to(spare) for spare in room_for(height + 2 * rows, width + 2 * columns, self.size)
        ]
        return [left + columns, top + rows, right + columns, bottom + rows], corner

    def _render(self, img: AnyImage, choice: tuple[list[int], list[int]]) -> Any:
        padding, (top, left) = choice
        return F.crop(self._padded(img, padding), top, left, *self.size)


class RandomErasing(_SameSize, v1.RandomErasing):
    def _render(self, img: Any, choice: Any) -> Any:
        if isinstance(img, Image) and choice is not None:
            return F.to_pil_image(F.erase(F.pil_to_tensor(img), *choice), img.mode)
        return super()._render(img, choice)


class RandomResizedCrop(_SameSize, v1.RandomResizedCrop):
    _resize = staticmethod(F.resize)


class RandomAffine(_SameSize, v1.RandomAffine): ...


class RandomRotation(Transform, v1.RandomRotation):
    def _render(self, img: AnyImage, choice: float) -> Any:
        return F.rotate(img, choice, self.interpolation, self.expand, self.center, self.fill)


class RandomHorizontalFlip(Transform, v1.RandomHorizontalFlip): ...


class RandomVerticalFlip(Transform, v1.RandomVerticalFlip): ...


class Resize(Transform, v1.Resize):
    _resize = staticmethod(F.resize)


class CenterCrop(Transform, v1.CenterCrop): ...


class Pad(Transform, v1.Pad): ...


class Normalize(Transform, v1.Normalize):
    def _render(self, img: Tensor, choice: None) -> Tensor:
        return F.normalize(img, self.mean, self.std, self.inplace)


class ColorJitter(Transform, v1.ColorJitter): ...


class Grayscale(Transform, v1.Grayscale):
    def _render(self, img: AnyImage, choice: None) -> Any:
        return F.rgb_to_grayscale(img, self.num_output_channels)


class RandomGrayscale(Transform, v1.RandomGrayscale): ...


class GaussianBlur(Transform, v1.GaussianBlur): ...
