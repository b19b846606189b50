"""Transforms that take a whole sample, and make the same random choice for its images, boxes, masks and points."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.vision.transforms import AutoAugmentPolicy, InterpolationMode
from clorch.vision.transforms.v2 import (
    _annotations,
    _augmenting,
    _composing,
    _detection,
    _painting,
    _samples,
    _transforms,
    functional,
)
from clorch.vision.transforms.v2._annotations import *
from clorch.vision.transforms.v2._augmenting import *
from clorch.vision.transforms.v2._composing import *
from clorch.vision.transforms.v2._detection import *
from clorch.vision.transforms.v2._painting import *
from clorch.vision.transforms.v2._samples import *
from clorch.vision.transforms.v2._transforms import *

__all__ = ["AutoAugmentPolicy", "InterpolationMode"]
__all__ += _annotations.__all__
__all__ += _augmenting.__all__
__all__ += _composing.__all__
__all__ += _detection.__all__
__all__ += _painting.__all__
__all__ += _samples.__all__
__all__ += _transforms.__all__

__getattr__ = _missing_names(__name__)
