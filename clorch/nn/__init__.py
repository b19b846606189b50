"""Neural network layers, and the base class for models."""

from clorch._core.missing import missing_names as _missing_names
from clorch.nn import functional, init, modules, parameter, utils
from clorch.nn.functional._chunking import LinearCrossEntropyOptions
from clorch.nn.modules import *
from clorch.nn.parameter import Buffer, Parameter

__all__ = ["Buffer", "LinearCrossEntropyOptions", "Parameter"]
__all__ += modules.__all__

__getattr__ = _missing_names(__name__)
