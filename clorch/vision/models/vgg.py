"""VGG networks (Simonyan and Zisserman, 2014)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch.vision.models._registry import builder
from clorch.vision.models._weights import WeightsEnum, imagenet

__all__ = [
    "VGG",
    "VGG11_BN_Weights",
    "VGG11_Weights",
    "VGG13_BN_Weights",
    "VGG13_Weights",
    "VGG16_BN_Weights",
    "VGG16_Weights",
    "VGG19_BN_Weights",
    "VGG19_Weights",
    "vgg11",
    "vgg11_bn",
    "vgg13",
    "vgg13_bn",
    "vgg16",
    "vgg16_bn",
    "vgg19",
    "vgg19_bn",
]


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
            self.apply(_initialize)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def _initialize(layer: nn.Module) -> None:
    if isinstance(layer, nn.Conv2d):
        nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    elif isinstance(layer, nn.Linear):
        nn.init.normal_(layer.weight, std=0.01)
    elif isinstance(layer, nn.BatchNorm2d):
        nn.init.ones_(layer.weight)
    else:
        return
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)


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


class VGG11_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("vgg11.tv", 132_863_336, 69.02, 88.628)
    DEFAULT = IMAGENET1K_V1


class VGG11_BN_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("vgg11_bn.tv", 132_868_840, 70.37, 89.81)
    DEFAULT = IMAGENET1K_V1


class VGG13_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("vgg13.tv", 133_047_848, 69.928, 89.246)
    DEFAULT = IMAGENET1K_V1


class VGG13_BN_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("vgg13_bn.tv", 133_053_736, 71.586, 90.374)
    DEFAULT = IMAGENET1K_V1


class VGG16_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("vgg16.tv", 138_357_544, 71.592, 90.382)
    DEFAULT = IMAGENET1K_V1


class VGG16_BN_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("vgg16_bn.tv", 138_365_992, 73.36, 91.516)
    DEFAULT = IMAGENET1K_V1


class VGG19_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("vgg19.tv", 143_667_240, 72.376, 90.876)
    DEFAULT = IMAGENET1K_V1


class VGG19_BN_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("vgg19_bn.tv", 143_678_248, 74.218, 91.842)
    DEFAULT = IMAGENET1K_V1


def _vgg(published: type[WeightsEnum], letter: str, batch_norm: bool = False) -> Callable[..., VGG]:
    def make(pretrained: bool, **options: Any) -> VGG:
        return VGG(make_layers(cfgs[letter], batch_norm), **options | ({"init_weights": False} if pretrained else {}))

    return builder(published, make)


vgg11 = _vgg(VGG11_Weights, "A")
vgg13 = _vgg(VGG13_Weights, "B")
vgg16 = _vgg(VGG16_Weights, "D")
vgg19 = _vgg(VGG19_Weights, "E")
vgg11_bn = _vgg(VGG11_BN_Weights, "A", batch_norm=True)
vgg13_bn = _vgg(VGG13_BN_Weights, "B", batch_norm=True)
vgg16_bn = _vgg(VGG16_BN_Weights, "D", batch_norm=True)
vgg19_bn = _vgg(VGG19_BN_Weights, "E", batch_norm=True)
