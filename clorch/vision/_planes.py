"""A picture's pixels with the channels first."""

from __future__ import annotations

from typing import Any

import numpy as np
import PIL.Image


def channels_first(pic: Any) -> np.ndarray[Any, Any]:
    """A new array, from a PIL image or from an array with the channels last."""
    if not isinstance(pic, PIL.Image.Image | np.ndarray):
        raise TypeError(f"pic should be a PIL image or an ndarray, but got {type(pic).__name__}")
    array = np.asarray(pic)
    if array.ndim not in (2, 3):
        raise ValueError(f"pic should have 2 or 3 dimensions, but has {array.ndim}")
    planes = array[None] if array.ndim == 2 else array.transpose(2, 0, 1)
    planes = planes.astype(planes.dtype.newbyteorder("="), order="C")
    return planes.view(np.uint8) != 0 if planes.dtype == bool else planes  # Pillow writes True as 255.
