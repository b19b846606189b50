"""VGG networks (Simonyan and Zisserman, 2014)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch.vision.models._family import Family, Variant
from clorch.vision.models._initialization import by_fan_out, initialize, reset_norms, small_normal


class VGG(nn.Module):
    """`features`, pooled to 7x7, and three linear layers."""

    def __init__(
        self, features: nn.Module, num_classes: int = 1000, init_weights: bool = True, dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.features, self.avgpool = features, nn.AdaptiveAvgPool2d((7, 7))
        self.classifier = nn.Sequential()
        for inputs in (512 * 7 * 7, 4096):
            self.classifier.extend([nn.Linear(inputs, 4096), nn.ReLU(inplace=True), nn.Dropout(dropout)])
        self.classifier.append(nn.Linear(4096, num_classes))
        if init_weights:
            initialize(self, by_fan_out, small_normal)
            reset_norms(self)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def make_layers(cfg: Sequence[str | int], batch_norm: bool = False) -> nn.Sequential:
    """A 3x3 convolution for each channel count in `cfg`, and a max pooling for each "M"."""
    layers, channels = nn.Sequential(), 3
    for entry in cfg:
        if entry == "M":
            layers.append(nn.MaxPool2d(2, stride=2))
            continue
        layers.append(nn.Conv2d(channels, int(entry), 3, padding=1))
        channels = int(entry)
        if batch_norm:
            layers.append(nn.BatchNorm2d(channels))
        layers.append(nn.ReLU(inplace=True))
    return layers


def _stages(*depths: int) -> list[Any]:
    widths = (64, 128, 256, 512, 512)
    return [entry for width, depth in zip(widths, depths, strict=True) for entry in (*[width] * depth, "M")]


# The letters are those of the paper's Table 1.
cfgs = {
    "A": _stages(1, 1, 2, 2, 2),
    "B": _stages(2, 2, 2, 2, 2),
    "D": _stages(2, 2, 3, 3, 3),
    "E": _stages(2, 2, 4, 4, 4),
}


_FAMILY = Family(__name__)


def _variant(title: str, letter: str, batch_norm: bool = False) -> Variant[VGG]:
    def make(**options: Any) -> VGG:
        return VGG(make_layers(cfgs[letter], batch_norm), **options)

    return _FAMILY.classifier(title, make, lambda weights: {"init_weights": False})


VGG11_Weights, vgg11 = _variant("VGG11", "A")
VGG13_Weights, vgg13 = _variant("VGG13", "B")
VGG16_Weights, vgg16 = _variant("VGG16", "D")
VGG19_Weights, vgg19 = _variant("VGG19", "E")
VGG11_BN_Weights, vgg11_bn = _variant("VGG11_BN", "A", batch_norm=True)
VGG13_BN_Weights, vgg13_bn = _variant("VGG13_BN", "B", batch_norm=True)
VGG16_BN_Weights, vgg16_bn = _variant("VGG16_BN", "D", batch_norm=True)
VGG19_BN_Weights, vgg19_bn = _variant("VGG19_BN", "E", batch_norm=True)

__all__ = ["VGG"]
__all__ += _FAMILY.names
