"""Shows a batch of images as one, and draws on images."""

from __future__ import annotations

import os
from typing import IO, Any

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat, stack
from clorch._runtime.ir import dtypes
from clorch.autograd.grad_mode import no_grad
from clorch.nn.functional import pad
from clorch.vision._drawing import draw_bounding_boxes, draw_keypoints, draw_segmentation_masks, flow_to_image
from clorch.vision.transforms.functional import to_pil_image

__all__ = [
    "draw_bounding_boxes",
    "draw_keypoints",
    "draw_segmentation_masks",
    "flow_to_image",
    "make_grid",
    "save_image",
]


@no_grad()
def make_grid(
    tensor: Tensor | list[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Lay images out in rows of `nrow`. `normalize` maps `value_range`, or else their own range, to [0, 1]."""
    if not all(isinstance(image, Tensor) for image in (tensor if isinstance(tensor, list) else [tensor])):
        raise TypeError(f"Pass one tensor or a list of tensors, not {tensor!r:.80}")
    images = stack(tensor) if isinstance(tensor, list) else tensor
    if not 2 <= images.ndim <= 4:
        raise ValueError(f"Expected one image or a batch of them, but got the shape {list(images.shape)}")
    images = images[(None,) * (4 - images.ndim)]
    if images.shape[1] == 1:
        images = images.repeat(1, 3, 1, 1)
    if normalize:
        parts = images.split(1) if scale_each else [images]
        images = cat([_to_unit_range(part, value_range) for part in parts])
    count, channels, height, width = images.shape
    if count == 1:
        return images[0]
    columns = min(nrow, count)
    # Each cell has a border above and on its left, and blank cells complete the last row.
    cells = pad(images, (padding, 0, padding, 0, 0, 0, 0, -count % columns), value=pad_value)
    rows = cells.reshape(-1, columns, channels, height + padding, width + padding).permute(2, 0, 3, 1, 4)
    return pad(rows.flatten(3).flatten(1, 2), (0, padding, 0, padding), value=pad_value)


def _to_unit_range(images: Tensor, value_range: tuple[float, float] | None) -> Tensor:
    if value_range is not None and not isinstance(value_range, tuple):
        raise TypeError(f"value_range must be a tuple (min, max), but it is {value_range!r}")
    low, high = value_range or (float(images.min()), float(images.max()))
    return (images.clamp(low, high) - low) / max(high - low, 1e-5)


def save_image(
    tensor: Tensor | list[Tensor], fp: str | os.PathLike[str] | IO[bytes], format: str | None = None, **kwargs: Any
) -> None:
    """Write `make_grid(tensor, **kwargs)`, whose values run from 0 to 1, to an image file."""
    levels = (make_grid(tensor, **kwargs) * 255 + 0.5).clamp(0, 255)
    to_pil_image(levels.to(dtypes.uint8)).save(fp, format)


__getattr__ = missing_names(__name__)
