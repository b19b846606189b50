"""Transforms that take a whole sample, and make the same random choice for each image in it."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.vision.transforms import InterpolationMode
from clorch.vision.transforms.v2 import _composing, _transforms, functional
from clorch.vision.transforms.v2._composing import *
from clorch.vision.transforms.v2._samples import Transform
from clorch.vision.transforms.v2._transforms import *

__all__ = ["InterpolationMode", "Transform"]
__all__ += _composing.__all__
__all__ += _transforms.__all__

__getattr__ = _missing_names(__name__)
