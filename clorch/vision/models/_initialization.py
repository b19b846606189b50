"""Initial weights. The order of the draws is that of `modules()`, so that a seed gives torchvision's."""

from __future__ import annotations

from collections.abc import Callable

from clorch import nn
from clorch._core.tensor.base import Tensor

_Draw = Callable[[Tensor], object]


def by_fan_out(weight: Tensor) -> None:
    nn.init.kaiming_normal_(weight, mode="fan_out", nonlinearity="relu")


def small_normal(weight: Tensor) -> None:
    nn.init.normal_(weight, std=0.01)


def initialize(model: nn.Module, convolution: _Draw | None = None, linear: _Draw | None = None) -> None:
    """Draw the weights of each kind of layer for which a draw is given. Their biases become 0."""
    for layer in model.modules():
        draw = convolution if isinstance(layer, nn.Conv2d) else linear if isinstance(layer, nn.Linear) else None
        if draw is not None:
            draw(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def reset_norms(model: nn.Module) -> None:
    """For a model whose norms come from the caller, and may have been trained or start elsewhere."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.GroupNorm) and layer.weight is not None:
            nn.init.ones_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
