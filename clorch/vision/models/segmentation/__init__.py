"""Models that give each pixel a class."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.vision.models.segmentation.deeplabv3 import *
from clorch.vision.models.segmentation.fcn import *

__getattr__ = _missing_names(__name__)
