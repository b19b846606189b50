"""Models that find objects' boxes and masks."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.vision.models.detection.faster_rcnn import *
from clorch.vision.models.detection.mask_rcnn import *

__getattr__ = _missing_names(__name__)
