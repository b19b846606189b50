"""Affine maps."""

from __future__ import annotations

from typing import Any

from clorch._core.tensor import Tensor
from clorch.nn import functional as F
from clorch.nn import init
from clorch.nn.modules.module import Module
from clorch.nn.modules.utils import Device, Dtype, _settings, _unset_parameter

__all__ = ["Identity", "Linear"]


class Identity(Module):
    """Returns its input. It accepts any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Module):
    """`input @ weight.T + bias`."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Device = None, dtype: Dtype = None
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.register_parameter("weight", _unset_parameter((out_features, in_features), device, dtype))
        self.register_parameter("bias", _unset_parameter(out_features, device, dtype, bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._reset_affine_map(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{_settings(self, 'in_features', 'out_features')}, bias={self.bias is not None}"
