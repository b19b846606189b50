"""The type of `__version__`."""

from clorch._core.support.missing import missing_names
from clorch._core.support.versions import TorchVersion
from clorch.version import __version__

__all__ = ["TorchVersion", "__version__"]

__getattr__ = missing_names(__name__)
