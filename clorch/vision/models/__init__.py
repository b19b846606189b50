"""Classifiers, detectors and segmenters, with torchvision's parameter names, initial weights and published weights."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.vision.models import detection, feature_extraction, segmentation
from clorch.vision.models._api import *
from clorch.vision.models.alexnet import *
from clorch.vision.models.convnext import *
from clorch.vision.models.densenet import *
from clorch.vision.models.efficientnet import *
from clorch.vision.models.inception import *
from clorch.vision.models.mobilenet import *
from clorch.vision.models.resnet import *
from clorch.vision.models.squeezenet import *
from clorch.vision.models.vgg import *
from clorch.vision.models.vision_transformer import *

__getattr__ = _missing_names(__name__)
