"""Both MobileNets under one name."""

from clorch.vision.models import mobilenetv2, mobilenetv3
from clorch.vision.models.mobilenetv2 import *  # noqa: F403
from clorch.vision.models.mobilenetv3 import *  # noqa: F403

__all__ = []
__all__ += mobilenetv2.__all__
__all__ += mobilenetv3.__all__
