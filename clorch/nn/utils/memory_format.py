"""Changing the memory format of convolutions' weights alone."""

from __future__ import annotations

from typing import TypeVar

from clorch import nn
from clorch._core.tensor.formats import memory_format as MemoryFormat

__all__ = ["convert_conv2d_weight_memory_format", "convert_conv3d_weight_memory_format"]

_M = TypeVar("_M", bound=nn.Module)


def _converted(module: _M, kinds: tuple[type[nn.Module], ...], memory_format: MemoryFormat) -> _M:
    for layer in module.modules():
        if isinstance(layer, kinds):
            layer.weight.data = layer.weight.detach().clone(memory_format=memory_format)
    return module


def convert_conv2d_weight_memory_format(module: _M, memory_format: MemoryFormat) -> _M:
    return _converted(module, (nn.Conv2d, nn.ConvTranspose2d), memory_format)


def convert_conv3d_weight_memory_format(module: _M, memory_format: MemoryFormat) -> _M:
    return _converted(module, (nn.Conv3d, nn.ConvTranspose3d), memory_format)
