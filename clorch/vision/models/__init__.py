"""ResNets and VGGs, with torchvision's parameter names, initial weights and published weights."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.vision.models import _registry, resnet, vgg
from clorch.vision.models._registry import *
from clorch.vision.models._weights import Weights, WeightsEnum
from clorch.vision.models.resnet import *
from clorch.vision.models.vgg import *

__all__ = ["Weights", "WeightsEnum"]
__all__ += _registry.__all__
__all__ += resnet.__all__
__all__ += vgg.__all__

__getattr__ = _missing_names(__name__)
