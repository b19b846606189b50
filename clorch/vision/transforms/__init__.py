"""Preprocessing and augmentation for PIL images and tensors. A seed gives torchvision's random choices."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.vision.transforms import autoaugment, functional, transforms
from clorch.vision.transforms.autoaugment import *
from clorch.vision.transforms.transforms import *

__all__: list[str] = []
__all__ += autoaugment.__all__
__all__ += transforms.__all__

__getattr__ = _missing_names(__name__, {"v2": "v2"})
