"""Neural network layers, and the base class for models."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from clorch._core.support.missing import missing_names as _missing_names
from clorch._operators.neural.chunking import LinearCrossEntropyOptions
from clorch.nn import functional, grad, init, modules, parallel, parameter, utils
from clorch.nn._factory import factory_kwargs
from clorch.nn.modules import *
from clorch.nn.parallel import DataParallel
from clorch.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter

if _TYPE_CHECKING:
    from clorch.nn import attention, common_types
    from clorch.nn._summary import summary

__all__ = [
    "Buffer",
    "DataParallel",
    "LinearCrossEntropyOptions",
    "Parameter",
    "UninitializedBuffer",
    "UninitializedParameter",
    "factory_kwargs",
    "summary",
]
__all__ += modules.__all__

__getattr__ = _missing_names(
    __name__, {"attention": "attention", "common_types": "common_types", "summary": "_summary"}
)
