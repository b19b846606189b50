"""The transform classes, under the second name that torchvision gives them."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.vision.transforms import _composing, _distorting, _moving, _painting, _toning
from clorch.vision.transforms._composing import *  # noqa: F403
from clorch.vision.transforms._distorting import *  # noqa: F403
from clorch.vision.transforms._geometry import InterpolationMode
from clorch.vision.transforms._moving import *  # noqa: F403
from clorch.vision.transforms._painting import *  # noqa: F403
from clorch.vision.transforms._toning import *  # noqa: F403

__all__ = ["InterpolationMode"]
__all__ += _composing.__all__
__all__ += _distorting.__all__
__all__ += _moving.__all__
__all__ += _painting.__all__
__all__ += _toning.__all__

__getattr__ = _missing_names(__name__)
